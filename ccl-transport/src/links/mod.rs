//! One rank's links to all ranks, itself included: through shared memory on its host, and the network beyond.
//!
//! Nothing here blocks. To send, [`reserve`](Links::reserve) space, write it, and [`publish`](Links::publish).
//! To receive, [`fetch`](Links::fetch), read the payload where it lies, and [`consume`](Links::consume). Between
//! two tries, [`poll`](Links::poll).
//!
//! Several communicators may share them. Ranks here have the numbers of the one that joined.
//!
//! A communicator on one host goes straight to its shared memory, and pays one predictable branch for the rest.

mod heaps;
mod receive;
mod send;

use crate::fork::Uninherited;
use crate::{Channel, net, shm};
use ccl_core::plan::Port;
use ccl_core::{Rank, Signature};
use std::collections::HashMap;
use std::time::Duration;

/// A rank's ends of its links.
pub struct Links {
    local: shm::Links,
    span: Option<Box<Span>>,
    put_back: HashMap<(Rank, Channel), (Signature, Vec<u8>)>,
}

/// What a communicator has that spans hosts.
struct Span {
    remote: Uninherited<net::Links>,
    /// For each rank that shares memory with this one, its number there.
    seats: Box<[Option<u16>]>,
    /// The ports of the reserved space, in those numbers, and the others.
    near: Vec<Port>,
    far: Vec<Port>,
}

/// How one peer is reached.
enum Way<N> {
    Local(Rank),
    Remote(N),
}

impl Links {
    pub(crate) fn local(local: shm::Links) -> Self {
        Self { local, span: None, put_back: HashMap::new() }
    }

    /// `neighbours` has the ranks that share memory with this one: their numbers there, and in the communicator.
    pub(crate) fn spanning(
        local: shm::Links,
        remote: net::Links,
        neighbours: impl Iterator<Item = (usize, Rank)>,
    ) -> Self {
        let mut seats: Box<[_]> = vec![None; remote.ranks()].into();
        neighbours.for_each(|(seat, rank)| seats[rank] = Some(seat as u16));
        Self {
            local,
            span: Some(Box::new(Span {
                remote: Uninherited::new(remote),
                seats,
                near: Vec::new(),
                far: Vec::new(),
            })),
            put_back: HashMap::new(),
        }
    }

    #[inline(always)]
    fn way(&self, peer: Rank) -> Way<&net::Links> {
        let Some(span) = &self.span else { return Way::Local(peer) };
        span.seats[peer].map_or(Way::Remote(&span.remote), |seat| Way::Local(seat.into()))
    }

    #[inline(always)]
    fn way_mut(&mut self, peer: Rank) -> Way<&mut net::Links> {
        let Some(span) = &mut self.span else { return Way::Local(peer) };
        span.seats[peer].map_or(Way::Remote(&mut span.remote), |seat| Way::Local(seat.into()))
    }

    /// This rank's place among those on its host.
    pub fn seat(&self) -> usize {
        self.local.rank
    }

    /// What carries data between hosts, if any crosses.
    pub fn network(&self) -> Option<&str> {
        self.span.as_ref().map(|span| span.remote.name())
    }

    /// Whether only one thread of the process may use them.
    pub fn is_bound_to_a_thread(&self) -> bool {
        use crate::fabric::mpi;
        self.network() == Some(mpi::NETWORK) && mpi::is_bound_to_a_thread()
    }

    /// Whether `peer` is reached over the network.
    #[inline(always)]
    pub fn is_remote(&self, peer: Rank) -> bool {
        matches!(self.way(peer), Way::Remote(_))
    }

    /// The most payload in one message within the host, on all its ranks alike.
    pub fn slot_bytes(&self) -> usize {
        self.local.fragment_bytes()
    }

    /// How many such messages a transfer may have on their way.
    pub fn window_fragments(&self) -> usize {
        self.local.window_fragments()
    }

    /// The most payload in one message to another host.
    pub fn packet_bytes(&self) -> Option<usize> {
        self.span.as_ref().map(|span| span.remote.most_payload())
    }

    /// Lets the network work.
    #[inline(always)]
    pub fn poll(&mut self) {
        if let Some(span) = &mut self.span {
            span.remote.poll();
        }
    }

    /// Whether any byte has crossed the network since this was last asked, be it only part of a message.
    #[inline(always)]
    pub fn take_activity(&mut self) -> bool {
        self.span.as_mut().is_some_and(|span| span.remote.take_activity())
    }

    /// Wakes the peers that sleep and may now have work. It must be called before waiting or returning.
    ///
    /// It is apart from sending because its fence waits for this core's writes to reach the peers.
    #[inline(always)]
    pub fn wake_peers(&mut self) {
        self.local.wake_peers();
    }

    /// Wakes the peers at once if one seems to sleep, and otherwise leaves that to a later `wake_peers`.
    #[inline(always)]
    pub fn wake_peers_if_asleep(&mut self) {
        self.local.wake_peers_if_asleep();
    }

    /// Must come before sleeping on the bell. Returns false if the bell may miss something from the `awaited` peers.
    pub fn prepare_sleep(&mut self, awaited: impl Iterator<Item = Rank>) -> bool {
        self.local.wake_all_senders();
        let Some(span) = &mut self.span else { return true };
        let remote: Vec<_> = awaited.filter(|&peer| span.seats[peer].is_none()).collect();
        span.remote.watch(&remote)
    }

    /// Whether all has come that `peer` sent before the roster last told of it. This rank has `waited` in vain so long.
    pub fn has_all_from(&mut self, peer: Rank, waited: Duration) -> bool {
        match self.way_mut(peer) {
            Way::Local(_) => true,
            Way::Remote(remote) => remote.has_all_from(peer, waited),
        }
    }

    /// Frees what has come for the communicator of `context` and was never received, and drops what still comes.
    pub fn close(&mut self, context: u16) {
        self.local.close(context);
        self.span.iter_mut().for_each(|span| span.remote.close(context));
        self.put_back.retain(|(_, channel), _| channel.context() != context);
    }

    /// What is wrong with the link to `peer`, if anything. It calls that rank `name`.
    pub fn fault(&self, peer: Rank, name: Rank) -> Option<String> {
        if let Way::Remote(remote) = self.way(peer) { remote.fault(peer, name) } else { None }
    }
}

//! One rank's links to all ranks, itself included: through shared memory on its host, and the network beyond.
//!
//! Nothing here blocks. To send, [`reserve`](Links::reserve) space, write it, and [`publish`](Links::publish).
//! To receive, [`fetch`](Links::fetch), read the payload where it lies, and [`consume`](Links::consume). Between
//! two tries, [`poll`](Links::poll).
//!
//! A communicator on one host goes straight to its shared memory, and pays one predictable branch for the rest.

use crate::fork::Uninherited;
use crate::message::{Arrival, Form, Reply, Space};
use crate::net::{self, Want};
use crate::{Channel, Label, shm};
use ccl_core::plan::Port;
use ccl_core::{Rank, Signature};
use std::time::Duration;

/// A rank's ends of its links.
pub struct Links {
    local: shm::Links,
    span: Option<Box<Span>>,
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
        Self { local, span: None }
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

    /// What carries data between hosts, if any crosses.
    pub fn network(&self) -> Option<&str> {
        self.span.as_ref().map(|span| span.remote.name())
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

    /// What is wrong with the link to `peer`, if anything.
    pub fn fault(&self, peer: Rank) -> Option<String> {
        if let Way::Remote(remote) = self.way(peer) { remote.fault(peer) } else { None }
    }
}

/// Sending.
impl Links {
    /// Room for one payload of `bytes` that goes to all of `ports`, if there is any now. It must be published.
    #[inline(always)]
    pub fn reserve(&mut self, ports: &[Port], channel: Channel, bytes: usize) -> Option<Space> {
        match &mut self.span {
            None => self.local.reserve(ports, channel, bytes),
            Some(span) => span.reserve(&mut self.local, ports, channel, bytes),
        }
    }

    /// Room for an answer in the very memory that `arrival` came in, if that is possible. The answer must be as
    /// long as the arrival, and must be published before the arrival is consumed.
    #[inline(always)]
    pub fn reserve_over(&mut self, ports: &[Port], arrival: &mut Arrival) -> Option<Space> {
        // Between hosts a whole fold never answers a neighbour alone.
        self.span.is_none().then(|| self.local.reserve_over(ports, arrival))?
    }

    /// Sends what was written to `space`, on each port's lane of the label's channel.
    #[inline(always)]
    pub fn publish(&mut self, ports: &[Port], label: Label, space: Space) {
        match &mut self.span {
            None => self.local.publish(ports, label, space),
            Some(span) => span.publish(&mut self.local, label, space),
        }
    }

    /// Passes each peer for which a message of a call still needs this rank, before it is sure to arrive.
    /// With a `peer`, only messages to that one count.
    #[inline(always)]
    pub fn unsent(&self, call: Channel, peer: Option<Rank>, mut each: impl FnMut(Rank)) {
        if let Some(span) = &self.span {
            span.remote.unsent(call, peer, &mut each);
        }
    }

    /// Ends a short call. Returns false if some of its messages need more than a moment to be sent.
    #[inline(always)]
    pub fn flush(&mut self, call: Channel) -> bool {
        self.span.as_mut().is_none_or(|span| span.remote.flush(call))
    }

    pub(crate) fn lend(&mut self, peer: Rank, label: Label, data: *const u8) -> bool {
        let Way::Local(seat) = self.way(peer) else { return false };
        self.local.lend(seat, label, data)
    }

    pub(crate) fn stop_lending(&mut self, peer: Rank) {
        if let Way::Local(seat) = self.way(peer) {
            self.local.stop_lending(seat);
        }
    }

    pub(crate) fn reply(&mut self, peer: Rank, channel: Channel, reply: Reply) -> bool {
        match (self.way_mut(peer), reply) {
            (Way::Local(seat), _) => return self.local.reply(seat, channel, reply),
            (Way::Remote(remote), Reply::Limit(limit)) => remote.send_limit(peer, channel, limit),
            (Way::Remote(_), Reply::Borrowed(_)) => unreachable!("loans stay on their host"),
        }
        true
    }
}

/// Receiving.
impl Links {
    /// Starts fetching the next message from `peer` into the cache, given that its payload has `bytes`.
    #[inline(always)]
    pub fn prefetch(&self, peer: Rank, bytes: usize) {
        if let Way::Local(seat) = self.way(peer) {
            self.local.prefetch(seat, bytes);
        }
    }

    /// The oldest waiting message from `peer` on `channel`. Messages on other channels don't hide it.
    #[inline(always)]
    pub fn peek(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        match self.way(peer) {
            Way::Local(seat) => self.local.peek(seat, channel),
            Way::Remote(remote) => remote.peek(peer, channel),
        }
    }

    /// [`peek`](Self::peek), which also reads from the network. The payload may then lie where it is wanted.
    ///
    /// # Safety
    /// The wanted memory must be valid for writing, and be left alone until the channel's next message is consumed,
    /// or the links are no longer used.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, peer: Rank, want: Want) -> Option<Arrival> {
        match self.way_mut(peer) {
            Way::Local(seat) => self.local.peek(seat, want.label.channel),
            // SAFETY: this function has the same terms.
            Way::Remote(remote) => unsafe { remote.fetch(peer, want) },
        }
    }

    /// Finishes with a message, whose payload must not be read again.
    #[inline(always)]
    pub fn consume(&mut self, arrival: Arrival) {
        match &mut self.span {
            Some(span) if arrival.head.form() == Form::Remote => span.remote.consume(arrival),
            _ => self.local.consume(arrival),
        }
    }

    /// Takes in other messages from `peer`, if they may hold up an awaited one. Returns whether that made room in
    /// a ring. Call it with no [`Arrival`] in hand.
    pub fn make_room(&mut self, peer: Rank) -> bool {
        match self.way_mut(peer) {
            Way::Local(seat) => return self.local.make_room(seat),
            Way::Remote(remote) => remote.drain(peer),
        }
        false
    }

    /// Like [`make_room`](Self::make_room), for a call with more transfers from `peer` than that has slots for: those
    /// that must wait could hold every slot. The call may have `on_its_way` bytes coming from it.
    pub fn free_slots(&mut self, peer: Rank, on_its_way: usize) -> bool {
        match self.way_mut(peer) {
            Way::Local(seat) => self.local.empty_ring(seat, on_its_way),
            Way::Remote(_) => self.make_room(peer),
        }
    }

    /// Takes in all that has come over the network.
    pub fn take_in_all(&mut self) {
        if let Some(Span { remote, .. }) = self.span.as_deref_mut() {
            remote.poll();
            (0..remote.ranks()).for_each(|peer| remote.drain(peer));
            remote.take_activity();
        }
    }

    /// Whether no message of another call from the same sender was passed over to get to `arrival`.
    #[inline(always)]
    pub fn is_first(&self, arrival: &Arrival) -> bool {
        match &self.span {
            Some(span) if arrival.head.form() == Form::Remote => {
                let oldest = span.remote.oldest_collective(arrival.peer);
                oldest.is_none_or(|(channel, _)| channel.call() == { arrival.head.channel }.call())
            }
            _ => self.local.is_first(arrival),
        }
    }

    /// The number and signature of a collective call before number `call` from which `peer`'s data still waits.
    pub fn stray(&self, peer: Rank, call: u64) -> Option<(u64, Signature)> {
        match self.way(peer) {
            Way::Local(seat) => self.local.stray(seat, call),
            Way::Remote(remote) => {
                let (channel, signature) = remote.oldest_collective(peer)?;
                Some((channel.call_before(call)?, signature))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_after(&self, arrival: &Arrival) {
        self.local.prefetch_after(arrival);
    }

    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub(crate) unsafe fn read_loan(&self, loan: &Arrival, offset: usize, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: this function has the same terms.
        unsafe { self.local.read_loan(loan, offset, to, bytes) }
    }

    /// A reply that has come. The network is asked only if it `is_needed`.
    #[inline(always)]
    pub(crate) fn take_reply(&mut self, peer: Rank, channel: Channel, is_needed: bool) -> Option<Reply> {
        match self.way_mut(peer) {
            Way::Local(seat) => self.local.take_reply(seat, channel),
            Way::Remote(remote) => remote.take_limit(peer, channel, is_needed).map(Reply::Limit),
        }
    }
}

impl Span {
    fn reserve(
        &mut self,
        local: &mut shm::Links,
        ports: &[Port],
        channel: Channel,
        bytes: usize,
    ) -> Option<Space> {
        self.near.clear();
        self.far.clear();
        for &port in ports {
            match self.seats[port.peer] {
                Some(seat) => self.near.push(Port { peer: seat.into(), ..port }),
                None => self.far.push(port),
            }
        }
        // All are asked, so that their connections are made side by side.
        if !self.far.iter().fold(true, |all, port| self.remote.has_room(port.peer, channel) & all) {
            return None;
        }
        if self.near.is_empty() {
            Some(self.remote.reserve(bytes))
        } else {
            local.reserve(&self.near, channel, bytes)
        }
    }

    /// The network reads the space first, because a neighbour may overwrite it.
    fn publish(&mut self, local: &mut shm::Links, label: Label, space: Space) {
        self.remote.publish(&self.far, label, space);
        if !self.near.is_empty() {
            local.publish(&self.near, label, space);
        }
    }
}

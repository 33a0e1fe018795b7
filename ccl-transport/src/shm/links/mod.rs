//! One rank's links to all ranks on its host, itself included. Here ranks are numbered among those.
//!
//! The methods do what those of [`crate::Links`] with the same names describe.

mod heaps;
mod invitations;
mod receive;
mod send;

pub use heaps::{Receipts, Shelf};

use super::lobby::Record;
use super::ring::{self, Consumer, Producer};
use super::segment::Segment;
use super::set_aside::SetAside;
use super::slots::{self, Pool};
use super::{Doorbell, Lobby};
use crate::by_context::ByContext;
use crate::channel::Newest;
use crate::message::Message;
use ccl_core::Rank;
use heaps::Borrowed;
use invitations::Invitation;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A rank's ends of its links.
pub struct Links {
    pub rank: Rank,
    lobby: Arc<Lobby>,
    segment: Segment,
    links: Box<[Link]>,
    pool: Pool,
    /// The peers that may be asleep on something that this rank has since done.
    to_wake: Vec<Rank>,
    /// The contexts that this rank has left.
    closed: BTreeSet<u16>,
}

struct Link {
    /// The peer's number in the communicator, by which the lobby knows it.
    member: Rank,
    outgoing: Producer<Message>,
    incoming: Consumer<Message>,
    is_to_wake: bool,
    /// The incoming cells released since the peer was last to be woken.
    released_quietly: u32,
    /// Whether the peer has been able to read every loan so far.
    takes_loans: bool,
    borrowed: Borrowed,
    invitations: Vec<Invitation>,
    set_aside: SetAside,
    /// How many pauses this rank has asked of the peer. The ring's note tells it, and so spares it looking.
    pauses: u32,
    /// Each by [class](crate::Channel::class).
    newest: ByContext<[Newest; 2]>,
    /// For each outgoing cell, the slot that it shows.
    shown: [Option<u32>; ring::CELLS as usize],
}

// SAFETY: the pointers lead into the segment, which the links keep mapped, and no thread is special to them.
unsafe impl Send for Links {}

impl Links {
    /// # Safety
    /// No other `Links` may ever be made for this rank of this segment.
    pub unsafe fn new(lobby: Arc<Lobby>, segment: Segment, members: &[Rank], rank: Rank) -> Self {
        let link = |peer| Link {
            member: members[peer],
            // SAFETY: the rings are as new, and `Links` keeps them mapped. The caller vouches for the rest.
            outgoing: unsafe { Producer::new(segment.ring(rank, peer)) },
            // SAFETY: likewise.
            incoming: unsafe { Consumer::new(segment.ring(peer, rank)) },
            is_to_wake: false,
            released_quietly: 0,
            takes_loans: true,
            borrowed: Borrowed::default(),
            invitations: Vec::new(),
            set_aside: SetAside::default(),
            pauses: 0,
            newest: Default::default(),
            shown: [None; _],
        };
        let ranks = segment.ranks();
        let links = (0..ranks).map(link).collect();
        Self {
            rank,
            lobby,
            segment,
            links,
            pool: Pool::new(rank, ranks),
            to_wake: Vec::with_capacity(ranks),
            closed: BTreeSet::new(),
        }
    }

    /// The most payload that one message carries. It is the same on every rank.
    #[inline(always)]
    pub fn fragment_bytes(&self) -> usize {
        self.segment.slot_bytes()
    }

    /// How many fragments a transfer may have on their way. It is the same on every rank.
    pub fn window_fragments(&self) -> usize {
        slots::window(self.links.len())
    }

    pub fn close(&mut self, context: u16) {
        self.closed.insert(context);
        for link in &mut self.links {
            link.newest.take(context);
            link.set_aside.close(context);
        }
    }

    /// Wakes even the peers for which only a few cells have been released. It must be called before sleeping.
    pub fn wake_all_senders(&mut self) {
        for peer in 0..self.links.len() {
            if self.links[peer].released_quietly > 0 {
                self.note_to_wake(peer);
            }
        }
        self.wake_peers();
    }

    #[inline(always)]
    pub fn wake_peers(&mut self) {
        if !self.to_wake.is_empty() {
            Doorbell::ring_all(self.to_wake.iter().map(|&peer| &self.record(peer).doorbell));
            self.to_wake.drain(..).for_each(|peer| self.links[peer].is_to_wake = false);
        }
    }

    #[inline]
    pub fn wake_peers_if_asleep(&mut self) {
        if self.to_wake.iter().any(|&peer| self.record(peer).doorbell.seems_armed()) {
            self.wake_peers();
        }
    }

    #[inline(always)]
    fn record(&self, peer: Rank) -> &Record {
        &self.lobby.records()[self.links[peer].member]
    }

    #[inline(always)]
    fn note_to_wake(&mut self, peer: Rank) {
        let link = &mut self.links[peer];
        link.released_quietly = 0;
        if !std::mem::replace(&mut link.is_to_wake, true) {
            self.to_wake.push(peer);
        }
    }
}

//! Lending memory of the [heap](crate::heap), which the receiver reads where it lies.
//!
//! A rank puts the cards of its arenas on its *shelf*. A peer maps them when it next runs a long call, and leaves a
//! *receipt*. Until then, and for good if it can't, the data is staged. So a loan of this kind is never refused.

use super::Links;
use crate::Label;
use crate::heap::{ARENAS, Card, Location, Mapping};
use crate::message::{Form, Head};
use crate::shm::live::Live;
use ccl_core::Rank;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A loan's word has its arena above this many bits of offset.
const OFFSET_BITS: u32 = 56;

/// The arenas that a rank has wanted to lend from. All zeroes is none.
#[repr(C, align(128))]
pub struct Shelf {
    changes: AtomicU64,
    cards: [Live<Card, 5>; ARENAS],
    pub(super) strokes: Strokes,
}

/// Counts each start and end of [writing](super::invitations) to peers, in cache lines of its own.
#[repr(C, align(128))]
pub struct Strokes(pub AtomicU64);

pub(super) fn word_of(location: &Location) -> u64 {
    (location.arena as u64) << OFFSET_BITS | location.offset as u64
}

/// For each place on a shelf, the serial number of the arena that one peer has mapped.
#[repr(C, align(128))]
pub struct Receipts([AtomicU64; ARENAS]);

/// What a rank has mapped of one peer's heap.
#[derive(Default)]
pub struct Borrowed {
    changes_seen: u64,
    /// By their places on the shelf.
    arenas: Vec<Option<Arc<Mapping>>>,
}

impl Links {
    pub fn offer(&mut self, location: &Location) {
        let shelf = self.segment.shelf(self.rank);
        if shelf.cards[location.arena].get() != location.card {
            shelf.cards[location.arena].set(location.card);
            shelf.changes.fetch_add(1, Release); // Pairs with the acquire in `take_offers`.
        }
    }

    #[inline]
    pub fn take_offers(&mut self, peer: Rank) {
        let changes = self.segment.shelf(peer).changes.load(Acquire);
        if std::mem::replace(&mut self.links[peer].borrowed.changes_seen, changes) != changes {
            for arena in 0..ARENAS {
                self.map_arena(peer, arena, &self.segment.shelf(peer).cards[arena].get());
            }
        }
    }

    pub fn map_arena(&mut self, peer: Rank, arena: usize, card: &Card) -> Option<Arc<Mapping>> {
        card.is_some().then_some(())?;
        let process = |rank| Some(self.record(rank).arrival.get()?.process);
        let owner = process(peer).filter(|it| process(self.rank).is_some_and(|own| it.is_visible_to(&own)));
        let mapping = Mapping::find(card, owner.map(|it| it.pid))?;
        let arenas = &mut self.links[peer].borrowed.arenas;
        arenas.resize(ARENAS, None);
        arenas[arena] = Some(mapping.clone());
        self.segment.receipts(peer, self.rank).0[arena].store(card.serial, Relaxed);
        Some(mapping)
    }

    pub fn may_name(&mut self, peer: Rank, location: &Location) -> bool {
        self.segment.receipts(self.rank, peer).0[location.arena].load(Relaxed) == location.card.serial
            && self.has_room(peer)
    }

    pub fn lend_mapped(&mut self, peer: Rank, label: Label, location: &Location) {
        self.post(peer, Head::new(Form::Mapped, 0, label.channel, label.signature), Some(word_of(location)));
    }

    /// Where the `bytes` that a word names lie. `None` only if their owner has failed, and has since replaced the arena.
    #[inline]
    pub fn mapped(&self, peer: Rank, word: u64, bytes: usize) -> Option<*mut u8> {
        let mapping = self.links[peer].borrowed.arenas.get((word >> OFFSET_BITS) as usize)?.as_ref()?;
        mapping.at((word & !(u64::MAX << OFFSET_BITS)) as usize, bytes)
    }

    /// Whether `peer`'s caller may have taken its buffers back. Ask after reading them.
    #[inline]
    pub fn has_given_up(&self, peer: Rank) -> bool {
        fence(Acquire); // As in `Record::has_given_up`, whose cache lines this spares.
        self.lobby.header().has_bad_news.load(Acquire) && self.record(peer).has_given_up()
    }
}

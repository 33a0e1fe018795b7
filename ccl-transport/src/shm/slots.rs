//! Who may write which staging slot.
//!
//! Writing a cache line is cheapest for the core that read it last. So a slot sent to one peer is *given*: the
//! peer uses it for its next message back, which brings it home. In an exchange each rank thus always writes
//! what it has just read. A rank gives each peer only a window of slots. Beyond that, and when several peers read
//! one slot, it is *shown*, and is free again once all have released the message. Those are
//! limited too, for each peer, so that one that is late can't take the slots that others need.

use ccl_core::plan::Port;
use ccl_core::{Caches, Rank};

/// A slot of any rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The rank in whose memory it lies.
    pub home: u32,
    pub index: u32,
}

impl Slot {
    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self { home: (word >> 32) as u32, index: word as u32 }
    }

    #[inline]
    pub fn word(self) -> u64 {
        u64::from(self.home) << 32 | u64::from(self.index)
    }
}

/// How many fragments a transfer may have on their way. With many peers there is always another transfer to
/// work on, and the memory is better spent on longer fragments.
pub fn window(ranks: usize) -> usize {
    if ranks <= 4 { 4 } else { 2 }
}

/// The slots of one rank: for each peer a window to give and one to show, and two to show to several.
pub fn slot_count(ranks: usize) -> usize {
    2 * ranks * window(ranks)
}

/// The size of a slot. Longer fragments waste less time starting, until a window outgrows the second-level cache.
pub fn slot_bytes(ranks: usize, caches: Caches) -> usize {
    const PAGE: usize = 4 << 10;
    // A few ranks share 14 MiB. From 8 ranks on each has 224 KiB for each peer, up to 8 MiB.
    let pool = ((14 << 20) / ranks).max((ranks * (224 << 10)).min(8 << 20));
    let bytes = (caches.l2 / 8).min(pool / slot_count(ranks));
    (bytes / PAGE).max(2) * PAGE
}

/// One rank's private record of slots.
pub struct Pool {
    rank: Rank,
    window: usize,
    /// Its own slots that are unused, the latest used on top.
    free: Vec<u32>,
    /// For each of its own slots that is shown: how many peers have yet to release it, and its audience.
    readers: Vec<(u32, u32)>,
    /// How many slots are shown to each audience: to each peer alone, and last to several at once.
    shown: Vec<usize>,
    peers: Vec<Gifts>,
}

struct Gifts {
    /// How many of our slots the peer has.
    given: usize,
    /// The peer's slots that we have.
    held: Vec<u32>,
}

impl Pool {
    pub fn new(rank: Rank, ranks: usize) -> Self {
        let (count, window) = (slot_count(ranks), window(ranks));
        let peers = (0..ranks).map(|_| Gifts { given: 0, held: Vec::with_capacity(window) }).collect();
        let free = (0..count as u32).rev().collect();
        Self { rank, window, free, readers: vec![(0, 0); count], shown: vec![0; ranks + 1], peers }
    }

    /// The audience of a slot that goes to `ports`, and how many slots it may be shown.
    #[inline]
    fn audience(&self, ports: &[Port]) -> (usize, usize) {
        if let [only] = ports { (only.peer, self.window) } else { (self.peers.len(), 2 * self.window) }
    }

    /// Whether one more of its own slots may go to `ports`.
    #[inline]
    pub fn allows(&self, ports: &[Port]) -> bool {
        let (audience, most) = self.audience(ports);
        let is_gift = self.peers.get(audience).is_some_and(|gifts| gifts.given < self.window);
        !self.free.is_empty() && (is_gift || self.shown[audience] < most)
    }

    /// One of `peer`'s slots, which may go only to that peer.
    #[inline]
    pub fn take_held(&mut self, peer: Rank) -> Option<Slot> {
        Some(Slot { home: peer as u32, index: self.peers[peer].held.pop()? })
    }

    #[inline]
    pub fn take_own(&mut self) -> Option<Slot> {
        Some(Slot { home: self.rank as u32, index: self.free.pop()? })
    }

    /// Tries to give a taken slot to `peer`. Otherwise it must be shown.
    #[inline]
    pub fn give(&mut self, slot: Slot, peer: Rank) -> bool {
        let gifts = &mut self.peers[peer];
        let goes_home = slot.home as usize == peer;
        let is_allowed = !goes_home && gifts.given < self.window;
        gifts.given += usize::from(is_allowed);
        goes_home || is_allowed
    }

    #[inline]
    pub fn show(&mut self, slot: Slot, ports: &[Port]) {
        let audience = self.audience(ports).0;
        self.readers[slot.index as usize] = (ports.len() as u32, audience as u32);
        self.shown[audience] += 1;
    }

    /// One reader has released a shown slot.
    #[inline]
    pub fn release(&mut self, index: u32) {
        let (readers, audience) = &mut self.readers[index as usize];
        *readers -= 1;
        if *readers == 0 {
            self.free.push(index);
            self.shown[*audience as usize] -= 1;
        }
    }

    /// Takes over a slot that `peer` gave.
    #[inline]
    pub fn accept(&mut self, slot: Slot, peer: Rank) {
        if slot.home as usize == self.rank {
            self.peers[peer].given -= usize::from(peer != self.rank);
            self.free.push(slot.index);
        } else {
            self.peers[peer].held.push(slot.index);
        }
    }
}

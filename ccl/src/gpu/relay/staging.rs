//! How pinned memory is divided. Ranks cut a call alike, since that depends only on it and on their number.

use ccl_core::{Collective, Holds};

/// One piece each is being fetched, run and stored.
const COLLECTIVE_SLOTS: usize = 3;
const SCALAR_BYTES: usize = 4096;

/// The pinned memory of one piece, as offsets or addresses.
#[derive(Clone, Copy)]
pub struct Slot {
    pub input: usize,
    pub output: usize,
    pub scalar: usize,
}

pub struct Staging {
    ranks: usize,
    /// Of a collective's input, and of its output.
    side_bytes: usize,
    message_bytes: usize,
    /// At least one to and one from each rank, so that no message of a group waits for another's.
    message_slots: usize,
}

impl Staging {
    pub fn new(ranks: usize) -> Self {
        const FOR_MESSAGES: usize = 16 << 20;
        let queues = 2 * ranks.next_power_of_two();
        let message_bytes = (FOR_MESSAGES / queues).clamp(16 << 10, 1 << 20);
        let message_slots = (FOR_MESSAGES / message_bytes).max(queues);
        Self { ranks, side_bytes: (ranks * 4096).max(4 << 20), message_bytes, message_slots }
    }

    fn collective_slot_bytes(&self) -> usize {
        2 * self.side_bytes + SCALAR_BYTES
    }

    pub fn bytes(&self) -> usize {
        COLLECTIVE_SLOTS * self.collective_slot_bytes() + self.message_slots * self.message_bytes
    }

    /// How much of each block one piece has. It is a multiple of every type's size.
    pub fn piece_bytes(&self, collective: Collective) -> usize {
        match collective.holds(true) {
            _ if collective.is_point_to_point() => self.message_bytes,
            (Holds::BlockPerRank, _) | (_, Holds::BlockPerRank) => self.side_bytes / self.ranks / 256 * 256,
            _ => self.side_bytes,
        }
    }

    pub fn for_collectives(&self, base: usize) -> Vec<Slot> {
        let slot =
            |input| Slot { input, output: input + self.side_bytes, scalar: input + 2 * self.side_bytes };
        (0..COLLECTIVE_SLOTS).map(|index| slot(base + index * self.collective_slot_bytes())).collect()
    }

    /// The share of one of so many queues of messages. A message has only one side.
    pub fn for_messages(&self, base: usize, queue: usize, queues: usize) -> Vec<Slot> {
        let (base, each) =
            (base + COLLECTIVE_SLOTS * self.collective_slot_bytes(), self.message_slots / queues);
        let slot = |start| Slot { input: start, output: start, scalar: 0 };
        (queue * each..(queue + 1) * each).map(|index| slot(base + index * self.message_bytes)).collect()
    }
}

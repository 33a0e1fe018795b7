//! Bounding how much a rank holds of a peer's messages that it has not asked for yet.
//!
//! Windows bound each transfer, but not how many short calls a sender runs ahead. So a sender starts no further call
//! while too much of its class is unconsumed. A call that has started is never held up, so this adds no deadlock.
//!
//! Every packet tells what its sender has freed. Where nothing flows back, the blocked sender pleads, and waits
//! for the grant. So nothing is ever sent that is not awaited, which would reset the connection of a rank that has
//! just exited, and lose its last data.

use crate::Channel;
use crate::channel::Newest;

const LIMIT: u32 = 4 << 20;

/// What keeping even an empty message costs.
const OVERHEAD: u32 = 256;

/// The accounts of one class of one communicator with one peer. All counts wrap.
#[derive(Clone, Copy, Default)]
pub struct Credit {
    spent: u32,
    /// How much of that the peer has freed.
    repaid: u32,
    newest: Newest,
    awaits_grant: bool,
    taken: u32,
    freed: u32,
    owes_grant: bool,
}

pub enum Verdict {
    Go,
    /// A plea must be sent now.
    Plead,
    Wait,
}

impl Credit {
    #[inline]
    pub fn ask(&mut self, channel: Channel) -> Verdict {
        if self.newest.covers(channel) {
            return Verdict::Go;
        }
        if self.awaits_grant {
            return Verdict::Wait;
        }
        self.awaits_grant = self.spent.wrapping_sub(self.repaid) > LIMIT;
        if self.awaits_grant { Verdict::Plead } else { Verdict::Go }
    }

    #[inline]
    pub fn spend(&mut self, channel: Channel, bytes: usize) {
        self.spent = self.spent.wrapping_add(bytes as u32 + OVERHEAD);
        self.newest.note(channel);
    }

    #[inline]
    pub fn hear_freed(&mut self, freed: u32) {
        self.repaid = freed;
    }

    pub fn hear_plea(&mut self) {
        self.owes_grant = true;
    }

    pub fn hear_grant(&mut self) {
        self.awaits_grant = false;
    }

    #[inline]
    pub fn take(&mut self, bytes: usize) {
        self.taken = self.taken.wrapping_add(bytes as u32 + OVERHEAD);
    }

    #[inline]
    pub fn free(&mut self, bytes: usize) {
        self.freed = self.freed.wrapping_add(bytes as u32 + OVERHEAD);
    }

    #[inline]
    pub fn freed(&self) -> u32 {
        self.freed
    }

    /// Whether a grant must be sent now.
    #[inline]
    pub fn grants(&mut self) -> bool {
        let grants = self.owes_grant && self.taken.wrapping_sub(self.freed) <= LIMIT / 2;
        self.owes_grant &= !grants;
        grants
    }
}

//! What a rank posts about its part in one communicator of a family.

use super::Posting;
use super::activity::Progress;
use crate::shm::live::Live;
use crate::shm::lobby::Posted;
use bytemuck::{Pod, Zeroable};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// All zeroes is a rank that has done nothing in it yet.
#[repr(C)]
pub struct Presence {
    pub progress: Progress,
    pub posting: Live<Posting, 3>,
    /// The joined communicator has none.
    pub enrolment: Posted<Enrolment>,
    has_left: AtomicBool,
    has_lost_peer: AtomicBool,
}

/// A rank's place in a communicator that shares links.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Enrolment {
    /// By the clock of the host.
    pub made: u64,
    pub rank: u16,
    pub size: u16,
    /// The family's number for rank 0. It tells apart the children of one split, which have the same context.
    pub first: u32,
}

impl Presence {
    /// Whether the rank has dropped this communicator. All that it posted and sent in it can then be seen.
    pub fn has_left(&self) -> bool {
        self.has_left.load(Acquire)
    }

    /// Returns false if it had left already.
    pub fn leave(&self) -> bool {
        !self.has_left.swap(true, Release) // Pairs with the acquire in `has_left`.
    }

    /// Whether the rank has been told that another has left this communicator.
    #[inline(always)]
    pub fn has_lost_peer(&self) -> bool {
        self.has_lost_peer.load(Acquire)
    }

    pub fn note_lost_peer(&self) {
        self.has_lost_peer.store(true, Release); // Pairs with the acquire in `has_lost_peer`.
    }
}

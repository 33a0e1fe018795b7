//! Libraries that carry whole packets between ranks: libfabric and MPI.
//!
//! An [`Endpoint`] only posts buffers and reports which are done. Ordering, matching and flow control lie above
//! it, and are the same for all.

pub mod mpi;
pub mod ofi;

use ccl_core::{Error, Rank, Result};
use std::os::fd::BorrowedFd;

/// One rank's access to a fabric through one NIC, for one communicator.
///
/// Packets arrive whole and once, in any order, and only from the communicator's ranks. No method blocks. Once
/// the endpoint is [closed](Self::close), it no longer touches any packet.
pub trait Endpoint: Send {
    /// What it can take. It never changes.
    fn limits(&self) -> Limits;

    /// Prepares memory for packets. Regions are numbered from 0, in the order of these calls.
    ///
    /// # Safety
    /// The memory must outlive the endpoint.
    unsafe fn register(&mut self, memory: *mut u8, bytes: usize) -> Result<()>;

    /// Starts sending to `peer`. Returns false if that must be tried again after a [`poll`](Self::poll).
    ///
    /// Its completion means that the packet will arrive without any further call on this endpoint.
    ///
    /// # Safety
    /// The packet must lie in its region, and stay unchanged until its completion.
    unsafe fn send(&mut self, peer: Rank, packet: Packet) -> Result<bool>;

    /// Offers room for one packet from any rank. Returns false if that must be tried again after a poll.
    ///
    /// # Safety
    /// The room must lie in its region, and be left alone until its completion.
    unsafe fn receive(&mut self, room: Packet) -> Result<bool>;

    /// Lets the library work, and appends what has finished.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()>;

    /// Says how the caller may wait for the next completion.
    fn wait(&mut self) -> Wait<'_>;

    /// Drops it. Returns false if the library could not let go of some packet, whose memory must then be leaked.
    fn close(self: Box<Self>) -> bool {
        true
    }
}

/// The bounds of an [`Endpoint`].
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest packet.
    pub packet_bytes: usize,
    /// The most sends that may be unfinished at once.
    pub sends: usize,
    /// The same for receives.
    pub receives: usize,
}

/// A range of registered memory.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// Its start.
    pub data: *mut u8,
    /// Its length, which is not 0.
    pub bytes: usize,
    /// The region that it lies in.
    pub region: usize,
    /// Comes back in the completion. It is below [`Limits::sends`] or [`Limits::receives`], and no two unfinished
    /// sends, or receives, have the same.
    pub ticket: usize,
}

/// The end of a send or a receive.
#[derive(Debug)]
#[expect(missing_docs, reason = "the fields are those of the packet")]
pub enum Completion {
    /// The packet is on its way, and its memory is free.
    Sent { ticket: usize },
    /// The room holds a packet of this length.
    Received { ticket: usize, bytes: usize },
    /// The packet may never arrive. The error has the library's words and the peer's rank.
    NotSent { ticket: usize, error: Error },
    /// The room is free and holds nothing, perhaps because a sender died halfway.
    NotReceived { ticket: usize, error: Error },
}

/// How to wait for an endpoint.
pub enum Wait<'a> {
    /// Not at all: a poll has work now.
    Busy,
    /// Until this descriptor is readable.
    Readable(BorrowedFd<'a>),
    /// Briefly, because nothing will signal work.
    Nap,
}

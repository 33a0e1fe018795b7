//! What a back end provides for one GPU.

use super::layout::Program;
use ccl_core::Result;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

/// A GPU's identity and size.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// Its number in this process.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// The same in every process.
    pub uuid: [u8; 16],
    /// Its multiprocessors.
    pub processors: usize,
}

/// What a handle stands for. The handle of memory is its address.
#[derive(Clone, Copy)]
pub enum Kind {
    Memory,
    HostMemory,
    ImportedMemory,
    /// With its length.
    ShareableMemory(usize),
    MappedMemory(usize),
    /// What is left of that once it has been unmapped.
    Addresses(usize),
    Stream,
    Event,
    Graph,
}

/// The functions in `kernel/`.
#[derive(Clone, Copy)]
pub enum Kernel {
    Collective,
    Relay,
}

/// Handles are plain words. The unsafe methods need each to be live and of the right kind, and memory to be as
/// long as they say until the stream has done the work.
pub trait Driver: Send + Sync {
    fn description(&self) -> &Description;

    fn allocate(&self, bytes: usize) -> Result<usize>;
    /// Host memory that kernels reach at the same address.
    fn allocate_on_host(&self, bytes: usize) -> Result<usize>;
    fn can_address(&self, address: usize) -> bool;
    /// Lets this GPU reach the memory of another in the same process.
    fn reach(&self, ordinal: usize) -> Result<()>;
    unsafe fn export(&self, memory: usize) -> Result<[u8; 64]>;
    fn import(&self, name: [u8; 64]) -> Result<usize>;
    /// What the length of shareable memory is a multiple of, if this GPU has any.
    fn shareable_granule(&self) -> Result<Option<usize>>;
    fn allocate_shareable(&self, bytes: usize) -> Result<usize>;
    unsafe fn share(&self, memory: usize) -> Result<OwnedFd>;
    fn map(&self, shared: BorrowedFd, bytes: usize) -> Result<usize>;
    unsafe fn unmap(&self, memory: usize, bytes: usize) -> Result<()>;

    fn new_stream(&self) -> Result<usize>;
    fn new_event(&self, is_timed: bool) -> Result<usize>;
    unsafe fn release(&self, kind: Kind, handle: usize) -> Result<()>;

    unsafe fn copy(&self, stream: usize, to: usize, from: usize, bytes: usize) -> Result<()>;
    unsafe fn clear(&self, stream: usize, memory: usize, bytes: usize) -> Result<()>;
    unsafe fn launch(&self, stream: usize, kernel: Kernel, program: &Program, blocks: usize) -> Result<()>;
    unsafe fn record(&self, stream: usize, event: usize) -> Result<()>;
    unsafe fn follow(&self, stream: usize, event: usize) -> Result<()>;
    /// Waits for all of this process's work on the GPU.
    fn wait_for_all(&self) -> Result<()>;
    unsafe fn wait_for_stream(&self, stream: usize) -> Result<()>;
    unsafe fn wait_for_event(&self, event: usize) -> Result<()>;
    unsafe fn time_between(&self, earlier: usize, later: usize) -> Result<Duration>;

    /// The number of the capture that the stream is part of, if any.
    unsafe fn capture_of(&self, stream: usize) -> Result<Option<u64>>;
    unsafe fn begin_capture(&self, stream: usize) -> Result<()>;
    unsafe fn end_capture(&self, stream: usize) -> Result<usize>;
    unsafe fn replay(&self, stream: usize, graph: usize) -> Result<()>;
}

//! Queues of work on a GPU, points in them, and recordings of them.

use super::driver::Kind;
use super::{Device, Owned};
use ccl_core::Result;
use std::ffi::c_void;
use std::time::Duration;

/// Names a stream, which may be another library's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamHandle(pub(super) usize);

impl StreamHandle {
    /// The stream with this `cudaStream_t`. Null is the default stream.
    pub fn from_raw(stream: *mut c_void) -> Self {
        Self(stream as usize)
    }

    /// Whether both name one stream. `cudaStreamPerThread` names another on each thread.
    pub(super) fn is_surely(self, other: Self) -> bool {
        self == other && self.0 != 2
    }
}

/// A queue of work that a GPU does in order.
pub struct Stream(Owned);

/// A point in a stream.
pub struct Event(pub(super) Owned);

/// Work that was captured from a stream, to be replayed.
pub struct Graph(Owned);

impl Device {
    /// A new stream, which doesn't wait for the default one.
    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream(self.own(Kind::Stream, self.0.new_stream()?)))
    }

    pub(super) fn event(&self, is_timed: bool) -> Result<Event> {
        Ok(Event(self.own(Kind::Event, self.0.new_event(is_timed)?)))
    }
}

impl Stream {
    /// Its name, which is valid while it lives.
    pub fn handle(&self) -> StreamHandle {
        StreamHandle(self.0.handle)
    }

    /// Waits until all its work is done.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().wait_for_stream(self.0.handle) }
    }

    /// Queues a copy within a GPU, or between it and the host.
    ///
    /// # Safety
    /// Both ranges must be valid, and apart, until the copy is done.
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the stream is live, and the caller vouches for the ranges.
        unsafe { self.0.driver().copy(self.0.handle, to as usize, from as usize, bytes) }
    }

    /// The point after the work queued so far.
    pub fn mark(&self) -> Result<Event> {
        let event = self.0.device.event(true)?;
        // SAFETY: both are live.
        unsafe { self.0.driver().record(self.0.handle, event.0.handle) }.map(|()| event)
    }

    /// Records what `queue` puts on this stream, and does none of it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        // SAFETY: the stream is live.
        unsafe { self.0.driver().begin_capture(self.0.handle) }?;
        let queued = queue();
        // SAFETY: likewise.
        let graph = unsafe { self.0.driver().end_capture(self.0.handle) };
        queued.and(graph.map(|graph| Graph(self.0.device.own(Kind::Graph, graph))))
    }

    /// Queues a graph's work.
    ///
    /// # Safety
    /// The terms of all that the graph captured apply anew, and its communicators must still exist.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both are live, and the caller vouches for the work.
        unsafe { self.0.driver().replay(self.0.handle, graph.0.handle) }
    }
}

impl Event {
    /// Waits until the GPU has come to this point.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.0.driver().wait_for_event(self.0.handle) }
    }

    /// Waits for this point, and returns the GPU's time since `earlier`.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.wait()?;
        // SAFETY: both are live.
        unsafe { self.0.driver().time_between(earlier.0.handle, self.0.handle) }
    }
}

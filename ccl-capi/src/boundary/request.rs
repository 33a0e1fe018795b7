//! A collective, send or receive, from C's pointers and integers to a [`Call`].

use super::{Failure, Handle, Result, group};
use ccl::{Call, Collective, DataType, Op, Shape};
use std::ffi::{c_int, c_void};
use std::{ptr, slice};

/// The arguments that are the same in every face: all but the codes of the type and the operation.
#[derive(Clone, Copy)]
pub struct Request {
    pub collective: Collective,
    pub comm: Handle,
    pub send: *const c_void,
    pub recv: *mut c_void,
    pub count: usize,
    /// The root, or the peer of a send or receive.
    pub root: c_int,
    /// `None` if the function has no such argument.
    pub send_counts: Option<*const usize>,
    pub recv_counts: Option<*const usize>,
}

impl Request {
    /// A request with no buffers or counts.
    #[inline]
    pub fn new(collective: Collective, comm: Handle) -> Self {
        let (send, recv) = (ptr::null(), ptr::null_mut());
        Self { collective, comm, send, recv, count: 0, root: 0, send_counts: None, recv_counts: None }
    }

    /// Runs the call, or adds it to this thread's open group.
    ///
    /// # Safety
    /// Buffers that are not NULL must meet the terms of [`Call::from_raw`] until the call has run. Counts that
    /// are not NULL must have an entry for each rank. The handle must not be destroyed before this returns.
    #[inline(always)]
    pub unsafe fn submit(&self, data_type: DataType, op: Op) -> Result {
        // SAFETY: The caller keeps the handle alive.
        let communicator = unsafe { self.comm.get() }?;
        let root = usize::try_from(self.root).map_err(|_| self.negative_root(communicator.size()))?;
        let mut shape = Shape { op, root, ..Shape::new(self.collective, data_type, self.count) };
        // Off the root the counts are not read, so they may be anything.
        if self.collective.is_uneven() && (!self.collective.is_rooted() || root == communicator.rank()) {
            // SAFETY: The caller vouches for the lengths, and a group copies counts rather than keep them.
            unsafe {
                shape.send_counts = counts("send_counts", self.send_counts, communicator.size())?;
                shape.recv_counts = counts("recv_counts", self.recv_counts, communicator.size())?;
            }
        }
        // SAFETY: The caller vouches for the buffers.
        let call = || unsafe { Call::from_raw(shape, self.send.cast(), self.recv.cast()) };
        if group::is_open() { group::add(&communicator, call()) } else { Ok(communicator.run(call())?) }
    }

    #[cold]
    fn negative_root(&self, size: usize) -> Failure {
        let name = if self.collective.is_rooted() { "root" } else { "peer" };
        Failure::argument(format_args!("{name} is {}, but the ranks are 0 to {}", self.root, size - 1))
    }
}

/// # Safety
/// A pointer that is not NULL must be valid for `size` entries while the result is in use.
unsafe fn counts<'a>(name: &str, counts: Option<*const usize>, size: usize) -> Result<&'a [usize]> {
    match counts {
        None => Ok(&[]),
        Some(start) if start.is_null() => Err(Failure::argument(format_args!("{name} is NULL"))),
        Some(start) if !start.is_aligned() => Err(Failure::argument(format_args!("{name} is misaligned"))),
        // SAFETY: It is aligned and not null, and the caller vouches for its length.
        Some(start) => Ok(unsafe { slice::from_raw_parts(start, size) }),
    }
}

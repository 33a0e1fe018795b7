//! A collective, send or receive, from C's pointers and integers to a [`Call`].

use super::{Failure, Handle, Result, Ticket, group};
use ccl::gpu::StreamHandle;
use ccl::{Call, Collective, Communicator, CustomOp, DataType, Op, Shape};
use std::ffi::{c_int, c_void};
use std::{ptr, slice};

/// The arguments of any call but its stream, with defaults for those that its function lacks.
#[derive(Clone, Copy)]
pub struct Request {
    /// The C function's name.
    pub function: &'static str,
    /// What it does.
    pub collective: Collective,
    /// On which communicator.
    pub comm: Handle,
    /// The input.
    pub send: *const c_void,
    /// The output.
    pub recv: *mut c_void,
    /// As in [`Shape`].
    pub count: usize,
    /// The face's code for the type.
    pub datatype: c_int,
    /// The face's code for the operation.
    pub op: c_int,
    /// The root, or the peer of a send or receive.
    pub root: c_int,
    /// `None` if the function has no such argument.
    pub send_counts: Option<*const usize>,
    /// Likewise.
    pub recv_counts: Option<*const usize>,
}

/// What a call on host memory may have beyond its [`Request`].
#[derive(Default)]
pub struct Manner<'a> {
    /// Replaces the operation.
    pub custom: Option<&'a CustomOp>,
    /// As for [`Call::with_priority`].
    pub priority: u32,
    /// As for [`Call::with_tag`].
    pub tag: u32,
    /// Replaces a receive's peer.
    pub is_from_any: bool,
    /// With one, the call is only started.
    pub ticket: Option<&'a mut Ticket>,
}

impl Request {
    /// A request to sum bytes, with no buffers or counts.
    #[inline]
    pub fn new(function: &'static str, collective: Collective, comm: Handle) -> Self {
        let (send, recv) = (ptr::null(), ptr::null_mut());
        Self {
            function,
            collective,
            comm,
            send,
            recv,
            count: 0,
            datatype: 0,
            op: 0,
            root: 0,
            send_counts: None,
            recv_counts: None,
        }
    }

    /// Runs or starts the call on host memory, or adds it to this thread's open group.
    ///
    /// # Safety
    /// Buffers that are not NULL must meet the terms of [`Call::from_raw`] until the call has run. Counts that
    /// are not NULL must have an entry for each rank.
    #[inline(always)]
    pub unsafe fn run(&self, data_type: DataType, op: Op, mut manner: Manner) -> Result {
        // SAFETY: These have the same terms.
        unsafe {
            if group::is_open() {
                return self.add_to_group(data_type, op, &mut manner);
            }
            let communicator = self.comm.visit()?;
            let call = self.call(&communicator, data_type, op, &manner)?;
            match manner.ticket {
                Some(ticket) => ticket.follow(communicator.start_borrowed(call)?),
                None => Ok(communicator.run(call)?),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(never)]
    unsafe fn add_to_group(&self, data_type: DataType, op: Op, manner: &mut Manner) -> Result {
        group::add(self.comm, manner.ticket.take(), |group, communicator| {
            // SAFETY: This function has the same terms.
            Ok(group.add(communicator, unsafe { self.call(communicator, data_type, op, manner) }?)?)
        })
    }

    /// Puts the call on GPU memory on a stream, or adds it to this thread's open group.
    ///
    /// # Safety
    /// As for [`Communicator::enqueue`]. Counts that are not NULL must have an entry for each rank.
    pub unsafe fn enqueue(
        &self,
        data_type: DataType,
        op: Op,
        manner: Manner,
        stream: StreamHandle,
    ) -> Result {
        // SAFETY: The caller vouches for the counts, the buffers and the stream.
        unsafe {
            let call = |communicator: &Communicator| self.call(communicator, data_type, op, &manner);
            if group::is_open() {
                return group::add(self.comm, None, |group, it| Ok(group.enqueue(it, call(it)?, stream)?));
            }
            let communicator = self.comm.visit()?;
            Ok(communicator.enqueue(call(&communicator)?, stream)?)
        }
    }

    /// # Safety
    /// As for [`run`](Self::run). The call must be made or queued while the operation lives, after which the library
    /// has its own clone.
    #[inline(always)]
    unsafe fn call(
        &self,
        communicator: &Communicator,
        data_type: DataType,
        op: Op,
        manner: &Manner,
    ) -> Result<Call<'static>> {
        // SAFETY: This function has the same terms.
        unsafe {
            let mut shape = self.shape(communicator, data_type, op)?;
            shape.root = if manner.is_from_any { ccl::ANY_RANK } else { shape.root };
            let call = Call::from_raw(shape, self.send.cast(), self.recv.cast());
            let call = call.with_priority(manner.priority).with_tag(manner.tag);
            Ok(if let Some(custom) = manner.custom { call.with_op(&*ptr::from_ref(custom)) } else { call })
        }
    }

    /// # Safety
    /// Counts that are not NULL must have an entry for each rank while the result is in use.
    #[inline(always)]
    unsafe fn shape(
        &self,
        communicator: &Communicator,
        data_type: DataType,
        op: Op,
    ) -> Result<Shape<'static>> {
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
        Ok(shape)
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

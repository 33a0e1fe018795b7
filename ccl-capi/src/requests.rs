//! Calls as values, and starting them without waiting.

use super::codes::{Status, guard};
use super::collectives;
use ccl::Collective::{self, *};
use ccl_boundary::{Handle, Manner, Out, Request, Result, Ticket, arguments, group};
use std::ffi::{c_int, c_void};

pub const ANY_RANK: c_int = -2;

/// By `onecclCallKind_t`.
pub const KINDS: &[Collective] = &[
    Allreduce,
    Reduce,
    Broadcast,
    Allgather,
    Allgatherv,
    ReduceScatter,
    ReduceScatterv,
    Alltoall,
    Alltoallv,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Barrier,
    Send,
    Recv,
];

/// `onecclCall_t`.
#[repr(C)]
pub struct Call {
    pub kind: c_int,
    pub datatype: c_int,
    pub op: c_int,
    pub root: c_int,
    pub send: *const c_void,
    pub recv: *mut c_void,
    pub count: usize,
    pub send_counts: *const usize,
    pub recv_counts: *const usize,
    pub priority: u32,
    pub tag: u32,
}

impl Call {
    /// Leaves out the fields that its kind has no use for.
    #[inline]
    fn request(&self, comm: Handle) -> Result<Request> {
        let Self { kind, datatype, send, recv, count, .. } = *self;
        let &collective =
            KINDS.get(kind as usize).ok_or_else(|| arguments::unknown("kind", kind, "onecclCallKind_t"))?;
        let has_root = collective.is_rooted() || collective.is_point_to_point();
        Ok(Request {
            send,
            recv,
            count,
            datatype,
            op: if collective.reduces() { self.op } else { 0 },
            root: if has_root && !self.is_from_any() { self.root } else { 0 },
            send_counts: matches!(collective, Alltoallv | ReduceScatterv | Scatterv)
                .then_some(self.send_counts),
            recv_counts: matches!(collective, Alltoallv | Allgatherv | Gatherv).then_some(self.recv_counts),
            ..Request::new("onecclStart", collective, comm)
        })
    }

    #[inline]
    fn is_from_any(&self) -> bool {
        self.root == ANY_RANK && KINDS.get(self.kind as usize) == Some(&Recv)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclStart(call: *const Call, comm: Handle, mut request: Out<Ticket>) -> Status {
    guard("onecclStart", || {
        let ticket = (!request.is_null()).then(|| request.write("request", Ticket::ENDED)).transpose()?;
        // SAFETY: The caller passes NULL or a call.
        let call = unsafe { arguments::borrow("call", call) }?;
        let (priority, tag, is_from_any) = (call.priority, call.tag, call.is_from_any());
        // SAFETY: The headers bind the caller to the same terms.
        unsafe {
            collectives::make(
                &call.request(comm)?,
                Manner { custom: None, priority, tag, is_from_any, ticket },
            )
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclWait(request: *mut Ticket) -> Status {
    // SAFETY: The caller passes NULL or a request.
    guard("onecclWait", || unsafe { settle(request, true) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclTest(request: *mut Ticket) -> Status {
    // SAFETY: The caller passes NULL or a request.
    guard("onecclTest", || unsafe { settle(request, false) })
}

/// # Safety
/// `request` is NULL, or valid for reading and writing.
unsafe fn settle(request: *mut Ticket, must_wait: bool) -> Result {
    // SAFETY: This function has the same terms, and the first call has checked the pointer.
    unsafe { arguments::borrow("request", request).map(drop).and_then(|()| (*request).settle(must_wait)) }
}

#[unsafe(no_mangle)]
extern "C" fn onecclGroupEndAsync(mut request: Out<Ticket>) -> Status {
    guard("onecclGroupEndAsync", || group::end_without_waiting(request.write("request", Ticket::ENDED)?))
}

#[unsafe(no_mangle)]
extern "C" fn onecclGroupFlush() -> Status {
    guard("onecclGroupFlush", group::flush)
}

//! Collectives, messages and groups.

use super::codes::{self, Status, guard};
use ccl::Op;
use ccl_boundary::{Manner, Request, Result, arguments, group, operations};
use std::ffi::c_void;

/// Buffers are in host memory, so the stream is ignored. Never inlined, so that all functions share one copy of
/// the executor's fast path.
///
/// # Safety
/// As for [`Request::run`].
#[inline(never)]
unsafe fn submit(request: &Request, _stream: *mut c_void) -> Status {
    // SAFETY: This function has the same terms.
    guard(request.function, || unsafe { make(request, Manner::default()) })
}

/// # Safety
/// As for [`Request::run`].
#[inline(always)]
pub unsafe fn make(request: &Request, manner: Manner) -> Result {
    #[cold]
    #[inline(never)]
    unsafe fn with_custom_op(request: &Request, manner: Manner) -> Result {
        let data_type = codes::data_type(request.datatype)?;
        // SAFETY: The terms are those of `make`, and the headers bind the caller to keep a scalar valid.
        unsafe {
            let custom = operations::find(request.op, request.comm, "onecclRedOp_t")?;
            request.run(data_type, Op::Sum, Manner { custom: Some(&custom), ..manner })
        }
    }
    // SAFETY: This function has the same terms.
    unsafe {
        match arguments::built_in_op(request.op) {
            Some(op) => request.run(codes::data_type(request.datatype)?, op, manner),
            None => with_custom_op(request, manner),
        }
    }
}

ccl_boundary::calls! {
    Allreduce: onecclAllReduce(send, recv, count, datatype, op);
    Reduce: onecclReduce(send, recv, count, datatype, op, root);
    Broadcast: onecclBroadcast(send, recv, count, datatype, root);
    Allgather: onecclAllGather(send, recv, count, datatype);
    Allgatherv: onecclAllGatherV(send, count, recv, recv_counts, datatype);
    ReduceScatter: onecclReduceScatter(send, recv, count, datatype, op);
    ReduceScatterv: onecclReduceScatterV(send, send_counts, recv, count, datatype, op);
    Alltoall: onecclAllToAll(send, recv, count, datatype);
    Alltoallv: onecclAllToAllV(send, send_counts, recv, recv_counts, datatype);
    Gather: onecclGather(send, recv, count, datatype, root);
    Gatherv: onecclGatherV(send, count, recv, recv_counts, datatype, root);
    Scatter: onecclScatter(send, recv, count, datatype, root);
    Scatterv: onecclScatterV(send, send_counts, recv, count, datatype, root);
    Barrier: onecclBarrier();
    Send: onecclSend(send, count, datatype, root);
    Recv: onecclRecv(recv, count, datatype, root);
}

#[unsafe(no_mangle)]
extern "C" fn onecclGroupStart() -> Status {
    guard("onecclGroupStart", || {
        group::start();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclGroupEnd() -> Status {
    guard("onecclGroupEnd", group::end)
}

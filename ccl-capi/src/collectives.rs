//! Collectives, messages and groups.

use super::codes::{self, Status, guard};
use ccl_boundary::{Request, arguments, group};
use std::ffi::c_void;

/// Buffers are in host memory, so the stream is ignored. Never inlined, so that all functions share one copy of
/// the executor's fast path.
///
/// # Safety
/// As for [`Request::run`].
#[inline(never)]
unsafe fn submit(request: &Request, _stream: *mut c_void) -> Status {
    guard(request.function, || {
        let (data_type, op) =
            (codes::data_type(request.datatype)?, arguments::op(request.op, "onecclRedOp_t")?);
        // SAFETY: This function has the same terms.
        unsafe { request.run(data_type, op) }
    })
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

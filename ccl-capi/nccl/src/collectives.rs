//! Collectives, messages and groups.

use crate::codes::{self, Status, guard};
use crate::config::SimInfo;
use ccl::Op;
use ccl::gpu::StreamHandle;
use ccl_boundary::{Manner, Request, arguments, group, operations};
use std::ffi::c_void;

/// # Safety
/// As for [`Request::enqueue`].
unsafe fn submit(request: &Request, stream: *mut c_void) -> Status {
    guard(request.function, || {
        let data_type = codes::data_type(request.datatype)?;
        let op = arguments::built_in_op(request.op);
        let custom =
            op.is_none().then(|| operations::find(request.op, request.comm, "ncclRedOp_t")).transpose()?;
        let (op, manner) = (op.unwrap_or(Op::Sum), Manner { custom: custom.as_ref(), ..Manner::default() });
        // SAFETY: This function has the same terms.
        unsafe { request.enqueue(data_type, op, manner, StreamHandle::from_raw(stream)) }
    })
}

ccl_boundary::calls! {
    Allreduce: ncclAllReduce(send, recv, count, datatype, op);
    Reduce: ncclReduce(send, recv, count, datatype, op, root);
    ReduceScatter: ncclReduceScatter(send, recv, count, datatype, op);
    Broadcast: ncclBroadcast(send, recv, count, datatype, root);
    Broadcast: ncclBcast(send_and_recv, count, datatype, root);
    Allgather: ncclAllGather(send, recv, count, datatype);
    Alltoall: ncclAlltoAll(send, recv, count, datatype);
    Gather: ncclGather(send, recv, count, datatype, root);
    Scatter: ncclScatter(send, recv, count, datatype, root);
    Send: ncclSend(send, count, datatype, root);
    Recv: ncclRecv(recv, count, datatype, root);
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    guard("ncclGroupStart", || {
        group::start();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    guard("ncclGroupEnd", group::end)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclGroupSimulateEnd(info: *mut SimInfo) -> Status {
    guard("ncclGroupSimulateEnd", || {
        group::discard()?;
        // SAFETY: The caller passes NULL or such a structure.
        unsafe { SimInfo::give_no_estimate(info) };
        Ok(())
    })
}

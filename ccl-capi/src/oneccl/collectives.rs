//! Collectives, messages and groups.

use super::codes::{self, Status};
use super::guard;
use crate::boundary::{Handle, Request, group};
use ccl::Collective;
use std::ffi::{c_int, c_void};

/// The arguments of any call, with defaults for those that its function lacks.
struct Arguments {
    function: &'static str,
    request: Request,
    datatype: c_int,
    op: c_int,
}

impl Arguments {
    /// Never inlined, so that all functions share one copy of the executor's fast path.
    ///
    /// # Safety
    /// As for [`Request::submit`].
    #[inline(never)]
    unsafe fn submit(&self) -> Status {
        guard(self.function, || {
            let (data_type, op) = (codes::data_type(self.datatype)?, codes::op(self.op)?);
            // SAFETY: This function has the same terms.
            unsafe { self.request.submit(data_type, op) }
        })
    }
}

/// The C type of an argument, by its name.
macro_rules! c_type {
    (send) => { *const c_void };
    (recv) => { *mut c_void };
    (count) => { usize };
    (send_counts) => { *const usize };
    (recv_counts) => { *const usize };
    ($datatype_op_or_root:ident) => { c_int };
}

/// The field of [`Arguments`] that holds an argument, by its name.
macro_rules! field {
    ($arguments:ident.datatype) => {
        $arguments.datatype
    };
    ($arguments:ident.op) => {
        $arguments.op
    };
    ($arguments:ident.$name:ident) => {
        $arguments.request.$name
    };
}

/// Defines functions that take these arguments, then a communicator and a stream. Buffers are in host memory,
/// so the stream is ignored.
macro_rules! functions {
    ($($collective:ident: $function:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(
            $($argument: c_type!($argument),)*
            comm: Handle,
            _stream: *mut c_void,
        ) -> Status {
            let arguments = &mut Arguments {
                function: stringify!($function),
                request: Request::new(Collective::$collective, comm),
                datatype: codes::INT8,
                op: codes::SUM,
            };
            $(field!(arguments.$argument) = $argument.into();)*
            // SAFETY: The headers bind the caller to the same terms.
            unsafe { arguments.submit() }
        }
    )*};
}

functions! {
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

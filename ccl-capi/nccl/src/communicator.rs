//! Querying and ending communicators.

use crate::codes::{Status, guard};
use crate::windows::WINDOWS;
use ccl::Communicator;
use ccl_boundary::{Handle, Out, Result};
use std::ffi::c_int;

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(comm: Handle) -> Status {
    unless_null("ncclCommFinalize", comm, || comm.finalize())
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(comm: Handle) -> Status {
    unless_null("ncclCommDestroy", comm, || destroy(comm))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(comm: Handle) -> Status {
    unless_null("ncclCommAbort", comm, || {
        comm.abort()?;
        destroy(comm)
    })
}

fn destroy(comm: Handle) -> Result {
    let outcome = comm.destroy();
    WINDOWS.sweep(comm);
    outcome
}

/// Programs end the NULL that a split gave them like any other communicator.
fn unless_null(function: &str, comm: Handle, end: impl FnOnce() -> Result) -> Status {
    if comm == Handle::NULL { Status::Success } else { guard(function, end) }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(comm: Handle, mut result: Out<Status>) -> Status {
    const FUNCTION: &str = "ncclCommGetAsyncError";
    guard(FUNCTION, || {
        let status = comm.status()?;
        result.write("result", guard(FUNCTION, || status)).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCount(comm: Handle, count: Out<c_int>) -> Status {
    query("ncclCommCount", comm, "count", count, Communicator::size)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommUserRank(comm: Handle, rank: Out<c_int>) -> Status {
    query("ncclCommUserRank", comm, "rank", rank, Communicator::rank)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCuDevice(comm: Handle, device: Out<c_int>) -> Status {
    query("ncclCommCuDevice", comm, "device", device, |communicator| {
        communicator.device().expect("this face joins only on GPUs").description().ordinal
    })
}

fn query(
    function: &str,
    comm: Handle,
    name: &str,
    mut out: Out<c_int>,
    ask: fn(&Communicator) -> usize,
) -> Status {
    guard(function, || out.write(name, ask(comm.share()?.as_ref()) as c_int).map(drop))
}

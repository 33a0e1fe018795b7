//! Querying and ending communicators.

use super::codes::{Status, guard};
use super::{memory, windows};
use ccl_boundary::{Failure, Handle, NO_RANK, Out, arguments};
use std::cell::Cell;
use std::ffi::c_int;

thread_local! {
    /// What `onecclSetDevice` was last given.
    pub static DEVICE: Cell<c_int> = const { Cell::new(0) };
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommAbort(comm: Handle) -> Status {
    guard("onecclCommAbort", || comm.abort())
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommFinalize(comm: Handle) -> Status {
    guard("onecclCommFinalize", || comm.finalize())
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommDestroy(comm: Handle) -> Status {
    guard("onecclCommDestroy", || {
        comm.destroy()?;
        windows::WINDOWS.sweep(comm);
        windows::DEV_COMMS.sweep(comm);
        memory::REGISTRATIONS.sweep(comm);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclSetDevice(device: u32) -> Status {
    guard("onecclSetDevice", || {
        let too_large = || Failure::argument(format_args!("device is {device}, which an int cannot hold"));
        c_int::try_from(device).map(|device| DEVICE.set(device)).map_err(|_| too_large())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommDevice(comm: Handle, mut device: Out<c_int>) -> Status {
    guard("onecclCommDevice", || device.write("device", comm.share()?.traits.device).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommGetAsyncError(comm: Handle, mut result: Out<Status>) -> Status {
    const FUNCTION: &str = "onecclCommGetAsyncError";
    guard(FUNCTION, || {
        let status = comm.status()?;
        result.write("result", guard(FUNCTION, || status)).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommSetTimeout(comm: Handle, seconds: f64) -> Status {
    guard("onecclCommSetTimeout", || {
        comm.share()?.set_timeout(arguments::timeout("seconds", seconds)?);
        Ok(())
    })
}

// Ranks and their number fit an `int`.
const _: () = assert!(ccl::MAX_RANKS <= c_int::MAX as usize);

#[unsafe(no_mangle)]
extern "C" fn onecclCommCount(comm: Handle, mut count: Out<c_int>) -> Status {
    guard("onecclCommCount", || count.write("count", comm.place()?.1 as c_int).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommUserRank(comm: Handle, mut rank: Out<c_int>) -> Status {
    guard("onecclCommUserRank", || rank.write("rank", comm.place()?.0 as c_int).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommFormerRank(comm: Handle, rank: c_int, mut former: Out<c_int>) -> Status {
    guard("onecclCommFormerRank", || {
        let (member, rank) = (comm.share()?, arguments::natural("rank", rank)?);
        let last = member.size() - 1;
        if rank > last {
            return Err(Failure::argument(format_args!("rank is {rank}, but the ranks are 0 to {last}")));
        }
        former.write("former", member.former_ranks().get(rank).map_or(NO_RANK, |&it| it as c_int)).map(drop)
    })
}

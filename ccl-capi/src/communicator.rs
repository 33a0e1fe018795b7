//! Making, querying and destroying communicators.

use super::codes::{Status, UNIQUE_ID_BYTES, guard};
use super::config::Config;
use ccl::{Communicator, UniqueId};
use ccl_boundary::{Handle, Join, Out, Result, arguments};
use std::ffi::{c_int, c_void};

/// `onecclUniqueId`: a [`UniqueId`], then zeros.
#[repr(C)]
pub struct PaddedId([u8; UNIQUE_ID_BYTES]);

#[unsafe(no_mangle)]
extern "C" fn onecclGetUniqueId(mut id: Out<PaddedId>) -> Status {
    guard("onecclGetUniqueId", || {
        let PaddedId(bytes) = id.write("id", PaddedId([0; UNIQUE_ID_BYTES]))?;
        bytes[..UniqueId::BYTES].copy_from_slice(&UniqueId::new()?.to_bytes());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommInitRank(comm: Out<Handle>, nranks: usize, id: PaddedId, rank: c_int) -> Status {
    create("onecclCommInitRank", comm, || join(&id, rank, nranks))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommInitRankConfig(
    comm: Out<Handle>,
    nranks: usize,
    id: PaddedId,
    rank: c_int,
    config: *const Config,
) -> Status {
    create("onecclCommInitRankConfig", comm, || {
        // SAFETY: The caller passes NULL or a config.
        unsafe { Config::check(config) }?;
        join(&id, rank, nranks)
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommInitFromEnv(comm: Out<Handle>) -> Status {
    create("onecclCommInitFromEnv", comm, || Ok(Communicator::from_env()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommInitFromMpi(comm: Out<Handle>, mpi_comm: *const c_void) -> Status {
    create("onecclCommInitFromMpi", comm, || {
        if mpi_comm.is_null() {
            return Err(ccl::Error::argument("mpi_comm is NULL").into());
        }
        // SAFETY: The caller passes the address of an `MPI_Comm`.
        Ok(unsafe { Communicator::from_mpi(mpi_comm) }?)
    })
}

/// Checks `comm` before any peer is involved, and leaves NULL in it if joining fails.
fn create(function: &str, mut comm: Out<Handle>, join: impl FnOnce() -> Result<Communicator>) -> Status {
    guard(function, || {
        let comm = comm.write("comm", Handle::NULL)?;
        *comm = Handle::new(join()?)?;
        Ok(())
    })
}

fn join(id: &PaddedId, rank: c_int, nranks: usize) -> Result<Communicator> {
    Ok(Communicator::join(&UniqueId::from_bytes(&id.0)?, arguments::natural("rank", rank)?, nranks)?)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommSplit(
    comm: Handle,
    color: c_int,
    key: c_int,
    mut child: Out<Handle>,
    config: *const Config,
) -> Status {
    guard("onecclCommSplit", || {
        let child = child.write("child", Handle::NULL)?;
        // SAFETY: The caller passes NULL or a config.
        unsafe { Config::check(config) }?;
        *child = Join::split(comm.share()?, arguments::color(color)?, key)?.run()?;
        Ok(())
    })
}

/// It frees nothing: calls on host memory hold no reference, so only the caller can know when they have left.
#[unsafe(no_mangle)]
extern "C" fn onecclCommAbort(comm: Handle) -> Status {
    guard("onecclCommAbort", || comm.share().map(|communicator| communicator.abort()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommFinalize(comm: Handle) -> Status {
    // SAFETY: The caller keeps `comm` alive.
    guard("onecclCommFinalize", || Ok(unsafe { comm.get() }?.status()?))
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommDestroy(comm: Handle) -> Status {
    guard("onecclCommDestroy", || comm.destroy())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommGetAsyncError(comm: Handle, mut result: Out<Status>) -> Status {
    const FUNCTION: &str = "onecclCommGetAsyncError";
    guard(FUNCTION, || {
        // SAFETY: The caller keeps `comm` alive.
        let communicator = unsafe { comm.get() }?;
        result.write("result", guard(FUNCTION, || Ok(communicator.status()?))).map(drop)
    })
}

// Ranks and their number fit an `int`.
const _: () = assert!(ccl::MAX_RANKS <= c_int::MAX as usize);

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommCount(comm: Handle, mut count: Out<c_int>) -> Status {
    // SAFETY: The caller keeps `comm` alive.
    guard("onecclCommCount", || count.write("count", unsafe { comm.get() }?.size() as c_int).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommUserRank(comm: Handle, mut rank: Out<c_int>) -> Status {
    // SAFETY: The caller keeps `comm` alive.
    guard("onecclCommUserRank", || rank.write("rank", unsafe { comm.get() }?.rank() as c_int).map(drop))
}

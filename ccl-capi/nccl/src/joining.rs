//! Making communicators.

use crate::codes::{Status, guard};
use crate::config::Config;
use ccl::UniqueId;
use ccl::gpu::Device;
use ccl_boundary::arguments::{self, natural};
use ccl_boundary::config::Options;
use ccl_boundary::{Failure, Handle, Join, Out, Result, group};
use std::ffi::c_int;
use std::ptr;

pub const SHRINK_DEFAULT: c_int = 0;
pub const SHRINK_ABORT: c_int = 1;

/// `ncclUniqueId`.
#[repr(C)]
pub struct Id([u8; UniqueId::BYTES]);

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(mut id: Out<Id>) -> Status {
    guard("ncclGetUniqueId", || id.write("id", Id(UniqueId::new()?.to_bytes())).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(comm: Out<Handle>, nranks: c_int, id: Id, rank: c_int) -> Status {
    // SAFETY: The config is NULL.
    unsafe {
        create("ncclCommInitRank", comm, ptr::null(), |options| on_current_device(&id, rank, nranks, options))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankConfig(
    comm: Out<Handle>,
    nranks: c_int,
    id: Id,
    rank: c_int,
    config: *const Config,
) -> Status {
    // SAFETY: The caller passes NULL or a config.
    unsafe {
        create("ncclCommInitRankConfig", comm, config, |options| {
            on_current_device(&id, rank, nranks, options)
        })
    }
}

/// All ranks pass the same ids, and the first is enough.
#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitRankScalable(
    comm: Out<Handle>,
    nranks: c_int,
    rank: c_int,
    id_count: c_int,
    ids: Option<&Id>,
    config: *const Config,
) -> Status {
    let join = |options| match ids {
        _ if id_count < 1 => {
            Err(Failure::argument(format_args!("id_count is {id_count}, but must be above 0")))
        }
        None => Err(Failure::argument("ids is NULL")),
        Some(first) => on_current_device(first, rank, nranks, options),
    };
    // SAFETY: The caller passes NULL or a config.
    unsafe { create("ncclCommInitRankScalable", comm, config, join) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommSplit(
    comm: Handle,
    color: c_int,
    key: c_int,
    child: Out<Handle>,
    config: *const Config,
) -> Status {
    // SAFETY: The caller passes NULL or a config.
    unsafe {
        create("ncclCommSplit", child, config, |options| {
            Join::split(comm, arguments::color(color)?, key, options)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommShrink(
    comm: Handle,
    excluded: *const c_int,
    excluded_count: c_int,
    child: Out<Handle>,
    config: *const Config,
    flags: c_int,
) -> Status {
    let join = |options| {
        if ![SHRINK_DEFAULT, SHRINK_ABORT].contains(&flags) {
            return Err(arguments::unknown("flags", flags, "NCCL_SHRINK value"));
        }
        // SAFETY: The caller passes NULL or such a list.
        let excluded = unsafe { arguments::excluded(comm, excluded, excluded_count) }?;
        Join::successor(comm, options, move |parent| {
            if flags == SHRINK_DEFAULT {
                // A parent that has failed can be shrunk all the same.
                _ = parent.finish();
            }
            parent.shrink_without(&excluded)
        })
    };
    // SAFETY: The caller passes NULL or a config.
    unsafe { create("ncclCommShrink", child, config, join) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(comms: Out<Handle>, count: c_int, devices: *const c_int) -> Status {
    let prepare = |id, rank, size, ordinal| {
        Join::with_id(Some(Device::open(ordinal)?), id, rank, size, Options::default())
    };
    // SAFETY: Each list is NULL or has `count` elements.
    guard("ncclCommInitAll", || unsafe { ccl_boundary::join_all(comms, ("count", count), devices, prepare) })
}

/// Checks the arguments before any peer is involved, and leaves NULL in `comm` if it fails.
///
/// # Safety
/// As for [`Config::read`].
unsafe fn create(
    function: &str,
    mut comm: Out<Handle>,
    config: *const Config,
    prepare: impl FnOnce(Options) -> Result<Join>,
) -> Status {
    guard(function, || {
        let comm = comm.write("the place for the new communicator", Handle::NULL)?;
        // SAFETY: This function has the same terms.
        group::join(prepare(unsafe { Config::read(config) }?)?, comm)
    })
}

/// The device is chosen now: by the end of a group, the thread may have selected another.
fn on_current_device(id: &Id, rank: c_int, nranks: c_int, options: Options) -> Result<Join> {
    let (id, rank, size) = (UniqueId::from_bytes(&id.0)?, natural("rank", rank)?, natural("nranks", nranks)?);
    Join::with_id(Some(Device::current()?), id, rank, size, options)
}

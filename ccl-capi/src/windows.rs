//! Windows, pointers into them, and the handles that GPU kernels would use.

use super::codes::{Status, guard};
use super::memory::{self, Allocation};
use ccl::{Rank, Window};
use ccl_boundary::{Belongings, Opaque};
use ccl_boundary::{Failure, Handle, Out, Result, Shelf, arguments, group};
use std::ffi::c_int;
use std::ptr::{self, null_mut};
use std::sync::{Arc, OnceLock};

pub const DEFAULT: c_int = 0;
pub const COLL_SYMMETRIC: c_int = 1;

/// A window is empty until the ranks have met, which in a group is later than its handle is given.
pub static WINDOWS: Belongings<Arc<OnceLock<Opened>>> = Belongings::new("window", Shelf::of_kind(2));
pub static DEV_COMMS: Belongings<()> = Belongings::new("dev_comm", Shelf::of_kind(3));

pub struct Opened {
    window: Window<'static, u8>,
    rank: Rank,
    /// Declared after the window, so that it outlives it.
    _memory: Option<Arc<Allocation>>,
}

/// `onecclDevComm_t`.
pub type DevComm = [Opaque; 8];

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommWindowRegister(
    comm: Handle,
    buffer: *mut u8,
    bytes: usize,
    mut window: Out<Opaque>,
    flags: c_int,
) -> Status {
    guard("onecclCommWindowRegister", || {
        let handle = window.write("window", Opaque::NULL)?;
        if ![DEFAULT, COLL_SYMMETRIC].contains(&flags) {
            return Err(arguments::unknown("flags", flags, "onecclWindowFlags_t"));
        }
        let (memory, address) = (memory::check_buffer(buffer, bytes)?, buffer.expose_provenance());
        *handle = WINDOWS.make_together(comm, move |communicator| {
            // SAFETY: The caller vouches for the buffer until it deregisters the window.
            let window = unsafe { communicator.window_at(ptr::with_exposed_provenance_mut(address), bytes) }?;
            Ok(Opened { window, rank: communicator.rank(), _memory: memory })
        })?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommWindowDeregister(comm: Handle, window: Opaque) -> Status {
    guard("onecclCommWindowDeregister", || WINDOWS.remove_unless_null(comm, window))
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetPeerDevicePointer(
    window: Opaque,
    offset: usize,
    peer: c_int,
    out: Out<*mut u8>,
) -> Status {
    point("onecclGetPeerDevicePointer", window, offset, out, |_| arguments::natural("peer", peer))
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetLsaDevicePointer(
    window: Opaque,
    offset: usize,
    peer: c_int,
    out: Out<*mut u8>,
) -> Status {
    point("onecclGetLsaDevicePointer", window, offset, out, |opened| {
        let neighbours = opened.window.neighbours();
        neighbours.get(arguments::natural("peer", peer)?).copied().ok_or_else(|| {
            let last = neighbours.len() - 1;
            Failure::argument(format_args!("peer is {peer}, but those that share memory are 0 to {last}"))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetLocalDevicePointer(window: Opaque, offset: usize, out: Out<*mut u8>) -> Status {
    point("onecclGetLocalDevicePointer", window, offset, out, |opened| Ok(opened.rank))
}

fn point(
    function: &str,
    window: Opaque,
    offset: usize,
    mut out: Out<*mut u8>,
    whose: impl FnOnce(&Opened) -> Result<Rank>,
) -> Status {
    guard(function, || {
        let out = out.write("out", null_mut())?;
        let (_, place) = WINDOWS.get(window.0 as u64).ok_or_else(|| match window {
            Opaque::NULL => Failure::argument("window is NULL"),
            _ => WINDOWS.stale(window.0),
        })?;
        if place.get().is_none() {
            group::run_needed_joins(Handle::NULL)?;
        }
        let unready = || Failure::argument("window failed to register, or is in another thread's open group");
        let opened = place.get().ok_or_else(unready)?;
        let rank = whose(opened)?;
        let part = opened.window.peer(rank)?;
        if offset >= part.len() {
            let bytes = part.len();
            return Err(Failure::argument(format_args!(
                "byte_offset is {offset}, but rank {rank}'s part has {bytes} bytes"
            )));
        }
        *out = part.cast::<u8>().wrapping_add(offset);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclDevCommCreate(
    comm: Handle,
    lsa_barrier_count: *const c_int,
    mut dev_comm: Out<DevComm>,
) -> Status {
    guard("onecclDevCommCreate", || {
        let [handle, ..] = dev_comm.write("dev_comm", [Opaque::NULL; _])?;
        // SAFETY: The caller passes NULL or the requirements, which have this one field.
        let count = unsafe { arguments::read("requirements", lsa_barrier_count) }?;
        arguments::natural("requirements.lsa_barrier_count", count)?;
        handle.0 = DEV_COMMS.add(comm, || Ok(()))? as usize;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclDevCommDestroy(comm: Handle, dev_comm: *const DevComm) -> Status {
    guard("onecclDevCommDestroy", || {
        // SAFETY: The caller passes NULL or such a structure.
        let [handle, ..] = unsafe { arguments::read("dev_comm", dev_comm) }?;
        DEV_COMMS.remove_unless_null(comm, handle)
    })
}

//! Buffers that all ranks register together.

use crate::codes::{Status, guard};
use crate::memory::allocation_of;
use ccl::gpu::Window;
use ccl_boundary::{Belongings, Failure, Handle, Opaque, Out, Shelf, arguments};
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

pub const COLL_SYMMETRIC: c_int = 1;

/// In a group, one is named before it has been made.
pub static WINDOWS: Belongings<Arc<OnceLock<Window>>> = Belongings::new("window", Shelf::of_kind(1));

#[unsafe(no_mangle)]
extern "C" fn ncclCommWindowRegister(
    comm: Handle,
    buffer: *mut u8,
    bytes: usize,
    mut window: Out<Opaque>,
    flags: c_int,
) -> Status {
    guard("ncclCommWindowRegister", || {
        let window = window.write("window", Opaque::NULL)?;
        if flags & !COLL_SYMMETRIC != 0 {
            return Err(arguments::unknown("flags", flags, "NCCL_WIN value"));
        }
        if buffer.is_null() && bytes > 0 {
            return Err(Failure::argument("buffer is NULL"));
        }
        let part =
            allocation_of(buffer).map(|(memory, offset)| (memory, offset..offset.saturating_add(bytes)));
        *window = WINDOWS.make_together(comm, move |communicator| communicator.gpu_window(part))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommWindowDeregister(comm: Handle, window: Opaque) -> Status {
    guard("ncclCommWindowDeregister", || WINDOWS.remove_unless_null(comm, window))
}

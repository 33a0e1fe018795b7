//! Memory that peers read directly, and registering buffers.

use super::codes::{Status, guard};
use ccl::SharedBuffer;
use ccl::guest::PerProcess;
use ccl_boundary::{Belongings, Opaque};
use ccl_boundary::{Failure, Handle, Out, Result, Shelf};
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Registering changes nothing, so only the handles are kept, to refuse stale ones.
pub static REGISTRATIONS: Belongings<()> = Belongings::new("handle", Shelf::of_kind(1));

/// What `onecclMemAlloc` gave. The program and each window on it hold a reference.
pub struct Allocation {
    /// The program writes it, so it is never borrowed again.
    _buffer: SharedBuffer<u8>,
    bytes: usize,
}

/// By address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Arc<Allocation>>> {
    static ALLOCATIONS: PerProcess<Mutex<BTreeMap<usize, Arc<Allocation>>>> = PerProcess::new();
    ALLOCATIONS.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Checks a buffer that is to be registered, and gives the allocation that it lies in.
pub fn check_buffer(buffer: *mut u8, bytes: usize) -> Result<Option<Arc<Allocation>>> {
    if buffer.is_null() && bytes > 0 {
        return Err(Failure::argument("buffer is NULL"));
    }
    if bytes > isize::MAX as usize || buffer.addr().checked_add(bytes).is_none() {
        return Err(Failure::argument(format_args!("bytes is {bytes}, which is more than memory can hold")));
    }
    let allocations = allocations();
    let Some((start, allocation)) = allocations.range(..=buffer.addr()).next_back() else { return Ok(None) };
    match (start + allocation.bytes).saturating_sub(buffer.addr()) {
        0 => Ok(None),
        left if bytes > left => Err(Failure::argument(format_args!(
            "bytes is {bytes}, but only {left} are left of buffer's allocation"
        ))),
        _ => Ok(Some(allocation.clone())),
    }
}

#[unsafe(no_mangle)]
extern "C" fn onecclMemAlloc(mut memory: Out<*mut u8>, bytes: usize) -> Status {
    guard("onecclMemAlloc", || {
        let address = memory.write("memory", null_mut())?;
        // Even an empty one has an address of its own.
        let mut buffer = SharedBuffer::<u8>::zeroed(bytes.max(1))?;
        *address = buffer.as_mut_ptr();
        allocations().insert(address.addr(), Arc::new(Allocation { _buffer: buffer, bytes }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclMemFree(memory: *mut u8) -> Status {
    guard("onecclMemFree", || {
        let allocation = allocations().remove(&memory.addr());
        if allocation.is_none() && !memory.is_null() {
            return Err(Failure::argument(format_args!(
                "memory ({memory:p}) was freed, or is not from this process's onecclMemAlloc"
            )));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommRegister(
    comm: Handle,
    buffer: *mut u8,
    bytes: usize,
    mut handle: Out<Opaque>,
) -> Status {
    guard("onecclCommRegister", || {
        let handle = handle.write("handle", Opaque::NULL)?;
        handle.0 = REGISTRATIONS.add(comm, || check_buffer(buffer, bytes).map(drop))? as usize;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommDeregister(comm: Handle, handle: Opaque) -> Status {
    guard("onecclCommDeregister", || REGISTRATIONS.remove_unless_null(comm, handle))
}

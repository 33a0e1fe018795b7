//! Allocating buffers, and registering them on one rank, which changes nothing.

use crate::codes::{Status, guard};
use ccl::gpu::{Device, Memory};
use ccl_boundary::{Failure, Handle, Out};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What `ncclMemAlloc` has given out, by address.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Arc<Memory>>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, Arc<Memory>>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The memory that `address` lies in, and how far.
pub fn allocation_of(address: *const u8) -> Option<(Arc<Memory>, usize)> {
    let allocations = allocations();
    let (start, memory) = allocations.range(..=address.addr()).next_back()?;
    Some(address.addr() - start)
        .filter(|&offset| offset < memory.bytes())
        .map(|offset| (memory.clone(), offset))
}

#[unsafe(no_mangle)]
extern "C" fn ncclMemAlloc(mut memory: Out<*mut u8>, bytes: usize) -> Status {
    guard("ncclMemAlloc", || {
        let address = memory.write("memory", null_mut())?;
        let memory = Device::current()?.allocate_shareable(bytes)?;
        *address = memory.address();
        allocations().insert(address.addr(), Arc::new(memory));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclMemFree(memory: *mut u8) -> Status {
    guard("ncclMemFree", || {
        // Freeing waits for the GPU, so it comes after the lock is released.
        let allocation = allocations().remove(&memory.addr());
        if allocation.is_none() && !memory.is_null() {
            return Err(Failure::argument(format_args!(
                "memory ({memory:p}) was freed, or is not from ncclMemAlloc"
            )));
        }
        Ok(())
    })
}

/// The handle is the buffer's address, because callers take NULL for a failure.
#[unsafe(no_mangle)]
extern "C" fn ncclCommRegister(
    comm: Handle,
    buffer: *mut c_void,
    _bytes: usize,
    mut handle: Out<*mut c_void>,
) -> Status {
    guard("ncclCommRegister", || comm.share().and_then(|_| handle.write("handle", buffer).map(drop)))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDeregister(comm: Handle, _handle: *mut c_void) -> Status {
    guard("ncclCommDeregister", || comm.share().map(drop))
}

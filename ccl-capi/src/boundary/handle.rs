//! The table of live communicators.
//!
//! A handle is a slot's index under a serial number that is never used again. It is compared with the table and
//! never dereferenced, so a NULL, made-up or destroyed handle is an error, even once its slot is reused.

use super::{Failure, Result};
use ccl::{Communicator, Error};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

const SLOTS: usize = 1 << 16;

/// Set in every handle, so that neither a small integer nor a 64-bit user address is one.
const MARK: usize = 1 << (usize::BITS - 1);

/// All zeros at first, so that only the pages in use take memory. It has no lock that a fork could leave held.
static TABLE: [Slot; SLOTS] = [const { Slot::free() }; SLOTS];
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0);

struct Slot {
    /// The handle that names `communicator`, or 0. Set after it, and cleared before it.
    handle: AtomicUsize,
    /// From `Arc::into_raw`, or null while the slot is free.
    communicator: AtomicPtr<Communicator>,
}

impl Slot {
    const fn free() -> Self {
        Self { handle: AtomicUsize::new(0), communicator: AtomicPtr::new(ptr::null_mut()) }
    }
}

/// A communicator as C sees it: an opaque pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Handle(*const ());

impl Handle {
    pub const NULL: Self = Self(ptr::null());

    pub fn new(communicator: Communicator) -> Result<Self> {
        let communicator = Arc::new(communicator);
        let address = Arc::as_ptr(&communicator).cast_mut();
        // Acquire: pairs with the release that frees a slot in `destroy`.
        let claim = |slot: &Slot| {
            slot.communicator.compare_exchange(ptr::null_mut(), address, Acquire, Relaxed).is_ok()
        };
        let full = || Error::system("keep another communicator", format_args!("{SLOTS} are in use"));
        let index = TABLE.iter().position(claim).ok_or_else(full)?;
        let _owned_by_the_slot = Arc::into_raw(communicator);

        let handle = MARK | NEXT_SERIAL.fetch_add(SLOTS, Relaxed) | index;
        // Release: pairs with the acquires in `get` and `destroy`.
        TABLE[index].handle.store(handle, Release);
        Ok(Self(ptr::without_provenance(handle)))
    }

    /// The table's reference, borrowed without counting it.
    ///
    /// # Safety
    /// The handle must not be destroyed during this call, or while the result is in use. Clones may outlive it.
    #[inline]
    pub unsafe fn get(self) -> Result<ManuallyDrop<Arc<Communicator>>> {
        let slot = self.slot();
        if self == Self::NULL || slot.handle.load(Acquire) != self.0.addr() {
            return Err(self.invalid());
        }
        // SAFETY: The slot owns a reference until the handle is destroyed, and this copy is never dropped.
        Ok(ManuallyDrop::new(unsafe { Arc::from_raw(slot.communicator.load(Relaxed)) }))
    }

    /// Ends the handle at once, and the communicator as soon as no open group holds it.
    pub fn destroy(self) -> Result {
        let slot = self.slot();
        if self == Self::NULL || slot.handle.compare_exchange(self.0.addr(), 0, Acquire, Relaxed).is_err() {
            return Err(self.invalid());
        }
        // SAFETY: Only the one call that cleared the handle gets here, and takes over the slot's reference.
        drop(unsafe { Arc::from_raw(slot.communicator.swap(ptr::null_mut(), Release)) });
        Ok(())
    }

    #[inline]
    fn slot(self) -> &'static Slot {
        &TABLE[self.0.addr() % SLOTS]
    }

    #[cold]
    fn invalid(self) -> Failure {
        match self {
            Self::NULL => Failure::argument("comm is NULL"),
            _ => {
                Failure::argument(format_args!("comm ({:p}) was destroyed, or is not a communicator", self.0))
            }
        }
    }
}

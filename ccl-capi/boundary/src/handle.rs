//! The table of live communicators.
//!
//! A handle is a slot's index under a serial number that is never used again. It is compared with the table and
//! never dereferenced, so a NULL, made-up or destroyed handle is an error, even once its slot is reused.

use super::{Failure, Result};
use ccl::{Communicator, Error};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{ptr, thread};

const SLOTS: usize = 1 << 16;

/// Set in every handle, so that neither a small integer nor a 64-bit user address is one.
const MARK: usize = 1 << (usize::BITS - 1);

/// All zeros at first, so that only the pages in use take memory.
static TABLE: [Slot; SLOTS] = [const { Slot::free() }; SLOTS];
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0);

struct Slot {
    /// The handle that names `communicator`, or 0. Set after it, and cleared before it.
    handle: AtomicUsize,
    /// From `Arc::into_raw`, null while the slot is free, or dangling while it is reserved.
    communicator: AtomicPtr<Communicator>,
    /// The threads that are taking a reference of their own, which lasts a few instructions.
    sharers: AtomicUsize,
}

impl Slot {
    const fn free() -> Self {
        Self {
            handle: AtomicUsize::new(0),
            communicator: AtomicPtr::new(ptr::null_mut()),
            sharers: AtomicUsize::new(0),
        }
    }

    /// # Safety
    /// The slot must own a reference while the result is in use.
    #[inline]
    unsafe fn borrow(&self) -> ManuallyDrop<Arc<Communicator>> {
        // SAFETY: The caller vouches for the reference, and this copy of it is never dropped.
        ManuallyDrop::new(unsafe { Arc::from_raw(self.communicator.load(Relaxed)) })
    }
}

/// A communicator as C sees it: an opaque pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Handle(*const ());

/// A slot, and the handle that will name it. Dropping it frees the slot.
pub(crate) struct Reservation(usize);

impl Reservation {
    pub fn new() -> Result<Self> {
        // Acquire: pairs with the releases that free a slot.
        let claim = |slot: &Slot| {
            slot.communicator.compare_exchange(ptr::null_mut(), ptr::dangling_mut(), Acquire, Relaxed).is_ok()
        };
        let full = || Error::system("keep another communicator", format_args!("{SLOTS} are in use"));
        let index = TABLE.iter().position(claim).ok_or_else(full)?;
        Ok(Self(MARK | NEXT_SERIAL.fetch_add(SLOTS, Relaxed) | index))
    }

    pub fn handle(&self) -> Handle {
        Handle(ptr::without_provenance(self.0))
    }

    pub fn fill(self, communicator: Communicator) -> Handle {
        let handle = ManuallyDrop::new(self).handle();
        handle.slot().communicator.store(Arc::into_raw(Arc::new(communicator)).cast_mut(), Relaxed);
        // Release: pairs with the loads in `get`, `share` and `destroy`.
        handle.slot().handle.store(handle.0.addr(), Release);
        handle
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.handle().slot().communicator.store(ptr::null_mut(), Release);
    }
}

impl Handle {
    /// Names no communicator.
    pub const NULL: Self = Self(ptr::null());

    /// Puts a communicator in the table.
    pub fn new(communicator: Communicator) -> Result<Self> {
        Ok(Reservation::new()?.fill(communicator))
    }

    /// A reference of the caller's own. Unlike with [`get`](Self::get), another thread may destroy the handle
    /// at any time.
    pub fn share(self) -> Result<Arc<Communicator>> {
        let slot = self.slot();
        // SeqCst, here and in `destroy`: either this sees the handle cleared, or that sees this count.
        slot.sharers.fetch_add(1, SeqCst);
        let is_live = self != Self::NULL && slot.handle.load(SeqCst) == self.0.addr();
        // SAFETY: `destroy` leaves the slot's reference alone while there are sharers.
        let shared = is_live.then(|| Arc::clone(&*unsafe { slot.borrow() }));
        slot.sharers.fetch_sub(1, Release);
        shared.ok_or_else(|| self.invalid())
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
        // SAFETY: The slot owns a reference until the handle is destroyed.
        Ok(unsafe { slot.borrow() })
    }

    /// Ends the handle at once, and the communicator as soon as no call or open group holds it.
    pub fn destroy(self) -> Result {
        let slot = self.slot();
        if self == Self::NULL || slot.handle.compare_exchange(self.0.addr(), 0, SeqCst, Relaxed).is_err() {
            return Err(self.invalid());
        }
        while slot.sharers.load(SeqCst) != 0 {
            thread::yield_now();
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

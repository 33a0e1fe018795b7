//! Owners of what libfabric allocates.

use super::library;
use libfabric_sys::*;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

/// What a call gives: nothing, or the negated error number.
pub type Outcome<T = ()> = Result<T, c_int>;

pub fn outcome(code: c_int) -> Outcome {
    if code < 0 { Err(code) } else { Ok(()) }
}

/// An open object, of a type that starts with a `fid`. It must be dropped before those that it was opened from.
pub struct Object<T>(*mut T);

impl<T> Object<T> {
    /// # Safety
    /// If `open` succeeds, it must have stored a new object in its argument.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Outcome<Self> {
        let mut object = null_mut();
        outcome(open(&mut object)).map(|()| Self(object))
    }

    pub fn raw(&self) -> *mut T {
        self.0
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub fn bind<U>(&self, other: &Object<U>, flags: u64) -> Outcome {
        // SAFETY: both are open.
        outcome(unsafe { fi_bind(self.fid(), other.fid(), flags) })
    }

    pub fn enable(&self) -> Outcome {
        // SAFETY: it is open, and the command takes no argument.
        outcome(unsafe { fi_control(self.fid(), FI_ENABLE, null_mut()) })
    }

    /// Closes it now, unless the provider refuses because another object holds it.
    ///
    /// # Safety
    /// Afterwards it may only be dropped.
    pub unsafe fn close(&mut self) {
        // SAFETY: it is open while it is not null.
        if !self.0.is_null() && unsafe { fi_close(self.fid()) } != -libc::EBUSY {
            self.0 = null_mut();
        }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: this is its end.
        unsafe { self.close() }
    }
}

/// One `fi_info`, with all five sets of attributes.
pub struct Info(NonNull<fi_info>);

// SAFETY: it is plain memory, which is only read while it is shared.
unsafe impl Send for Info {}
// SAFETY: as above.
unsafe impl Sync for Info {}

impl Info {
    /// A copy of one entry, or of null for blank hints.
    ///
    /// # Safety
    /// It must be null or come from the library.
    pub unsafe fn copy(info: *const fi_info) -> ccl_core::Result<Self> {
        // SAFETY: the caller's promise.
        let copy = NonNull::new(unsafe { (library::load()?.dupinfo)(info) });
        copy.map(Self).ok_or_else(|| super::unusable("out of memory"))
    }

    pub fn raw(&self) -> *mut fi_info {
        self.0.as_ptr()
    }

    pub fn view(&self) -> View<'_> {
        // SAFETY: it owns all that it points to.
        unsafe {
            let info = self.0.as_ref();
            View {
                info,
                send: &*info.tx_attr,
                receive: &*info.rx_attr,
                endpoint: &*info.ep_attr,
                domain: &*info.domain_attr,
                fabric: &*info.fabric_attr,
            }
        }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the library allocated it.
        _ = library::load().map(|library| unsafe { (library.freeinfo)(self.raw()) });
    }
}

/// The parts of an [`Info`].
pub struct View<'a> {
    pub info: &'a fi_info,
    pub send: &'a fi_tx_attr,
    pub receive: &'a fi_rx_attr,
    pub endpoint: &'a fi_ep_attr,
    pub domain: &'a fi_domain_attr,
    pub fabric: &'a fi_fabric_attr,
}

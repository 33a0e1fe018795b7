//! Holding a lock without being interrupted.
//!
//! Many programs call `exit` from a signal handler. That closes the trace, which takes the same lock.

use nix::sys::signal::{SigSet, SigmaskHow};
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The fields are dropped in this order.
pub struct Held<'a, T> {
    guard: MutexGuard<'a, T>,
    _mask: FormerMask,
}

struct FormerMask(nix::Result<SigSet>);

impl<'a, T> Held<'a, T> {
    /// The thread's signals wait until the result is dropped.
    pub fn lock(mutex: &'a Mutex<T>) -> Self {
        let _mask = FormerMask(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK));
        Self { guard: mutex.lock().unwrap_or_else(PoisonError::into_inner), _mask }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Held<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

impl Drop for FormerMask {
    fn drop(&mut self) {
        self.0.iter().for_each(|mask| _ = mask.thread_set_mask());
    }
}

//! The lock on a family's state.

use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::yield_now;

/// Held only while calls make progress or a recipe waits briefly, and never during a long wait. So a second thread
/// yields for it, which spares every call the atomic exchange of a sleeping lock.
pub struct Lock<T> {
    value: SpinMutex<T, spin::relax::Yield>,
    contenders: AtomicUsize,
}

pub type Guard<'a, T> = SpinMutexGuard<'a, T, spin::relax::Yield>;

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { value: SpinMutex::new(value), contenders: AtomicUsize::new(0) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.value.try_lock().unwrap_or_else(|| self.contend())
    }

    /// For a thread that locks again and again, and would otherwise keep the others out.
    #[inline]
    pub fn lock_after_others(&self) -> Guard<'_, T> {
        while self.is_wanted() {
            yield_now();
        }
        self.lock()
    }

    /// Whether another thread waits for it.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    #[cold]
    fn contend(&self) -> Guard<'_, T> {
        self.contenders.fetch_add(1, Relaxed);
        let guard = self.value.lock();
        self.contenders.fetch_sub(1, Relaxed);
        guard
    }
}

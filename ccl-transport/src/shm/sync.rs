//! The primitives of the ring and the doorbell: the real ones, or under `--cfg ccl_loom` the model checker's.

#[cfg(ccl_loom)]
pub use model::*;
#[cfg(not(ccl_loom))]
pub use real::*;

#[cfg(not(ccl_loom))]
mod real {
    use rustix::thread::futex;
    pub use std::sync::atomic::{AtomicU32, fence};
    use std::time::Duration;

    #[repr(transparent)]
    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        #[inline]
        pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        #[inline]
        pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }

    /// A word that threads of any process can sleep on.
    #[repr(transparent)]
    pub struct Futex(pub AtomicU32);

    impl Futex {
        /// Sleeps if the word still holds `value`. It may return early, so callers look again.
        pub fn wait(&self, value: u32, timeout: Duration) {
            _ = futex::wait(&self.0, futex::Flags::empty(), value, timeout.try_into().ok().as_ref());
        }

        pub fn wake_all(&self) {
            _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX as u32);
        }
    }
}

#[cfg(ccl_loom)]
mod model {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, fence};
    use loom::sync::{Condvar, Mutex};

    /// Never times out, so that a lost wake-up shows as a deadlock.
    #[derive(Default)]
    pub struct Futex(pub AtomicU32, Mutex<()>, Condvar);

    impl Futex {
        pub fn wait(&self, value: u32, _timeout: std::time::Duration) {
            let queue = self.1.lock().unwrap();
            if self.0.load(std::sync::atomic::Ordering::Relaxed) == value {
                drop(self.2.wait(queue));
            }
        }

        pub fn wake_all(&self) {
            let _queue = self.1.lock().unwrap();
            self.2.notify_all();
        }
    }
}

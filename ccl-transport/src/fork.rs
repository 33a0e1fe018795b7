//! Keeping a forked child away from what is its parent's.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

/// How many forks lie between this process and the one that first loaded the library.
static DEPTH: AtomicU32 = AtomicU32::new(0);

/// A bit for each descriptor that a child must close, up to Linux's usual limit. Unused pages cost nothing.
static PRIVATE: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
static PRIVATE_WORDS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn in_child() {
    DEPTH.fetch_add(1, Relaxed);
    for (index, word) in PRIVATE[..PRIVATE_WORDS.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| bits >> bit & 1 != 0) {
            // SAFETY: a `Private` owns the descriptor, and leaves it alone in a child.
            unsafe { libc::close(index as i32 * 64 + bit) };
        }
    }
}

/// Remembers the process that made it. Asking costs one load, where `getpid` is a system call.
#[derive(Clone, Copy)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        static WATCH: Once = Once::new();
        // SAFETY: the handler only changes atomics and closes descriptors, which a freshly forked child may.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(DEPTH.load(Relaxed))
    }

    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == DEPTH.load(Relaxed)
    }
}

/// A value that a forked child never drops, because the threads or the library state behind it are missing there.
pub struct Uninherited<T>(ManuallyDrop<T>, Origin);

impl<T> Uninherited<T> {
    /// The value, as this process's.
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value), Origin::here())
    }
}

impl<T> Deref for Uninherited<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Uninherited<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for Uninherited<T> {
    fn drop(&mut self) {
        if self.1.is_here() {
            // SAFETY: nothing uses the value after this.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

/// A socket that is closed in forked children. Held open there, it would hide this process's death.
pub struct Private<T: AsRawFd>(Uninherited<T>);

impl<T: AsRawFd> Private<T> {
    pub fn new(socket: T) -> Self {
        let private = Self(Uninherited::new(socket));
        let (index, bit) = private.mark();
        if let Some(word) = PRIVATE.get(index) {
            PRIVATE_WORDS.fetch_max(index + 1, Relaxed);
            word.fetch_or(bit, Relaxed);
        }
        private
    }

    /// The same socket as another type.
    pub fn map<U: AsRawFd>(self, convert: impl FnOnce(T) -> io::Result<U>) -> io::Result<Private<U>> {
        let mut this = ManuallyDrop::new(self);
        this.unmark();
        // SAFETY: `this` is neither used nor dropped again.
        convert(unsafe { ManuallyDrop::take(&mut this.0.0) }).map(Private::new)
    }

    fn unmark(&self) {
        let (index, bit) = self.mark();
        if let Some(word) = PRIVATE.get(index).filter(|_| self.0.1.is_here()) {
            word.fetch_and(!bit, Relaxed);
        }
    }

    fn mark(&self) -> (usize, u64) {
        let number = self.as_raw_fd() as usize;
        (number / 64, 1 << (number % 64))
    }
}

impl<T: AsRawFd> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd> DerefMut for Private<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: AsRawFd> Drop for Private<T> {
    fn drop(&mut self) {
        self.unmark();
    }
}

/// A static of which a forked child gets a fresh one, whatever locks were held at the fork.
#[derive(Default)]
pub struct PerProcess<T>(AtomicPtr<Generation<T>>);

struct Generation<T> {
    origin: Origin,
    value: T,
    /// Keeps the parent's reachable, so that a leak checker does not report it.
    _parent: *mut Self,
}

impl<T: Default + Sync> PerProcess<T> {
    /// The value is made at its first use.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// This process's value.
    pub fn get(&self) -> &T {
        loop {
            let current = self.0.load(Acquire);
            // SAFETY: only leaked boxes are stored.
            if let Some(generation) = unsafe { current.as_ref() }.filter(|it| it.origin.is_here()) {
                return &generation.value;
            }
            let fresh = Generation { origin: Origin::here(), value: T::default(), _parent: current };
            let fresh = Box::into_raw(Box::new(fresh));
            if self.0.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: it was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

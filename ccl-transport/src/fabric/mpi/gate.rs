//! Keeping our calls within what MPI allows: its thread level, its lifetime, and its process.

use super::table::Threads;
use crate::fork::Origin;
use ccl_core::{Error, ErrorKind, Result};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

/// Every call into MPI is made with a [`Pass`] from here.
pub struct Gate {
    /// Calls share it only at `MPI_THREAD_MULTIPLE`. Closing takes it alone, and so waits for them.
    inside: RwLock<()>,
    is_shared: bool,
    /// Set with `inside` held alone.
    is_closed: AtomicBool,
    only_thread: Option<libc::pthread_t>,
    origin: Origin,
}

/// The right to call MPI.
#[expect(dead_code, reason = "the guards are only held")]
pub enum Pass<'a> {
    Shared(RwLockReadGuard<'a, ()>),
    Alone(RwLockWriteGuard<'a, ()>),
}

impl Gate {
    /// Fails if this thread may not call MPI.
    pub fn new(threads: Threads) -> Result<Self> {
        let (is_shared, only_thread) = match threads {
            Threads::All => (true, None),
            Threads::OneAtATime => (false, None),
            Threads::OnlyThis => (false, Some(this_thread())),
            Threads::OnlyAnother => return Err(wrong_thread()),
        };
        let (inside, is_closed) = Default::default();
        Ok(Self { inside, is_shared, is_closed, only_thread, origin: Origin::here() })
    }

    /// Whether any thread may call MPI, but only while no other does.
    pub fn takes_turns(&self) -> bool {
        !self.is_shared && self.only_thread.is_none()
    }

    pub fn is_bound_to_a_thread(&self) -> bool {
        self.only_thread.is_some()
    }

    /// Waits for this thread's turn.
    pub fn enter(&self) -> Result<Pass<'_>> {
        self.check_caller()?;
        let pass = match self.is_shared {
            true => Pass::Shared(self.inside.read().unwrap_or_else(PoisonError::into_inner)),
            false => Pass::Alone(self.inside.write().unwrap_or_else(PoisonError::into_inner)),
        };
        if self.is_closed() { Err(finalized()) } else { Ok(pass) }
    }

    /// Gives no pass while it is another thread's turn.
    #[inline]
    pub fn try_enter(&self) -> Result<Option<Pass<'_>>> {
        self.check_caller()?;
        let pass = match self.is_shared {
            true => self.inside.try_read().ok().map(Pass::Shared),
            false => self.inside.try_write().ok().map(Pass::Alone),
        };
        if self.is_closed() { Err(finalized()) } else { Ok(pass) }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        // Pairs with the store in `close`.
        self.is_closed.load(Ordering::Acquire)
    }

    /// Waits until no call is inside, runs `last`, and admits no more. Returns whether it did.
    pub fn close(&self, patience: Duration, last: impl FnOnce()) -> bool {
        let start = Instant::now();
        while self.check_caller().is_ok() && !self.is_closed() && start.elapsed() < patience {
            if let Ok(_alone) = self.inside.try_write() {
                last();
                // Pairs with the load in `is_closed`.
                self.is_closed.store(true, Ordering::Release);
                return true;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        false
    }

    #[inline]
    fn check_caller(&self) -> Result<()> {
        if !self.origin.is_here() {
            return Err(Error::new(ErrorKind::InvalidUsage, "a forked child cannot use its parent's MPI"));
        }
        if self.only_thread.is_some_and(|only| only != this_thread()) { Err(wrong_thread()) } else { Ok(()) }
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

fn wrong_thread() -> Error {
    Error::new(
        ErrorKind::InvalidUsage,
        "only the thread that initialised MPI may use it, because the program asked for less than \
         MPI_THREAD_SERIALIZED",
    )
}

pub fn finalized() -> Error {
    Error::new(ErrorKind::InvalidUsage, "MPI cannot be used after MPI_Finalize")
}

//! Telling since when a program has been waiting for its asynchronous calls. Until then they cost it no time.
//!
//! A thread that starts no calls may wait for them on the program's behalf, as the one that completes PyTorch's futures
//! does. So such a thread counts only until one that starts calls has been seen to wait.

use ccl_profiling::record::now;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

thread_local!(static IS_STARTER: Cell<bool> = const { Cell::new(false) });

/// That of one communicator. A race between threads can only misplace the start of one wait.
#[derive(Default)]
pub struct Attention {
    /// 0 while nobody waits.
    since: AtomicU64,
    visitors: AtomicUsize,
    is_tested: AtomicBool,
    has_starter_waited: AtomicBool,
}

/// One start, wait or test.
#[must_use]
pub struct Visit<'a>(&'a Attention);

impl Attention {
    /// Takes in that this thread starts calls at `time`, which may itself take long.
    pub fn start(&self, time: u64) -> Visit<'_> {
        IS_STARTER.set(true);
        self.lapse();
        self.enter(|| time)
    }

    /// One test is a glance, but a program that goes on testing is waiting.
    pub fn visit(&self, is_test: bool) -> Option<Visit<'_>> {
        let is_starter = IS_STARTER.get();
        if !is_starter && self.has_starter_waited.load(Relaxed)
            || is_test && !self.is_tested.swap(true, Relaxed)
        {
            return None;
        }
        if is_starter && !is_test {
            self.has_starter_waited.store(true, Relaxed);
        }
        Some(self.enter(now))
    }

    fn enter(&self, time: impl FnOnce() -> u64) -> Visit<'_> {
        self.visitors.fetch_add(1, Relaxed);
        if self.since().is_none() {
            self.since.store(time(), Relaxed);
        }
        Visit(self)
    }

    #[inline(always)]
    pub fn since(&self) -> Option<u64> {
        Some(self.since.load(Relaxed)).filter(|&time| time != 0)
    }

    fn lapse(&self) {
        if self.visitors.load(Relaxed) == 0 {
            self.since.store(0, Relaxed);
            self.is_tested.store(false, Relaxed);
        }
    }
}

impl Visit<'_> {
    /// Whoever leaves before the calls have finished is taken to come back at once.
    pub fn end(self, has_finished: bool) {
        self.0.visitors.fetch_sub(1, Relaxed);
        if has_finished {
            self.0.lapse();
        }
    }
}

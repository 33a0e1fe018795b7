//! How long to spin and to yield before sleeping.

use std::time::{Duration, Instant};

/// Several times what a sleep and a wake-up cost, so that a peer that is merely busy copying is never slept on.
const SPIN: Duration = Duration::from_micros(50);
const YIELD: Duration = Duration::from_millis(1);
/// On a crowded core one yield can outlast [`YIELD`] while peers work, and that is no reason to sleep.
const LEAST_YIELDS: u32 = 32;
/// But only a rank that is about to sleep looks for dead peers, and busy cores can make each yield a time slice.
const LONGEST_YIELDING: Duration = Duration::from_millis(20);
/// Reading the clock takes as long as many polls.
const POLLS_BETWEEN_CLOCKS: u32 = 64;

/// Paces the polls of one wait.
pub struct Backoff {
    crowded: bool,
    polls: u32,
    yields: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// A `crowded` rank never spins: the peer that it waits for may need its core.
    #[inline]
    pub fn new(crowded: bool) -> Self {
        Self { crowded, polls: 0, yields: 0, since: None }
    }

    /// Whether every peer has had its chance to run, so that something may be in the way.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.yields >= LEAST_YIELDS / 4
    }

    /// How long the wait has lasted, roughly.
    pub fn waited(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Lets a little time pass. Returns false, at once, when it is time to sleep instead.
    #[inline]
    pub fn pause(&mut self) -> bool {
        if !self.crowded && self.yields == 0 {
            self.polls += 1;
            if !self.polls.is_multiple_of(POLLS_BETWEEN_CLOCKS) || self.waited() < SPIN {
                std::hint::spin_loop();
                return true;
            }
        }
        let patience = if self.yields >= LEAST_YIELDS { YIELD } else { LONGEST_YIELDING };
        if self.is_stalled() && self.waited() >= patience {
            return false;
        }
        self.yields += 1;
        std::thread::yield_now();
        true
    }
}

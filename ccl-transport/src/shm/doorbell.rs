//! Waking a rank that sleeps, at the cost of one cached load when it doesn't.
//!
//! The sleeper arms its bell and then looks for work. The waker leaves work and then looks at the bell. A
//! full fence on each side means that at least one sees what the other did.

use super::sync::{Futex, fence};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// Set while a thread may be asleep. Adding one clears it, and gives a value that no sleeper waits on.
const ARMED: u32 = 1;

/// One rank's bell. Any number of its threads may sleep on it. All zeroes is a valid bell.
#[repr(C, align(128))]
#[cfg_attr(ccl_loom, derive(Default))]
pub struct Doorbell(Futex);

impl Doorbell {
    /// Announces a sleep. The caller must look for work once more before it passes the ticket to `sleep`.
    pub fn arm(&self) -> u32 {
        let ticket = self.0.0.fetch_or(ARMED, Relaxed) | ARMED;
        fence(SeqCst); // Pairs with the fence in `ring_all`.
        ticket
    }

    /// Sleeps for at most `timeout`, unless the bell has rung since `arm` gave `ticket`.
    pub fn sleep(&self, ticket: u32, timeout: Duration) {
        self.0.wait(ticket, timeout);
    }

    /// Wakes the sleepers on these bells. They will see everything that this thread wrote before.
    #[inline]
    pub(crate) fn ring_all<'a>(bells: impl Iterator<Item = &'a Self>) {
        fence(SeqCst); // Pairs with the fence in `arm`.
        for bell in bells {
            let state = bell.0.0.load(Relaxed);
            if state & ARMED != 0 {
                bell.wake(state);
            }
        }
    }

    /// Wakes those who sleep on it.
    pub fn ring(&self) {
        Self::ring_all([self].into_iter());
    }

    /// Whether a thread seems to be asleep. Without a fence the answer may be out of date.
    #[inline]
    pub fn seems_armed(&self) -> bool {
        self.0.0.load(Relaxed) & ARMED != 0
    }

    #[cold]
    fn wake(&self, state: u32) {
        // Whoever loses this race leaves the waking to the winner.
        if self.0.0.compare_exchange(state, state.wrapping_add(1), Relaxed, Relaxed).is_ok() {
            self.0.wake_all();
        }
    }
}

#[cfg(all(test, ccl_loom))]
mod model_check {
    use super::super::sync::AtomicU32;
    use super::*;
    use loom::sync::Arc;

    fn model(wakers: u32, sleepers: usize) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(move || {
            let shared = Arc::new((Doorbell::default(), AtomicU32::new(0)));
            let sleep = move |(bell, work): &(Doorbell, AtomicU32)| loop {
                let ticket = bell.arm();
                if work.load(Relaxed) == wakers {
                    break;
                }
                bell.sleep(ticket, Duration::MAX);
            };
            let wake = |(bell, work): &(Doorbell, AtomicU32)| {
                work.fetch_add(1, Relaxed);
                bell.ring();
            };
            let threads: Vec<_> = (1..sleepers + wakers as usize)
                .map(|thread| {
                    let shared = shared.clone();
                    loom::thread::spawn(
                        move || if thread < sleepers { sleep(&shared) } else { wake(&shared) },
                    )
                })
                .collect();
            sleep(&shared);
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }

    #[test]
    fn no_wake_up_is_lost_between_two_wakers() {
        model(2, 1);
    }

    #[test]
    fn no_wake_up_is_lost_between_two_sleepers() {
        model(1, 2);
    }
}

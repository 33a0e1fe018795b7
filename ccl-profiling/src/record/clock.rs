//! The time that records hold: nanoseconds of `CLOCK_MONOTONIC`.
//!
//! Asking the kernel twice would be half of what tracing adds to a call. So where the kernel itself keeps time by the
//! CPU's counter, a thread asks only about every 100 µs, and in between counts on at the rate since it asked before.

use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::sync::LazyLock;

/// For how many ticks an answer serves. The rate is taken over at least as many, so it triples an answer's error at most.
const REACH: u64 = 1 << 18;
/// An answer that took more ticks says too little of when it was true.
const SLOWEST_ANSWER: u64 = 200;

#[derive(Clone, Copy)]
struct Answer {
    ticks: u64,
    time: u64,
    /// Nanoseconds in 2³² ticks, or 0 if that is not known.
    rate: u64,
}

thread_local! {
    static ANSWER: Cell<Answer> = const { Cell::new(Answer { ticks: 0, time: 0, rate: 0 }) };
    static LATEST: Cell<u64> = const { Cell::new(0) };
}

/// It is within about 0.1 µs of the kernel's time, and never goes back on one thread.
#[inline(always)]
pub fn now() -> u64 {
    let answer = ANSWER.get();
    let time = match (answer.rate > 0).then(|| ticks().wrapping_sub(answer.ticks)) {
        Some(since @ ..REACH) => answer.time + ((since * answer.rate) >> 32),
        _ => ask(answer),
    };
    LATEST.set(time.max(LATEST.get()));
    LATEST.get()
}

#[inline(never)]
fn ask(earlier: Answer) -> u64 {
    static IS_BY_COUNTER: LazyLock<bool> = LazyLock::new(|| {
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        cfg!(target_arch = "x86_64") && source.is_ok_and(|name| name == b"tsc\n")
    });
    if !*IS_BY_COUNTER {
        return read(ClockId::Monotonic);
    }
    let (before, time, after) = (ticks(), read(ClockId::Monotonic), ticks());
    let ticks = before.midpoint(after);
    let since = ticks.wrapping_sub(earlier.ticks);
    if after.wrapping_sub(before) <= SLOWEST_ANSWER && since >= REACH {
        let rate = time.saturating_sub(earlier.time) as f64 / since as f64 * 2f64.powi(32);
        // No counter is slower than 1 GHz. Nor can the product in `now` overflow then.
        let is_known = earlier.time > 0 && rate <= 2f64.powi(32);
        ANSWER.set(Answer { ticks, time, rate: if is_known { rate as u64 } else { 0 } });
    }
    time
}

#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such CPU has the instruction, and the kernel's own clock runs it in this process too.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[inline(always)]
pub fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_to_the_kernels_time() {
        let (mut latest, kernel) = (0, || read(ClockId::Monotonic));
        for round in 0..1_000_000 {
            if round % 50_000 == 0 {
                std::thread::sleep(std::time::Duration::from_micros(round / 500));
            }
            let (before, time, after) = (kernel(), now(), kernel());
            assert!(time >= latest && (before - 500..after + 500).contains(&time), "{before} {time} {after}");
            latest = time;
        }
    }
}

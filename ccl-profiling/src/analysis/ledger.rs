//! What a rank did between any two moments.
//!
//! A rank's calls may overlap, and no moment must count twice. So each call *covers* only its time after the end of
//! the call before it, and an asynchronous one only while the rank waits for it. Time that no call covers is the rank's
//! own.

use super::share;
use crate::trace::{Time, Trace};
use crate::waits::Waits;
use std::ops::Range;

/// Nanoseconds of each kind.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    /// Outside calls, at work or asleep.
    pub own: f64,
    /// Outside calls, without a core.
    pub starved: f64,
    pub waiting: f64,
    pub moving: f64,
}

impl Spent {
    pub fn total(&self) -> f64 {
        self.own + self.starved + self.waiting + self.moving
    }

    /// Of each kind, how much more than `other` it is, or 0.
    pub fn beyond(&self, other: &Self) -> Self {
        let more = |ours: f64, theirs: f64| (ours - theirs).max(0.0);
        Self {
            own: more(self.own, other.own),
            starved: more(self.starved, other.starved),
            waiting: more(self.waiting, other.waiting),
            moving: more(self.moving, other.moving),
        }
    }

    pub fn own_share(&self) -> f64 {
        share(self.own, self.total())
    }
}

pub struct Ledger<'a> {
    pub trace: &'a Trace,
    pub waits: &'a Waits<'a>,
    /// For each call, the time that it and its rank's earlier calls cover, and how much of that is waiting.
    sums: Vec<[Time; 2]>,
}

impl<'a> Ledger<'a> {
    pub fn new(waits: &'a Waits<'a>) -> Self {
        let trace = waits.trace;
        let mut ledger = Self { trace, waits, sums: vec![[0; 2]; trace.calls.len()] };
        for (index, rank) in trace.ranks.iter().enumerate() {
            for call in rank.calls.clone() {
                ledger.sums[call] = ledger.sums_within(index, call, Time::MAX);
            }
        }
        ledger
    }

    /// The part of a call's wait that it covers, within the trace's window.
    pub fn covered_wait(&self, rank: usize, call: usize) -> Range<Time> {
        if self.trace.ranks[rank].side_calls.contains(&call) {
            return self.trace.calls[call].end..self.trace.calls[call].end;
        }
        let is_first = call == self.trace.ranks[rank].calls.start;
        let free = if is_first { Time::MIN } else { self.trace.calls[call - 1].end };
        let start = self.trace.calls[call].attended().max(free).max(self.trace.window.start);
        start..self.waits.ready(call as u32).max(start)
    }

    fn sums_before(&self, rank: usize, call: usize) -> [Time; 2] {
        if call == self.trace.ranks[rank].calls.start { [0; 2] } else { self.sums[call - 1] }
    }

    /// With as much of `call` as lies before `time`.
    fn sums_within(&self, rank: usize, call: usize, time: Time) -> [Time; 2] {
        let ([covered, waited], wait) = (self.sums_before(rank, call), self.covered_wait(rank, call));
        let until = |end: Time| (end.min(time) - wait.start).max(0);
        [covered + until(self.trace.calls[call].end), waited + until(wait.end)]
    }

    /// The first of a rank's calls that ends after `time`.
    fn first_after(&self, rank: usize, time: Time) -> usize {
        let calls = self.trace.ranks[rank].calls.clone();
        calls.start + self.trace.calls[calls].partition_point(|call| call.end <= time)
    }

    /// How a rank spent a time, and the calls in which it waited then.
    ///
    /// A call that is still running at the end does not count, since the rank was evidently free to do other things.
    pub fn spent(&self, rank: usize, Range { start, end }: Range<Time>) -> (Spent, Range<usize>) {
        let (mut first, last) = (self.first_after(rank, start), self.first_after(rank, end));
        let (mut covered, mut waited) = (0, 0);
        if first < last {
            let (before, after) = (self.sums_within(rank, first, start), self.sums_before(rank, last));
            (covered, waited) = (after[0] - before[0], after[1] - before[1]);
            first += usize::from(self.waits.ready(first as u32) <= start);
        }
        let outside = (end - start - covered).max(0) as f64;
        let starved = self.trace.ranks[rank].starved_outside.between(start, end).min(outside);
        let (waiting, moving) = (waited as f64, (covered - waited) as f64);
        (Spent { own: outside - starved, starved, waiting, moving }, first..last)
    }

    /// From a rank's joining to its last call.
    pub fn span(&self, rank: usize) -> Range<Time> {
        let rank = &self.trace.ranks[rank];
        let start = rank.joined.max(self.trace.window.start);
        start..self.trace.calls[rank.calls.clone()].last().map_or(start, |call| call.end.max(start))
    }

    pub fn total(&self, rank: usize) -> Spent {
        self.spent(rank, self.span(rank)).0
    }

    /// For how long a rank may have been without a core while it had data to move.
    pub fn starved_moving(&self, rank: usize) -> f64 {
        let (calls, starved) = (self.trace.ranks[rank].calls.clone(), &self.trace.ranks[rank].starved_within);
        let within = |call: usize| {
            let (wait, end) = (self.covered_wait(rank, call), self.trace.calls[call].end);
            starved.between(wait.start, end).min((end - wait.end).max(0) as f64)
        };
        let mut noticed = Vec::from_iter(starved.0.iter().map(|&(time, _)| self.first_after(rank, time - 1)));
        noticed.dedup();
        noticed.into_iter().filter(|call| calls.contains(call)).map(within).sum()
    }
}

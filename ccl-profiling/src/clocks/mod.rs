//! Putting all ranks' times on one clock.
//!
//! Processes under one kernel have one clock, whatever their time namespaces. Between kernels only causality is
//! trusted: an answer comes after its question, and a call ends after the ranks that it needs have started it. Each
//! such fact limits the offset between two clocks from one side, and [`Fit`] draws a line between the limits.
//!
//! Each clock is fitted to one other, its *parent*, so the work doesn't grow with the square of the hosts.

mod evidence;
mod fit;

use crate::format;
use crate::trace::{Time, Trace};
use evidence::Evidence;
use fit::Fit;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// Two readings of the wall clock against one monotonic clock agree at least this well.
const SAME_CLOCK: u64 = 20_000;
/// Damaged times must not add up to an overflow along a chain of parents.
const FURTHEST: Time = 1 << 58;

#[derive(Default)]
pub struct Clock {
    fit: Fit,
    /// What its aligned times are counted from.
    origin: Time,
    /// The most by which its calls' times are off against the first clock's.
    pub error: Time,
}

impl Clock {
    /// A time of this clock on the trace's.
    pub fn align(&self, time: Time) -> Time {
        self.since_origin(self.fit.align(time).0)
    }

    /// The same for a call's time, whose error counts.
    fn align_call(&mut self, time: Time) -> Time {
        let (aligned, error) = self.fit.align(time);
        self.error = self.error.max(error);
        self.since_origin(aligned)
    }

    fn since_origin(&self, aligned: Time) -> Time {
        (aligned - self.origin).clamp(-FURTHEST, FURTHEST)
    }

    /// The most by which its rate was taken to differ from the first clock's.
    pub fn assumed_drift(&self) -> f64 {
        self.fit.drift()
    }
}

/// For each process its clock, and the time on it at which the process made its file.
///
/// Clones of one virtual machine share a boot id. So processes must also agree on when that boot was.
pub fn identify<'a>(processes: impl Iterator<Item = &'a format::Process>) -> Vec<(usize, Time)> {
    let (mut known, mut count) = (HashMap::<_, Vec<(u64, u64, usize)>>::new(), 0);
    let identify = |process: &'a format::Process| {
        let opened = process.opened.wrapping_sub_signed(process.namespace_offset);
        let booted = process.opened_wall.wrapping_sub(opened);
        let clocks = known.entry(&process.boot_id).or_default();
        let is_same = |&&(first, their_boot, _): &&(u64, u64, usize)| {
            let is_near = |a: u64, b: u64, most| (a.wrapping_sub(b) as Time).unsigned_abs() <= most;
            is_near(booted, their_boot, SAME_CLOCK) && is_near(opened, first, FURTHEST as u64 / 4)
        };
        if let Some(&(first, _, clock)) = clocks.iter().find(is_same).filter(|_| !process.boot_id.is_empty())
        {
            return (clock, opened.wrapping_sub(first) as Time);
        }
        clocks.push((opened, booted, count));
        count += 1;
        (count - 1, 0)
    };
    processes.map(identify).collect()
}

/// Moves all the trace's times to its first process's clock, counted from when the first rank began to join.
pub fn align(trace: &mut Trace) {
    let count = trace.processes.iter().map(|process| process.clock + 1).max().unwrap_or(0);
    let clock_of = Vec::from_iter(trace.members.iter().map(|member| trace.process_of(member.rank).clock));
    let mut clocks = Vec::from_iter((0..count).map(|_| Clock::default()));
    let tree = choose_parents(trace, &clock_of, count);
    let mut evidence = Evidence::new(&tree, count);
    if count > 1 {
        evidence.gather(trace, &clock_of);
    }
    for (clock, parent) in tree {
        let mut limits = std::mem::take(&mut evidence.limits[clock]);
        // The limits become ones against the first clock, and as much looser as the parent is uncertain.
        for (side, outward) in [(&mut limits.lower, -1), (&mut limits.upper, 1)] {
            for (time, other) in side {
                let (aligned, error) = clocks[parent].fit.align(*other);
                *other = (aligned + outward * error).clamp(-FURTHEST, FURTHEST) - *time;
            }
        }
        clocks[clock].fit = Fit::new(limits);
    }
    let joinings =
        trace.members.iter().zip(&clock_of).map(|(member, &clock)| clocks[clock].align(member.joining));
    let origin = joinings.min().unwrap_or(0);
    clocks.iter_mut().for_each(|clock| clock.origin = origin);
    apply(trace, &mut clocks, &clock_of);
    trace.clocks = clocks;
}

fn apply(trace: &mut Trace, clocks: &mut [Clock], clock_of: &[usize]) {
    for rank in &mut trace.ranks {
        let clock = &mut clocks[trace.processes[rank.process].clock];
        for calls in [rank.calls.clone(), rank.side_calls.clone()] {
            let mut last_end = Time::MIN;
            for call in &mut trace.calls[calls] {
                // Rounding must change no order.
                last_end = clock.align_call(call.end).max(last_end);
                (call.start, call.end) = (clock.align_call(call.start).min(last_end), last_end);
            }
        }
        for range in &mut rank.ranges {
            range.start = clock.align(range.start);
            range.end = range.end.map(|end| clock.align(end).max(range.start));
        }
        let tallies = rank.starved_outside.0.iter_mut().chain(&mut rank.starved_within.0);
        tallies.for_each(|(time, _)| *time = clock.align(*time));
    }
    for (member, &clock) in trace.members.iter_mut().zip(clock_of) {
        (member.joining, member.joined) =
            (clocks[clock].align(member.joining), clocks[clock].align(member.joined));
    }
    for process in &mut trace.processes {
        process.lost_until = process.lost_until.map(|time| clocks[process.clock].align(time));
    }
}

/// Each clock but the first with its parent, parents first. The path to the first has the least sum of round trips.
fn choose_parents(trace: &Trace, clock_of: &[usize], count: usize) -> Vec<(usize, usize)> {
    /// Sharing a communicator always gives limits, but worse ones than any reading does.
    const UNREAD: Time = 1 << 40;
    let mut edges = vec![HashMap::<usize, Time>::new(); count];
    let mut connect = |a: usize, b: usize, length: Time| {
        for (from, to) in [(clock_of[a], clock_of[b]), (clock_of[b], clock_of[a])] {
            edges[from].entry(to).and_modify(|known| *known = length.min(*known)).or_insert(length);
        }
    };
    for communicator in &trace.communicators {
        communicator.members.iter().for_each(|&member| connect(communicator.members[0], member, UNREAD));
    }
    trace.readings.iter().for_each(|it| connect(it.asker, it.peer, it.answered - it.asked));
    let (mut tree, mut is_placed) = (Vec::new(), vec![false; count]);
    let mut nearest = BinaryHeap::from([Reverse((0, 0, 0))]);
    while let Some(Reverse((distance, clock, parent))) = nearest.pop() {
        if !std::mem::replace(&mut is_placed[clock], true) {
            tree.extend((clock != 0).then_some((clock, parent)));
            let further =
                |(&next, &length): (&usize, &Time)| Reverse((length.saturating_add(distance), next, clock));
            nearest.extend(edges[clock].iter().map(further));
        }
    }
    tree
}

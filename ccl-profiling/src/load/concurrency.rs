//! Telling which of a rank's calls hold it up, where several are under way at once.

use crate::trace::{Call, Member, Time};
use std::collections::HashMap;

/// So many calls, made while another thread was blocked, show that a thread goes on without that one.
const LEAST_CONCURRENT: usize = 3;

/// Which threads block in the calls of one file's members. A rank's *main* thread is the one that first joined.
pub struct Callers {
    first_member: usize,
    /// For each member its rank's main thread, and how many more of its calls other threads made than that.
    tallies: Vec<(u32, i64)>,
}

impl Callers {
    /// A file's members are consecutive among `all`.
    pub fn new(all: &[Member], own: impl ExactSizeIterator<Item = usize>) -> Self {
        let (count, first_member, mut mains) = (own.len(), own.min().unwrap_or(0), HashMap::new());
        let tally = |member: &Member| (*mains.entry(member.rank).or_insert(member.about.thread), 0);
        Self { first_member, tallies: all[first_member..][..count].iter().map(tally).collect() }
    }

    pub fn note(&mut self, member: usize, thread: u32) {
        let (main, excess) = &mut self.tallies[member - self.first_member];
        *excess += if thread == *main { -1 } else { 1 };
    }

    /// Moves to the end the calls in which other threads block while the main one goes on, as one does that listens for
    /// a heartbeat. `calls` are one rank's, in the order of their ends. Returns how many are left before those.
    pub fn set_side_calls_apart(&self, calls: &mut [Call], member_of: impl Fn(&Call) -> usize) -> usize {
        let is_side = |call: &Call| self.tallies[member_of(call) - self.first_member].1 > 0;
        let (mut blocked_from, mut concurrent, mut main) = (Time::MAX, 0, 0);
        for call in calls.iter().rev() {
            if is_side(call) {
                blocked_from = blocked_from.min(call.start);
            } else {
                (concurrent, main) = (concurrent + usize::from(blocked_from < call.end), main + 1);
            }
        }
        if concurrent < LEAST_CONCURRENT {
            return calls.len();
        }
        calls.sort_unstable_by_key(|call| (is_side(call), call.end, call.sequence));
        main
    }
}

/// A rank that waits in one communicator does nothing that could overlap a call in another. `calls` are one rank's, in
/// the order of their ends.
pub fn trim_overlaps(calls: &mut [Call]) {
    let mut waits_from = Time::MAX;
    for call in calls.iter_mut().rev() {
        call.overlapped = call.overlapped.min(waits_from.saturating_sub(call.start).max(0) as f32);
        waits_from = waits_from.min(call.attended());
    }
}

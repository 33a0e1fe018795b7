//! Keeping slices apart that would overlap on one track, which viewers would drop.

use crate::trace::{Rank, Time, Trace};
use std::collections::BTreeMap;

/// The most tracks that one rank's calls take.
pub const MOST_CALL_LANES: usize = 8;

/// Each call's lane on its rank, and from when it is drawn.
pub struct CallLanes(Vec<(u8, Time)>);

impl CallLanes {
    /// Where all lanes are taken, as in a large group, a call is drawn only from when the first is free again.
    pub fn new(trace: &Trace) -> Self {
        let mut lanes = vec![(0, 0); trace.calls.len()];
        for rank in &trace.ranks {
            let mut ends = [Time::MIN; MOST_CALL_LANES];
            for index in rank.all_calls() {
                let call = &trace.calls[index];
                let lane = (0..ends.len()).min_by_key(|&lane| ends[lane].max(call.start)).unwrap_or(0);
                lanes[index] = (lane as u8, ends[lane].max(call.start));
                ends[lane] = call.end;
            }
        }
        Self(lanes)
    }

    pub fn of(&self, call: u32) -> (usize, Time) {
        let (lane, start) = self.0[call as usize];
        (lane.into(), start)
    }
}

/// Each of a rank's ranges' lane, and each lane's thread. A lane has one thread's ranges, as far as they nest.
pub fn range_lanes(rank: &Rank, end_of_time: Time) -> (Vec<usize>, Vec<u32>) {
    // For each thread its lanes, each with the ends of the ranges that are open.
    let (mut open, mut threads) = (BTreeMap::<u32, Vec<(usize, Vec<Time>)>>::new(), Vec::new());
    let lanes = rank.ranges.iter().map(|range| {
        let (lanes, end) = (open.entry(range.thread).or_default(), range.end.unwrap_or(end_of_time));
        let fitting = lanes.iter_mut().position(|(_, ends)| {
            while ends.pop_if(|&mut outer| outer <= range.start).is_some() {}
            ends.last().is_none_or(|&outer| end <= outer)
        });
        let index = fitting.unwrap_or_else(|| {
            lanes.push((threads.len(), Vec::new()));
            threads.push(range.thread);
            lanes.len() - 1
        });
        lanes[index].1.push(end);
        lanes[index].0
    });
    (lanes.collect(), threads)
}

//! Separating waiting for peers from moving data.
//!
//! A call *waits* from its start until the last rank that it needs has started the call too. That rank's call is its
//! *cause*, and from then on it is *ready*. The rest of its time moves data.

use crate::format::Flags;
use crate::meetings::Needs;
use crate::trace::{Time, Trace};

/// The cause of a call that never finished because a rank never came.
const IN_VAIN: u32 = u32::MAX;

/// Each call's cause, or the call itself if it waited for nobody.
pub struct Waits<'a> {
    pub trace: &'a Trace,
    causes: Vec<u32>,
}

impl<'a> Waits<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let (mut causes, mut arrivals) = (Vec::from_iter(0..trace.calls.len() as u32), Vec::new());
        for meeting in trace.meetings.iter() {
            if meeting.len() > 1 {
                in_order_of_arrival(trace, meeting, &mut arrivals);
                let source = meeting.iter().copied().find(|&call| trace.is_source(call));
                for &call in meeting {
                    causes[call as usize] = find_cause(trace, call, source, &arrivals);
                }
            }
            if meeting.len() < trace.expected_at(meeting[0]) {
                let is_stuck =
                    |&&call: &&u32| trace.kind_of(call).flags.intersects(Flags::FAILED | Flags::UNFINISHED);
                meeting.iter().filter(is_stuck).for_each(|&call| causes[call as usize] = IN_VAIN);
            }
        }
        Self { trace, causes }
    }

    pub fn cause(&self, call: u32) -> Option<u32> {
        Some(self.causes[call as usize]).filter(|&cause| cause != call && cause != IN_VAIN)
    }

    /// Whether it never finished because a rank never came.
    pub fn is_in_vain(&self, call: u32) -> bool {
        self.causes[call as usize] == IN_VAIN
    }

    pub fn ready(&self, call: u32) -> Time {
        let (cause, end) = (self.causes[call as usize], self.trace.call(call).end);
        // Only a clock's error, or a failure, puts the cause after the end.
        if cause == IN_VAIN { end } else { self.trace.start_of(cause).min(end) }
    }

    /// When the last of a meeting's calls stopped waiting.
    pub fn met(&self, meeting: &[u32]) -> Time {
        let waiters = meeting.iter().filter(|&&call| self.cause(call).is_some());
        waiters.map(|&call| self.ready(call)).max().unwrap_or(self.trace.start_of(meeting[0]))
    }

    /// How long a meeting took once its ranks were there.
    pub fn transfer(&self, meeting: &[u32]) -> Time {
        meeting.iter().map(|&call| self.trace.call(call).end - self.ready(call)).max().unwrap_or(0)
    }
}

pub fn in_order_of_arrival(trace: &Trace, meeting: &[u32], arrivals: &mut Vec<(Time, u32)>) {
    arrivals.clear();
    arrivals.extend(meeting.iter().map(|&call| (trace.start_of(call), call)));
    arrivals.sort_unstable();
}

fn find_cause(trace: &Trace, call: u32, source: Option<u32>, arrivals: &[(Time, u32)]) -> u32 {
    let own = trace.call(call);
    let needed = match trace.needs(call) {
        Needs::Everyone => arrivals[arrivals.len() - 1].1,
        Needs::Source => source.unwrap_or(call),
        Needs::Nobody => call,
    };
    let needed = if trace.start_of(needed) > own.start { needed } else { call };
    // Buffers fill up and trees pass through other ranks. So a rank that it doesn't need may hold a call up too, which
    // shows in that its arrival explains more of the call's time than anything else does.
    let ready = trace.start_of(needed);
    match arrivals[..arrivals.partition_point(|&(time, _)| time <= own.end)].last() {
        Some(&(time, other)) if time - ready > (own.end - time).max(ready - own.start) => other,
        _ => needed,
    }
}

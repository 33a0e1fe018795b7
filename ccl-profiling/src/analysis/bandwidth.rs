//! How fast data moves once all ranks are there.

use super::Class;
use crate::trace::Trace;
use crate::waits::Waits;
use ccl_core::Collective::{self, *};
use std::collections::{BTreeMap, BTreeSet};

/// Sums over the meetings of one class.
#[derive(Default)]
pub struct Traffic {
    pub meetings: u64,
    pub least_bytes: u64,
    pub most_bytes: u64,
    pub bus_bytes: f64,
    /// Nanoseconds, of the mean rank and of the slowest.
    pub waiting: f64,
    pub moving: f64,
    pub kinds: BTreeSet<u32>,
}

/// By class, and by the number of ranks.
pub fn measure(waits: &Waits) -> BTreeMap<(Class, usize), Traffic> {
    let (trace, mut table) = (waits.trace, BTreeMap::<_, Traffic>::new());
    let bundles = trace.meetings.series().flat_map(|series| trace.bundles(series));
    let meetings = bundles.flat_map(|(bundle, total)| bundle.map(move |it| (trace.meetings.get(it), total)));
    for (meeting, total) in meetings.filter(|(meeting, _)| trace.is_whole(meeting)) {
        let first = meeting.iter().copied().find(|&call| trace.is_source(call)).unwrap_or(meeting[0]);
        let bytes = trace.bytes_of(meeting);
        let fresh = || Traffic { least_bytes: bytes, ..Traffic::default() };
        let traffic = table.entry((Class::of(trace, first, bytes), meeting.len())).or_insert_with(fresh);
        traffic.meetings += 1;
        (traffic.least_bytes, traffic.most_bytes) =
            (traffic.least_bytes.min(bytes), traffic.most_bytes.max(bytes));
        traffic.bus_bytes += bus_factor(trace, meeting) * bytes as f64;
        let waited = meeting.iter().map(|&call| (waits.ready(call) - trace.start_of(call)) as f64);
        traffic.waiting += waited.sum::<f64>() / meeting.len() as f64;
        // Fused calls share their time by their bytes.
        let part = if total > bytes { bytes as f64 / total as f64 } else { 1.0 };
        traffic.moving += part * waits.transfer(meeting) as f64;
        traffic.kinds.insert(trace.call(first).kind);
    }
    table
}

/// What the busiest link must carry for each byte, as nccl-tests and `ccl bench` count it.
pub fn bus_factor(trace: &Trace, meeting: &[u32]) -> f64 {
    let others = 1.0 - 1.0 / meeting.len() as f64;
    match trace.kind_of(meeting[0]).collective.map(Collective::even) {
        Some(Allreduce) => 2.0 * others,
        Some(Allgather | ReduceScatter | Alltoall | Gather | Scatter) => others,
        _ => 1.0,
    }
}

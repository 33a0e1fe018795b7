//! Matching the ranks' calls with each other.
//!
//! A *meeting* is one collective call, or one send with its receive, as all its ranks recorded it. A *series* is the
//! meetings of one communicator's collectives, or of one rank's messages to another.

use crate::format::Flags;
use crate::trace::{Kind, Time, Trace};
use ccl_core::Collective::{self, *};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

#[derive(Default)]
pub struct Meetings {
    /// Series after series, and meeting after meeting.
    calls: Vec<u32>,
    /// Where each meeting's calls end.
    ends: Vec<u32>,
    /// Where each series' meetings end.
    series_ends: Vec<u32>,
}

/// Whose arrival a call cannot end without.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Everyone,
    /// The root's, or the sender's.
    Source,
    /// It may end first, though a long one waits for its receivers.
    Nobody,
}

impl Meetings {
    pub fn new(trace: &Trace) -> Self {
        let mut numbers = HashMap::new();
        let series_of = Vec::from_iter(trace.kinds.iter().map(|kind| {
            let member = &trace.members[kind.member];
            let ends = match kind.collective {
                Some(Send) => Some((member.about.rank, kind.peer)),
                Some(Recv) => Some((kind.peer, member.about.rank)),
                _ => None,
            };
            let next = numbers.len() as u32;
            *numbers.entry((member.communicator, ends, kind.flags.contains(Flags::ON_GPU))).or_insert(next)
        }));
        let mut keys = Vec::from_iter(trace.calls.iter().zip(0..).map(|(call, index)| {
            // Messages are counted for each tag, and no file holds so many that the low half is not enough.
            (series_of[call.kind as usize], call.sequence ^ u64::from(call.tag) << 32, index)
        }));
        keys.sort_unstable();
        let mut meetings = Self { calls: keys.iter().map(|key| key.2).collect(), ..Self::default() };
        for series in keys.chunk_by(|a, b| a.0 == b.0) {
            for meeting in series.chunk_by(|a, b| a.1 == b.1) {
                // Too many calls with one number could be matched wrongly, so each stays alone.
                let length = if meeting.len() > trace.expected_at(meeting[0].2) { 1 } else { meeting.len() };
                for _ in 0..meeting.len() / length {
                    meetings.ends.push(meetings.ends.last().unwrap_or(&0) + length as u32);
                }
            }
            meetings.series_ends.push(meetings.ends.len() as u32);
        }
        meetings
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// A meeting's calls. There is at least one.
    pub fn get(&self, meeting: usize) -> &[u32] {
        let start = meeting.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.calls[start as usize..self.ends[meeting] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.len()).map(|meeting| self.get(meeting))
    }

    /// The meetings of each series.
    pub fn series(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = [0].into_iter().chain(self.series_ends.iter().copied());
        starts.zip(&self.series_ends).map(|(start, &end)| start as usize..end as usize)
    }

    /// The meeting before this one in its series.
    pub fn previous(&self, meeting: usize) -> Option<usize> {
        meeting.checked_sub(1).filter(|_| self.series_ends.binary_search(&(meeting as u32)).is_err())
    }
}

impl Trace {
    pub(crate) fn needs(&self, call: u32) -> Needs {
        let kind = self.kind_of(call);
        let is_root = self.is_source(call);
        match kind.collective.map(Collective::even) {
            Some(Allreduce | Allgather | ReduceScatter | Alltoall | Barrier) => Needs::Everyone,
            Some(Reduce | Gather) if kind.peer == self.member_of(call).about.rank => Needs::Everyone,
            Some(Broadcast | Scatter | Recv) if !is_root => Needs::Source,
            _ => Needs::Nobody,
        }
    }

    /// Whether it is a send, or the root's part in handing data out.
    pub(crate) fn is_source(&self, call: u32) -> bool {
        let Kind { collective, peer, .. } = *self.kind_of(call);
        match collective.map(Collective::even) {
            Some(Broadcast | Scatter) => peer == self.member_of(call).about.rank,
            other => other == Some(Send),
        }
    }

    /// How many ranks take part in a call.
    pub(crate) fn expected_at(&self, call: u32) -> usize {
        if self.kind_of(call).is_message() { 2 } else { self.member_of(call).about.size as usize }
    }

    /// Whether all its ranks have recorded that they ran it to its end.
    pub(crate) fn is_whole(&self, meeting: &[u32]) -> bool {
        meeting.len() == self.expected_at(meeting[0])
            && meeting.iter().all(|&call| self.kind_of(call).is_complete())
    }

    /// Divides a series into the meetings that travelled as one, and gives each such bundle's bytes.
    pub(crate) fn bundles(&self, mut series: Range<usize>) -> impl Iterator<Item = (Range<usize>, u64)> {
        std::iter::from_fn(move || {
            let fused_at = |meeting: usize| {
                let call = self.meetings.get(meeting)[0];
                self.kind_of(call).flags.contains(Flags::FUSED).then(|| self.start_of(call))
            };
            let first = series.next()?;
            let start = fused_at(first);
            series.start +=
                series.clone().take_while(|&next| start.is_some() && fused_at(next) == start).count();
            let bytes = (first..series.start).map(|meeting| self.bytes_of(self.meetings.get(meeting)));
            Some((first..series.start, bytes.fold(0, u64::saturating_add)))
        })
    }

    /// The ranks that have left a file, and no record of a meeting that they belong to.
    pub(crate) fn absent_from(&self, meeting: &[u32]) -> impl Iterator<Item = usize> {
        let (kind, communicator) = (self.kind_of(meeting[0]), self.member_of(meeting[0]).communicator);
        let mut absent = match kind.is_message() {
            true => BTreeSet::from_iter(self.member_at(communicator, kind.peer)),
            false => BTreeSet::from_iter(self.communicators[communicator].members.iter().copied()),
        };
        meeting.iter().for_each(|&call| _ = absent.remove(&self.kind_of(call).member));
        absent.into_iter().map(|member| self.members[member].rank)
    }

    /// The longest buffer that any of its ranks has.
    pub(crate) fn bytes_of(&self, meeting: &[u32]) -> u64 {
        meeting.iter().map(|&call| self.call(call).bytes).max().unwrap_or(0)
    }

    pub(crate) fn start_of(&self, call: u32) -> Time {
        self.call(call).start
    }
}

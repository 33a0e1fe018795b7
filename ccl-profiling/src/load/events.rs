//! Adding one file's records to a trace.

use super::concurrency::{Callers, trim_overlaps};
use super::file::{Record, Source};
use crate::format::{self, Body, ClockReading, Flags, RangeEnd, RangeStart, Starved, read_body};
use crate::trace::{Call, Kind, Reading, Time, Trace, UserRange};
use std::collections::HashMap;
use std::sync::Arc;

/// Reads the file of one process.
pub struct Reader<'a> {
    trace: &'a mut Trace,
    range_names: &'a mut HashMap<Vec<u8>, u32>,
    process: usize,
    /// The trace's members by their numbers in the file.
    members: HashMap<u32, usize>,
    first_call: usize,
    kinds: HashMap<(u32, [u8; 2], Flags, [u32; 2]), u32>,
    /// The latest record of each call that was seen to be unfinished, by its member, start and sequence number.
    unfinished: HashMap<(usize, Time, u64), Call>,
    ranges: Vec<(u64, UserRange)>,
    range_ends: Vec<(u64, Time)>,
    /// The rank as which each thread acts.
    threads: HashMap<u32, usize>,
    last_caller: Option<u32>,
    callers: Callers,
    is_damaged: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        trace: &'a mut Trace,
        range_names: &'a mut HashMap<Vec<u8>, u32>,
        process: usize,
        members: HashMap<u32, usize>,
    ) -> Self {
        let (kinds, unfinished, ranges, range_ends, threads) = Default::default();
        let (first_call, last_caller, is_damaged) = (trace.calls.len(), None, false);
        let callers = Callers::new(&trace.members, members.values().copied());
        Self {
            callers,
            trace,
            range_names,
            process,
            members,
            first_call,
            kinds,
            unfinished,
            ranges,
            range_ends,
            threads,
            last_caller,
            is_damaged,
        }
    }

    /// Returns whether the file was whole.
    pub fn read(mut self, source: &Source, advance: impl FnMut(u64)) -> Result<bool, String> {
        let is_whole = source.read(false, |record| self.is_damaged |= self.add(record).is_none(), advance)?;
        self.order_calls();
        self.hand_out_ranges();
        Ok(is_whole && !self.is_damaged)
    }

    fn time(&self, time: u64) -> Option<Time> {
        self.trace.processes[self.process].time_of(time)
    }

    /// `None` if the record makes no sense.
    fn add(&mut self, Record { head, words, thread }: Record) -> Option<()> {
        match head.kind {
            format::Call::KIND => self.add_call(head.subject, &read_body(words), thread)?,
            RangeStart::KIND => {
                let RangeStart { id, time, name_bytes } = read_body(words);
                let rest: &[u8] = bytemuck::cast_slice(words.get(size_of::<RangeStart>() / 8..)?);
                let name = self.range_name(rest.get(..name_bytes as usize)?);
                self.ranges.push((id, UserRange { start: self.time(time)?, end: None, name, thread }));
            }
            RangeEnd::KIND => {
                let RangeEnd { id, time } = read_body(words);
                self.range_ends.push((id, self.time(time)?));
            }
            Starved::KIND => {
                let Starved { until, nanoseconds, is_within_call } = read_body(words);
                let (until, Some(&member)) = (self.time(until)?, self.members.get(&head.subject)) else {
                    return Some(());
                };
                let rank = &mut self.trace.ranks[self.trace.members[member].rank];
                let tally =
                    if is_within_call == 0 { &mut rank.starved_outside } else { &mut rank.starved_within };
                tally.0.push((until, nanoseconds as f64));
            }
            ClockReading::KIND => {
                let reading = self.reading(head.subject, read_body(words));
                self.trace.readings.extend(reading);
            }
            _ => {}
        }
        Some(())
    }

    /// `None` also if the peer has left no file.
    fn reading(&self, member: u32, reading: ClockReading) -> Option<Reading> {
        let (trace, asker) = (&*self.trace, *self.members.get(&member)?);
        let peer = trace.member_at(trace.members[asker].communicator, reading.peer.try_into().ok()?)?;
        let shown = trace.process_of(trace.members[peer].rank).time_of(reading.shown)?;
        let (asked, answered) = (self.time(reading.asked)?, self.time(reading.answered)?);
        (asked <= answered).then_some(Reading { asker, peer, asked, shown, answered })
    }

    fn add_call(&mut self, member: u32, record: &format::Call, thread: u32) -> Option<()> {
        let format::Call { bytes, collective, algorithm, flags, peer, tag, awaited, .. } = *record;
        let sequence = record.sequence.wrapping_add(1);
        let (start, end) =
            (self.time(record.start)?, self.time(record.end).filter(|_| record.start <= record.end)?);
        let key = (member, [collective, algorithm], flags, [peer, awaited]);
        let kind = match self.kinds.get(&key) {
            Some(&kind) => kind,
            None => {
                let Some(&member) = self.members.get(&member) else {
                    self.trace.processes[self.process].lost += 1;
                    return Some(());
                };
                let about = &self.trace.processes[self.process].about;
                let name: Arc<str> = about.collectives.get(usize::from(collective))?.as_str().into();
                let algorithm = about.algorithms.get(usize::from(algorithm))?.as_str().into();
                let collective = name.parse().ok();
                self.trace.kinds.push(Kind { member, collective, name, algorithm, flags, peer, awaited });
                *self.kinds.entry(key).or_insert(self.trace.kinds.len() as u32 - 1)
            }
        };
        let member = self.trace.kinds[kind as usize].member;
        if !flags.intersects(Flags::QUEUED | Flags::ON_GPU) {
            self.callers.note(member, thread);
        }
        if self.last_caller.replace(thread) != Some(thread) {
            self.threads.entry(thread).or_insert(self.trace.members[member].rank);
        }
        let [queued, stalled, overlapped] =
            [record.queued, record.stalled, record.overlapped].map(|it| it as f32);
        let call = Call { start, end, sequence, bytes, kind, tag, queued, stalled, overlapped };
        if flags.contains(Flags::UNFINISHED) {
            let latest = self.unfinished.entry((member, start, sequence)).or_insert(call);
            *latest = std::cmp::max_by_key(*latest, call, |it| it.end);
        } else {
            self.trace.calls.push(call);
        }
        Some(())
    }

    fn range_name(&mut self, name: &[u8]) -> u32 {
        self.range_names.get(name).copied().unwrap_or_else(|| {
            self.trace.range_names.push(String::from_utf8_lossy(name).into());
            *self.range_names.entry(name.into()).or_insert(self.trace.range_names.len() as u32 - 1)
        })
    }

    fn order_calls(&mut self) {
        let Trace { calls, kinds, members, ranks, .. } = &mut *self.trace;
        if !self.unfinished.is_empty() {
            for call in &calls[self.first_call..] {
                self.unfinished.remove(&(kinds[call.kind as usize].member, call.start, call.sequence));
            }
            calls.extend(self.unfinished.values());
        }
        let rank_of = |call: &Call| members[kinds[call.kind as usize].member].rank;
        let (own, mut first) = (&mut calls[self.first_call..], self.first_call);
        own.sort_unstable_by_key(|call| (rank_of(call), call.end, call.sequence));
        for run in own.chunk_by_mut(|a, b| rank_of(a) == rank_of(b)) {
            let main = self.callers.set_side_calls_apart(run, |call| kinds[call.kind as usize].member);
            trim_overlaps(&mut run[..main]);
            let rank = &mut ranks[rank_of(&run[0])];
            (rank.calls, rank.side_calls) = (first..first + main, first + main..first + run.len());
            first += run.len();
        }
    }

    /// A range belongs to the rank that its thread made calls as, or joined as, or else to the process's first.
    fn hand_out_ranges(&mut self) {
        let mut members = Vec::from_iter(self.members.values().map(|&member| &self.trace.members[member]));
        members.sort_by_key(|member| member.rank);
        members.iter().for_each(|it| _ = self.threads.entry(it.about.thread).or_insert(it.rank));
        self.range_ends.sort_unstable();
        for (id, mut range) in self.ranges.drain(..) {
            let end = self.range_ends.binary_search_by_key(&id, |it| it.0).ok();
            range.end = end.map(|end| self.range_ends[end].1.max(range.start));
            let rank = self.threads.get(&range.thread).copied().unwrap_or(members[0].rank);
            self.trace.ranks[rank].ranges.push(range);
        }
    }
}

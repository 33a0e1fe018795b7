//! From a folder of files to one job's [`Trace`].

mod concurrency;
mod events;
mod file;
mod folder;
mod ranks;

pub use folder::{Folder, Job};

use crate::meetings::Meetings;
use crate::trace::{Process, Time, Trace};
use crate::words::{count, duration};
use crate::{Progress, clocks};
use ccl_core::{Error, RankList, Result};
use std::collections::HashMap;

/// Times further than this from a file's making, over two years, are damage. Sums of the others cannot overflow.
const LONGEST: u64 = 1 << 56;
/// No file holds more calls than it has words, and calls are numbered in 32 bits.
const MOST_BYTES: u64 = 32 << 30;

impl Process {
    /// A time in its file, on the scale of its clock.
    fn time_of(&self, time: u64) -> Option<Time> {
        let since = time.wrapping_sub(self.about.opened) as Time;
        (since.unsigned_abs() < LONGEST).then(|| self.opened + since)
    }
}

fn load(Job { sources, caveats }: &Job, progress: Progress) -> Result<Trace> {
    let total: u64 = sources.iter().map(|source| source.bytes).sum();
    if total > MOST_BYTES {
        return Err(Error::argument(format_args!(
            "the job's files take {total} bytes, and the limit is 32 GiB"
        )));
    }
    let mut trace = Trace { caveats: caveats.clone(), ..Trace::default() };
    for (source, (clock, opened)) in
        sources.iter().zip(clocks::identify(sources.iter().map(|it| &it.process)))
    {
        let (about, header) = (source.process.clone(), source.header);
        let is_closed = header.is_closed != 0;
        let lost = header.lost.min(LONGEST);
        let mut process = Process { about, clock, opened, lost, lost_until: None, is_closed };
        process.lost_until = process.time_of(header.lost_until).filter(|_| lost > 0);
        trace.processes.push(process);
    }
    ranks::add_all(&mut trace, sources);

    let (mut members, mut range_names, mut read) = (0.., HashMap::new(), 0);
    for (process, source) in sources.iter().enumerate() {
        let name = source.path.file_name().unwrap_or_default();
        let members = source.members.keys().copied().zip(&mut members).collect();
        let advance = |bytes| {
            read += bytes;
            progress("reading", read as f64 / total as f64);
        };
        let outcome =
            events::Reader::new(&mut trace, &mut range_names, process, members).read(source, advance);
        let is_cut = !(source.bytes - crate::format::HEADER_BYTES as u64)
            .is_multiple_of(source.header.chunk_bytes.into());
        if !outcome.map_err(|fault| Error::argument(format_args!("{name:?} {fault}")))? || is_cut {
            trace
                .caveats
                .push(format!("{name:?} is cut short or damaged, so some of its events may be missing."));
        }
    }

    progress("matching calls", 0.0);
    trace.meetings = Meetings::new(&trace);
    progress("aligning clocks", 0.0);
    clocks::align(&mut trace);
    ranks::number_all(&mut trace);
    find_window(&mut trace);
    let caveats = [losses(&trace), absences(&trace), deaths(&trace), side_threads(&trace)];
    trace.caveats.extend(caveats.into_iter().flatten());
    Ok(trace)
}

fn find_window(trace: &mut Trace) {
    trace.ranks.iter_mut().for_each(|rank| rank.joined = Time::MAX);
    for member in &trace.members {
        let rank = &mut trace.ranks[member.rank];
        rank.joined = rank.joined.min(member.joined);
    }
    for rank in &mut trace.ranks {
        rank.ranges
            .sort_unstable_by_key(|range| (range.start, std::cmp::Reverse(range.end.unwrap_or(Time::MAX))));
        rank.starved_outside.sum_up();
        rank.starved_within.sum_up();
    }
    let joined = trace.ranks.iter().map(|rank| rank.joined).min().unwrap_or(0);
    let start = trace.processes.iter().filter_map(|process| process.lost_until).fold(joined, Time::max);
    let ends =
        trace.ranks.iter().filter_map(|rank| trace.calls[rank.calls.clone()].last()).map(|call| call.end);
    trace.window = start..ends.fold(start, Time::max);
}

fn ranks_where(trace: &Trace, holds: impl Fn(&Process) -> bool) -> Option<RankList> {
    let ranks = trace.numbers((0..trace.ranks.len()).filter(|&rank| holds(trace.process_of(rank))));
    (!ranks.is_empty()).then_some(RankList(ranks))
}

fn losses(trace: &Trace) -> Option<String> {
    let ranks = ranks_where(trace, |process| process.lost > 0)?;
    let (lost, start) = (count(trace.lost_events(), "event"), duration(trace.window.start as f64));
    Some(format!(
        "Lost {lost} of {ranks} for lack of room, so the trace is whole only after its first {start}. \
         CCL_TRACE_SIZE sets the room."
    ))
}

fn absences(trace: &Trace) -> Option<String> {
    let (index, communicator) = trace.communicators.iter().enumerate().find(|(_, it)| {
        // A rank may die before it has joined what the others have.
        it.members.len() < it.size
            && it.members.iter().all(|&member| trace.members[member].about.parent.is_none())
    })?;
    let absent = (0..communicator.size).filter(|&rank| trace.member_at(index, rank as u32).is_none());
    Some(format!(
        "There is no file of {} of communicator {}, so waiting for it looks like moving data. \
         Copy all hosts' files into the folder.",
        RankList(absent.collect()),
        index + 1
    ))
}

fn deaths(trace: &Trace) -> Option<String> {
    let ranks = ranks_where(trace, |process| !process.is_closed)?;
    Some(format!("Killed, or still running: {ranks}."))
}

fn side_threads(trace: &Trace) -> Option<String> {
    let ranks =
        trace.numbers((0..trace.ranks.len()).filter(|&rank| !trace.ranks[rank].side_calls.is_empty()));
    let words = "Several threads block in calls at once, and only the waits of the one that joined count as lost time";
    (!ranks.is_empty()).then(|| format!("{words}: {}.", RankList(ranks)))
}

impl Trace {
    /// How many calls and ranges the files had no room for.
    pub(crate) fn lost_events(&self) -> u64 {
        self.processes.iter().fold(0, |sum, process| sum.saturating_add(process.lost))
    }
}

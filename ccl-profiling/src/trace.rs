//! One job's trace in memory.
//!
//! Times are nanoseconds on one clock, counted from when the first rank began to join. Indices are `u32` where there
//! is one for each call, because ten million calls must fit in well under a gigabyte.

use crate::format::{self, Flags};
use crate::meetings::Meetings;
use ccl_core::Collective;
use std::ops::Range;
use std::sync::Arc;

pub type Time = i64;

/// The calls and ranges of all ranks of one job, on one clock.
#[derive(Default)]
pub struct Trace {
    pub(crate) processes: Vec<Process>,
    /// In the order of their numbers.
    pub(crate) ranks: Vec<Rank>,
    /// In the order of their making.
    pub(crate) communicators: Vec<Communicator>,
    pub(crate) members: Vec<Member>,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) calls: Vec<Call>,
    pub(crate) meetings: Meetings,
    pub(crate) range_names: Vec<String>,
    pub(crate) clocks: Vec<crate::clocks::Clock>,
    pub(crate) readings: Vec<Reading>,
    /// What is missing or damaged, in sentences.
    pub(crate) caveats: Vec<String>,
    /// The time for which all files have all their calls.
    pub(crate) window: Range<Time>,
}

pub struct Process {
    pub about: format::Process,
    pub clock: usize,
    /// When it made its file, on its own clock.
    pub opened: Time,
    pub lost: u64,
    pub lost_until: Option<Time>,
    pub is_closed: bool,
}

/// A process or thread, as which it takes part in any number of communicators.
#[derive(Default)]
pub struct Rank {
    /// Its number in the job's widest communicator.
    pub number: usize,
    pub process: usize,
    /// Its calls, in the order of their ends.
    pub calls: Range<usize>,
    /// Likewise, those that other threads block in while its main thread goes on. They cost it no time.
    pub side_calls: Range<usize>,
    pub joined: Time,
    /// In the order of their starts.
    pub ranges: Vec<UserRange>,
    /// Its waits for a core between calls, and within them.
    pub starved_outside: Tally,
    pub starved_within: Tally,
}

#[derive(Default)]
pub struct Communicator {
    pub size: usize,
    /// The members that have left a file, in the order of their numbers here.
    pub members: Vec<usize>,
}

pub struct Member {
    pub about: format::Member,
    pub communicator: usize,
    pub rank: usize,
    pub joining: Time,
    pub joined: Time,
}

/// What many calls have in common.
pub struct Kind {
    pub member: usize,
    /// `None` if it is one that a later release has added.
    pub collective: Option<Collective>,
    pub name: Arc<str>,
    pub algorithm: Arc<str>,
    pub flags: Flags,
    /// The root or peer, and the rank that the call stalled on, by their numbers in the communicator.
    pub peer: u32,
    pub awaited: u32,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub start: Time,
    pub end: Time,
    /// Counted from 1, as in the library's errors.
    pub sequence: u64,
    pub bytes: u64,
    pub kind: u32,
    pub tag: u32,
    pub queued: f32,
    pub stalled: f32,
    pub overlapped: f32,
}

impl Call {
    /// From when its rank waited for it to end.
    pub fn attended(&self) -> Time {
        self.start.saturating_add(self.overlapped as Time).min(self.end)
    }
}

pub struct UserRange {
    pub start: Time,
    /// `None` if it was still open when the file ended.
    pub end: Option<Time>,
    pub name: u32,
    pub thread: u32,
}

/// A look by one member at another's clock, with each time on its own clock.
pub struct Reading {
    pub asker: usize,
    pub peer: usize,
    pub asked: Time,
    pub shown: Time,
    pub answered: Time,
}

/// Amounts of time, each noted at some moment. Once [summed](Self::sum_up), each entry has the total so far.
#[derive(Default)]
pub struct Tally(pub Vec<(Time, f64)>);

impl Tally {
    pub fn sum_up(&mut self) {
        self.0.sort_unstable_by_key(|&(time, _)| time);
        let mut total = 0.0;
        for (_, amount) in &mut self.0 {
            total += *amount;
            *amount = total;
        }
    }

    /// What was noted after `from`, up to and at `to`.
    pub fn between(&self, from: Time, to: Time) -> f64 {
        let until = |time| self.0[..self.0.partition_point(|it| it.0 <= time)].last().map_or(0.0, |it| it.1);
        (until(to) - until(from)).max(0.0)
    }
}

impl Rank {
    pub fn all_calls(&self) -> Range<usize> {
        self.calls.start..self.side_calls.end
    }
}

impl Kind {
    pub fn is_message(&self) -> bool {
        self.collective.is_some_and(Collective::is_point_to_point)
    }

    pub fn is_rooted(&self) -> bool {
        self.collective.is_some_and(Collective::is_rooted)
    }

    /// Whether its times are those of a call that ran to its end.
    pub fn is_complete(&self) -> bool {
        !self.flags.intersects(Flags::FAILED | Flags::UNFINISHED)
    }
}

impl Trace {
    /// What is missing or damaged, in sentences.
    pub fn caveats(&self) -> &[String] {
        &self.caveats
    }

    /// The most seconds by which the times of two ranks' calls may be off against each other.
    pub fn clock_error(&self) -> f64 {
        let mut errors = Vec::from_iter(self.clocks.iter().map(|clock| clock.error));
        errors.sort_unstable();
        seconds(errors.iter().rev().take(2).map(|&error| error as f64).sum())
    }

    pub(crate) fn call(&self, index: u32) -> &Call {
        &self.calls[index as usize]
    }

    pub(crate) fn kind_of(&self, call: u32) -> &Kind {
        &self.kinds[self.call(call).kind as usize]
    }

    pub(crate) fn member_of(&self, call: u32) -> &Member {
        &self.members[self.kind_of(call).member]
    }

    /// The index of the rank that made a call.
    pub(crate) fn rank_of(&self, call: u32) -> usize {
        self.member_of(call).rank
    }

    pub(crate) fn process_of(&self, rank: usize) -> &Process {
        &self.processes[self.ranks[rank].process]
    }

    /// What carried a kind's data, such as `shm` or `shm+tcp`.
    pub(crate) fn transport(&self, kind: &Kind) -> String {
        let network = self.members[kind.member].about.network.as_deref().unwrap_or("network");
        let ways = [(Flags::ON_GPU, "gpu"), (Flags::SHARED_MEMORY, "shm"), (Flags::NETWORK, network)];
        let used = Vec::from_iter(ways.into_iter().filter(|way| kind.flags.contains(way.0)).map(|way| way.1));
        if used.is_empty() { "none".into() } else { used.join("+") }
    }

    /// The member that has this number in a communicator, if it has left a file.
    pub(crate) fn member_at(&self, communicator: usize, number: u32) -> Option<usize> {
        let members = &self.communicators[communicator].members;
        members.binary_search_by_key(&number, |&it| self.members[it].about.rank).ok().map(|it| members[it])
    }

    /// The numbers of the ranks at these indices.
    pub(crate) fn numbers(&self, ranks: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut numbers = Vec::from_iter(ranks.into_iter().map(|rank| self.ranks[rank].number));
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }
}

pub fn seconds(nanoseconds: f64) -> f64 {
    nanoseconds / 1e9
}

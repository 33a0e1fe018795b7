//! Looking at the user's running communicators on this host, as `ccl status` does.

pub use ccl_transport::{Activity, Condition, Observation, Observed, ObservedRank, observe};

use crate::executor::blame;
use ccl_core::{Error, Rank, RankList};
use std::collections::BTreeSet;
use std::time::Duration;

/// Shorter waits are part of any healthy job.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// A rank of one of the observed communicators, on this host or another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    /// Its communicator's place among those observed.
    pub communicator: usize,
    /// Its number there.
    pub rank: Rank,
}

/// How a communicator is doing.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// No rank has failed, or waits long.
    Healthy,
    /// These ranks have not come to this host.
    Joining(Vec<Rank>),
    /// Ranks made different calls.
    Mismatch(Error),
    /// A rank has failed with this.
    Failed(Error),
    /// Ranks have waited long because of these, who don't wait themselves as far as this host can tell.
    HeldUp(Vec<Member>),
    /// Each of these waits for the next, and the last for the first.
    Deadlock(Vec<Member>),
}

/// How long a rank has waited, if that is long enough to ask why.
pub fn long_wait(rank: &ObservedRank) -> Option<Duration> {
    match rank.condition {
        Condition::Waiting(waited, _) if waited >= LONG_WAIT && rank.failure.is_none() => Some(waited),
        _ => None,
    }
}

/// Judges the communicator at `index`. The others are needed because a rank may be held up in one of them.
pub fn diagnose(all: &[Observed], index: usize) -> Verdict {
    let observed = &all[index];
    if observed.is_joining {
        return Verdict::Joining((0..observed.size).filter(|&rank| observed.rank(rank).is_none()).collect());
    }
    if let Some(error) = blame::differences(observed.ranks.iter().map(|it| (it.rank, it.activity))) {
        return Verdict::Mismatch(error);
    }
    let waiters = observed.ranks.iter().filter(|it| long_wait(it).is_some());
    let mut pending = Vec::from_iter(waiters.map(|it| Member { communicator: index, rank: it.rank }));
    let Some(&first) = pending.first() else {
        let failure = observed.ranks.iter().find_map(|it| it.failure.clone());
        return failure.map_or(Verdict::Healthy, Verdict::Failed);
    };
    let (mut seen, mut causes) = (BTreeSet::from_iter(pending.clone()), BTreeSet::new());
    while let Some(member) = pending.pop() {
        let next = blockers(all, member);
        causes.extend(next.is_empty().then_some(member));
        pending.extend(next.into_iter().filter(|&it| seen.insert(it)));
    }
    if causes.is_empty() {
        Verdict::Deadlock(cycle_from(all, first))
    } else {
        Verdict::HeldUp(Vec::from_iter(causes))
    }
}

/// Everyone that can be reached from `start` must have a blocker.
fn cycle_from(all: &[Observed], start: Member) -> Vec<Member> {
    let mut path = vec![start];
    loop {
        let next = blockers(all, path[path.len() - 1])[0];
        match path.iter().position(|&it| it == next) {
            Some(index) => return path.split_off(index),
            None => path.push(next),
        }
    }
}

/// Whom a rank waits for, or else the ranks as which its process waits in other communicators.
fn blockers(all: &[Observed], Member { communicator, rank }: Member) -> Vec<Member> {
    let observed = &all[communicator];
    let Some(own) = observed.rank(rank) else { return Vec::new() };
    let members = |ranks: Vec<Rank>| ranks.into_iter().map(|rank| Member { communicator, rank }).collect();
    match &own.condition {
        Condition::Running if observed.is_joining => {
            members((0..observed.size).filter(|&rank| observed.rank(rank).is_none()).collect())
        }
        Condition::Waiting(_, RankList(awaited)) if long_wait(own).is_some() => {
            let late = late_for_call(observed, own);
            members(if late.is_empty() { awaited.clone() } else { late })
        }
        Condition::Running if own.failure.is_none() => waits_elsewhere(all, observed, own),
        _ => Vec::new(),
    }
}

/// Within a collective ranks wait for each other, so those count that have not started it or cannot go on.
fn late_for_call(observed: &Observed, own: &ObservedRank) -> Vec<Rank> {
    let call = own.activity.finished;
    let is_late = |it: &&ObservedRank| match it.condition {
        Condition::Running | Condition::Waiting(..) => it.activity.started() <= call,
        _ => it.activity.finished <= call,
    };
    let is_in_call = own.activity.started() > call;
    observed.ranks.iter().filter(|_| is_in_call).filter(is_late).map(|it| it.rank).collect()
}

fn waits_elsewhere(all: &[Observed], observed: &Observed, own: &ObservedRank) -> Vec<Member> {
    let is_same_process = |it: &&ObservedRank| it.is_pid_visible && it.pid == own.pid;
    // Where ranks are threads, there is no telling which of them is in the other communicator.
    if observed.ranks.iter().filter(is_same_process).count() != 1 {
        return Vec::new();
    }
    let mut members = Vec::new();
    for (communicator, other) in all.iter().enumerate() {
        let waits = other
            .ranks
            .iter()
            .filter(is_same_process)
            .filter(|it| other.is_joining || long_wait(it).is_some());
        members.extend(waits.map(|it| Member { communicator, rank: it.rank }));
    }
    members
}

//! Turning what one rank has noticed into an error that tells of all ranks.

use ccl_core::{Error, ErrorKind, Rank, RankList, Signature};
use ccl_transport::{Activity, Roster};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long ranks that called at about the same time get to show up, and those on other hosts to answer.
const PATIENCE: Duration = Duration::from_millis(200);

/// How many of the ranks that hold a call up are described in full, and how many sides of a mismatch.
const MOST_DESCRIBED: usize = 4;

/// The first remembered collective call on which ranks differ, with the ranks on each side.
pub fn mismatch(roster: &Roster, rank: Rank) -> Option<Error> {
    let started = Instant::now();
    let census = loop {
        let census = roster.census(PATIENCE);
        let own = census[rank].map_or(0, |own| own.started());
        let is_there = |(peer, it): (Rank, &Option<Activity>)| {
            it.is_some_and(|it| it.started() >= own) || roster.is_gone(peer)
        };
        if census.iter().enumerate().all(is_there) || started.elapsed() >= PATIENCE {
            break census;
        }
        std::thread::sleep(PATIENCE / 20);
    };
    differences(census.into_iter().enumerate().filter_map(|(rank, activity)| Some((rank, activity?))))
}

/// The same among the given ranks, which come in rising order.
pub fn differences(ranks: impl Iterator<Item = (Rank, Activity)>) -> Option<Error> {
    let mut calls = BTreeMap::<u64, Vec<(Signature, RankList)>>::new();
    for (rank, activity) in ranks {
        for (number, signature) in activity.calls() {
            let sides = calls.entry(number).or_default();
            match sides.iter_mut().find(|(theirs, _)| *theirs == signature) {
                Some((_, RankList(ranks))) => ranks.push(rank),
                None => sides.push((signature, RankList(vec![rank]))),
            }
        }
    }
    let (number, sides) = calls.into_iter().find(|(_, sides)| sides.len() > 1)?;
    let told: Vec<_> = sides
        .iter()
        .take(MOST_DESCRIBED)
        .map(|(signature, ranks)| format!("{ranks} called {signature}"))
        .collect();
    let more = if sides.len() > told.len() { ", and others differ too" } else { "" };
    Some(Error::new(
        ErrorKind::Mismatch,
        format_args!("call {} differs: {}{more}", number + 1, told.join(", but ")),
    ))
}

/// The ranks that hold up a wait for the `awaited` ones, and what each did last. In the collective `call` those are
/// the ranks that have not started it, since the others may only be waiting too.
pub fn lateness(roster: &Roster, awaited: Vec<Rank>, call: Option<u64>) -> (RankList, String) {
    let census = roster.census(PATIENCE);
    let is_late = |&peer: &Rank| call.is_some_and(|call| census[peer].is_none_or(|it| it.started() <= call));
    let is_stopped = |&peer: &Rank| call.is_some() && roster.is_stopped(peer);
    let mut late: Vec<_> = (0..census.len())
        .filter(|peer| !roster.is_gone(*peer) && (is_late(peer) || is_stopped(peer)))
        .collect();
    if late.is_empty() {
        late = awaited;
    }
    let account = |&peer: &Rank| match census[peer] {
        Some(activity) if roster.is_stopped(peer) => {
            format!("; {} is stopped, and {activity}", roster.describe(peer))
        }
        Some(activity) => format!("; {} {activity}", roster.describe(peer)),
        None => format!("; {} does not answer, and may be stopped", roster.describe(peer)),
    };
    let accounts = late.iter().take(MOST_DESCRIBED).map(account).collect();
    (RankList(late), accounts)
}

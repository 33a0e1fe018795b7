//! A verdict, as one sentence.

use super::state;
use super::table::ranges;
use ccl::status::{Member, Observed, Verdict, long_wait};

const MOST_CAUSES: usize = 3;
const LONGEST_CYCLE: usize = 8;

pub fn sentence(all: &[Observed], index: usize, verdict: &Verdict) -> String {
    let name = |&Member { communicator, rank }: &Member| match communicator == index {
        true => format!("rank {rank}"),
        false => format!("rank {rank} of communicator {}", communicator + 1),
    };
    match verdict {
        Verdict::Healthy => "Nobody is held up.".into(),
        Verdict::Joining(absent) if absent.is_empty() => "All have come, and are joining.".into(),
        Verdict::Joining(absent) => format!("Still joining, without {} on this host.", ranges(absent)),
        Verdict::Mismatch(error) => format!("The calls don't match: {error}."),
        Verdict::Failed(error) => format!("It has failed: {error}."),
        Verdict::HeldUp(causes) => {
            let told = causes.iter().take(MOST_CAUSES).map(|cause| name(cause) + &account(all, cause));
            let told = Vec::from_iter(told.chain(more(causes.len(), MOST_CAUSES)));
            format!("{} because of {}.", waiters(&all[index]), told.join("; and "))
        }
        Verdict::Deadlock(cycle) => {
            let mut steps = Vec::new();
            for (member, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)).take(LONGEST_CYCLE) {
                let verb = if member.communicator == next.communicator { "waits for" } else { "is busy as" };
                steps.push(format!("{verb} {}", name(next)));
            }
            let rest = more(cycle.len(), LONGEST_CYCLE).map(|more| format!(", and so on for {more}"));
            format!("Deadlock: {} {}{}.", name(&cycle[0]), steps.join(", which "), rest.unwrap_or_default())
        }
    }
}

fn more(count: usize, told: usize) -> Option<String> {
    (count > told).then(|| format!("{} more", count - told))
}

fn waiters(observed: &Observed) -> String {
    let waits = observed.ranks.iter().filter_map(|it| Some((it.rank, long_wait(it)?)));
    let (ranks, times): (Vec<_>, Vec<_>) = waits.unzip();
    let verb = if ranks.len() == 1 { "has waited" } else { "have waited up to" };
    let longest = times.into_iter().max().unwrap_or_default();
    format!("{} {verb} {longest:.1?}", ranges(&ranks).replacen('r', "R", 1))
}

/// What is known of a cause, to follow its name.
fn account(all: &[Observed], cause: &Member) -> String {
    let observed = &all[cause.communicator];
    match observed.rank(cause.rank) {
        None if observed.is_joining => ", which has not joined on this host".into(),
        None => ", which is on another host".into(),
        Some(rank) => {
            let pid = if rank.is_pid_visible { format!(" (pid {})", rank.pid) } else { String::new() };
            let state = state(observed, rank);
            let verb = if matches!(state, "failed" | "left") { "has" } else { "is" };
            format!("{pid}, which {verb} {state} and {}", rank.activity)
        }
    }
}

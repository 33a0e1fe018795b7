//! A communicator's ranks, in few rows however many they are.

use super::{state, wait_of};
use ccl::Rank;
use ccl::status::{Observed, ObservedRank};
use std::collections::BTreeMap;

const MOST_ROWS: usize = 16;
const MOST_RANGES: usize = 8;

pub fn rows(observed: &Observed) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for rank in &observed.ranks {
        let apart = (observed.ranks.len() <= MOST_ROWS).then_some(rank.rank);
        groups.entry((apart, state(observed, rank), detail(rank))).or_default().push(rank);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    if observed.ranks.len() > MOST_ROWS {
        let peers =
            |rank| observed.ranks.iter().filter(|it| state(observed, it) == state(observed, rank)).count();
        groups.sort_by_cached_key(|group| (peers(group[0]), group.len(), group[0].rank));
    }
    let hidden: usize = groups.iter().skip(MOST_ROWS).map(Vec::len).sum();
    let cells = Vec::from_iter(groups.iter().take(MOST_ROWS).map(|group| cells(observed, group)));
    let [a, b, c] = [0, 1, 2].map(|column| cells.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let rows =
        cells.iter().map(|[ranks, pid, state, detail]| format!("{ranks:a$}  {pid:b$}  {state:c$}  {detail}"));
    rows.chain((hidden > 0).then(|| format!("and {hidden} more, which --json shows"))).collect()
}

fn cells(observed: &Observed, group: &[&ObservedRank]) -> [String; 4] {
    let (first, is_one) = (group[0], group.len() == 1);
    let pid = if is_one && first.is_pid_visible { format!("pid {}", first.pid) } else { String::new() };
    let state = match group.iter().filter_map(|it| wait_of(it)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((waited, awaited)) if is_one => format!("waiting {waited:.1}s for {}", ranges(awaited)),
        Some((waited, _)) => format!("waiting up to {waited:.1}s"),
        None => state(observed, first).into(),
    };
    [ranges(&Vec::from_iter(group.iter().map(|it| it.rank))), pid, state, detail(first)]
}

fn detail(rank: &ObservedRank) -> String {
    rank.failure.as_ref().map_or_else(|| rank.activity.to_string(), ToString::to_string)
}

/// Rising ranks, as in "rank 3" or "ranks 0-2, 4-199".
pub fn ranges(ranks: &[Rank]) -> String {
    let runs = Vec::from_iter(ranks.chunk_by(|a, b| a + 1 == *b));
    let name = |run: &&[Rank]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let named = Vec::from_iter(runs.iter().take(MOST_RANGES).map(name)).join(", ");
    match (ranks.len(), runs.iter().skip(MOST_RANGES).map(|run| run.len()).sum::<usize>()) {
        (0, _) => "a rank".into(),
        (1, _) => format!("rank {named}"),
        (_, 0) => format!("ranks {named}"),
        (_, more) => format!("ranks {named} and {more} more"),
    }
}

//! A report's findings in plain words.

use super::{HostRanks, Lateness, Report, SlowLink, Unfinished};
use crate::analysis::share;
use crate::words::{bytes, count, digits, percent, seconds};
use ccl_core::RankList;

/// Beyond this many, stragglers and hosts get no words of their own.
const MOST_DESCRIBED: usize = 8;

pub struct Finding {
    pub headline: String,
    pub details: Vec<String>,
    pub is_trouble: bool,
}

fn trouble(headline: String, details: Vec<String>) -> Finding {
    Finding { headline, details, is_trouble: true }
}

fn list(ranks: &[usize]) -> RankList {
    RankList(ranks.to_vec())
}

impl Report {
    pub(super) fn title(&self) -> String {
        let (ranks, hosts) = (count(self.ranks.len() as u64, "rank"), count(self.hosts as u64, "host"));
        let calls = count(self.calls as u64, "call");
        format!("{}: {ranks} on {hosts}, {calls} in {}", self.program, seconds(self.seconds))
    }

    /// The most important first. There is at least one.
    pub(super) fn findings(&self) -> Vec<Finding> {
        let mut findings =
            Vec::from_iter(self.lateness.iter().take(MOST_DESCRIBED).map(|it| self.straggler(it)));
        if let Some(rest @ [_, ..]) = self.lateness.get(MOST_DESCRIBED..) {
            let cost = self.cost(rest.iter().map(|it| it.cost_seconds).sum());
            let ranks = RankList(rest.iter().map(|it| it.rank).collect());
            findings
                .push(trouble(format!("The job is also held back by {ranks}, which {cost}."), Vec::new()));
        }
        if let Some(last) = findings.last_mut().filter(|_| !self.held_up.is_empty()) {
            last.details
                .push(format!("Late too, but only from being kept waiting: {}.", list(&self.held_up)));
        }
        findings.extend(self.slow_links.iter().take(MOST_DESCRIBED).map(|link| self.slow_link(link)));
        if !self.underworked.is_empty() {
            let ranks = list(&self.underworked);
            findings
                .push(trouble(format!("The work is uneven: most ranks have more than {ranks}."), Vec::new()));
        }
        let is_clear = findings.is_empty();
        if let Some(starvation) = &self.short_of_cores {
            let is_all = starvation.ranks.len() == self.ranks.len();
            let ranks = if is_all { "all ranks".into() } else { list(&starvation.ranks).to_string() };
            let detail = format!("Ready to run, but pushed aside by other threads: {ranks}.");
            let headline = format!("Ranks wait for cores, which {}.", self.cost(starvation.cost_seconds));
            findings.push(trouble(headline, vec![detail]));
        }
        let absent = self.unfinished.iter().map(|call| &call.absent).find(|absent| !absent.is_empty());
        if !self.unfinished.is_empty() {
            let cause = absent.map_or(String::new(), |ranks| format!(", for lack of {}", list(ranks)));
            let details = self.unfinished.iter().map(stuck).collect();
            findings.insert(0, trouble(format!("Some calls did not finish{cause}."), details));
        }
        if is_clear && absent.is_none() {
            findings.push(self.all_clear(findings.is_empty()));
        }
        findings
    }

    fn cost(&self, cost: f64) -> String {
        format!("costs {}, {} of the job's time", seconds(cost), percent(share(cost, self.seconds).min(1.0)))
    }

    fn straggler(&self, it: &Lateness) -> Finding {
        let headline = format!(
            "The job is held back by rank {} on {}, which {}.",
            it.rank,
            it.host,
            self.cost(it.cost_seconds)
        );
        let (calls, mean) = (count(it.calls as u64, "call"), seconds(it.late_seconds / it.late_calls as f64));
        let mut details =
            vec![format!("It was late for {} of its {calls}, by {mean} on average.", it.late_calls)];
        if it.without_core_seconds >= 0.1 * it.cost_seconds {
            let stretch = seconds(it.without_core_seconds);
            details.push(format!("Waiting for a core to do its extra work added {stretch}."));
        }
        details.extend(it.range.iter().map(|range| format!("It spends the extra time in \"{range}\".")));
        details.extend(it.late_in.iter().map(|calls| {
            let size = if calls.bytes == 0 { String::new() } else { format!(" of {}", bytes(calls.bytes)) };
            let (times, total) = (count(calls.late_calls, "time"), seconds(calls.late_seconds));
            format!(
                "Late for {}{size} on communicator {}: {times}, {total} in all.",
                calls.collective, calls.communicator
            )
        }));
        trouble(headline, details)
    }

    fn slow_link(&self, link: &SlowLink) -> Finding {
        let host = |host: &HostRanks| format!("{} ({})", host.name, list(&host.ranks));
        let place = match &link.hosts[..] {
            [only] => format!("of {}", host(only)),
            [first, second] => format!("between {} and {}", host(first), host(second)),
            all if all.len() > MOST_DESCRIBED => format!("among {} hosts", all.len()),
            all => format!("among {}", Vec::from_iter(all.iter().map(|it| &*it.name)).join(", ")),
        };
        let (calls, mean, rate) = (count(link.calls, "call"), seconds(link.mean_seconds), digits(link.busbw));
        trouble(
            format!(
                "The job is held back by a slow network link {place}, which {}.",
                self.cost(link.cost_seconds)
            ),
            vec![format!(
                "With all ranks there, {calls} still took {mean} each, at {rate} GB/s of bus bandwidth."
            )],
        )
    }

    fn all_clear(&self, is_alone: bool) -> Finding {
        let clear =
            |headline: &str, details| Finding { headline: headline.into(), details, is_trouble: false };
        if self.calls == 0 {
            return clear("There are no calls to judge by.", Vec::new());
        }
        let mean = |time: fn(&super::RankRow) -> f64| {
            percent(share(self.ranks.iter().map(time).sum::<f64>() / self.ranks.len() as f64, self.seconds))
        };
        let (waiting, moving) = (mean(|rank| rank.waiting_seconds), mean(|rank| rank.moving_seconds));
        let usual =
            format!("On average a rank waits for others {waiting} of the time, and moves data {moving}.");
        let turns = self
            .taking_turns_seconds
            .map(|cost| format!("Ranks take turns at being late, which {}.", self.cost(cost)));
        let headline = if is_alone {
            "No rank holds the job back."
        } else {
            "Apart from that, no rank holds the job back."
        };
        clear(headline, turns.into_iter().chain([usual]).collect())
    }

    /// What limits the findings.
    pub(super) fn remarks(&self) -> Vec<String> {
        let clocks = match self.clocks {
            1 => "All ranks' times are from one clock, so they need no aligning.".into(),
            clocks => format!(
                "The {clocks} clocks are aligned to within {}, if their rates differ by at most {} ppm.",
                seconds(self.clock_error_seconds),
                self.assumed_drift_ppm
            ),
        };
        self.caveats.iter().cloned().chain([clocks]).collect()
    }
}

fn stuck(call: &Unfinished) -> String {
    let Unfinished { communicator, collective, sequence, .. } = call;
    let (fate, ranks) = (if call.has_failed { "failed" } else { "never ended" }, list(&call.ranks));
    let absent = if call.absent.is_empty() {
        String::new()
    } else {
        format!(" There is no record of it on {}.", list(&call.absent))
    };
    format!("Call {sequence} of communicator {communicator}, {collective}, {fate} on {ranks}.{absent}")
}

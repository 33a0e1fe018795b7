//! Running the analyses, and filling a report with their results.

use super::{BandwidthRow, CommunicatorRow, HostRanks, LateCalls, Lateness, RankRow, Report, SlowLink};
use super::{Starvation, Unfinished};
use crate::Progress;
use crate::analysis::blame::{self, Account};
use crate::analysis::heat::Heat;
use crate::analysis::ledger::Ledger;
use crate::analysis::links::{Inspector, Place};
use crate::analysis::stragglers::Judge;
use crate::analysis::{NOTABLE_SHARE, bandwidth, share};
use crate::format::Flags;
use crate::trace::{Trace, seconds};
use crate::waits::Waits;
use std::collections::BTreeSet;

/// How many kinds of call are listed for a straggler, and how many calls that never ended.
const MOST_LISTED: usize = 5;

impl Report {
    /// Analyses a trace.
    pub fn new(trace: &Trace, progress: Progress) -> Self {
        progress("finding causes", 0.0);
        let waits = Waits::new(trace);
        let (ledger, mut heat) = (Ledger::new(&waits), Heat::new(trace));
        let accounts = blame::settle(&ledger, &mut heat, progress);
        let judge = Judge::new(&ledger, &accounts);
        let (stragglers, underworked) = judge.verdict();
        progress("measuring links", 0.0);
        let inspector = Inspector::new(&waits);
        let starved_moving = Vec::from_iter((0..accounts.len()).map(|rank| ledger.starved_moving(rank)));
        let row = |(rank, account)| rank_row(trace, &judge, rank, account, starved_moving[rank]);
        let named = BTreeSet::from_iter(&stragglers);
        let others = (0..accounts.len()).filter(|rank| !named.contains(rank));
        let mut report = Self {
            program: trace.process_of(0).about.program.clone(),
            stragglers: trace.numbers(stragglers.iter().copied()),
            summary: Vec::new(),
            caveats: trace.caveats.clone(),
            start_seconds: seconds(trace.window.start as f64),
            seconds: seconds((trace.window.end - trace.window.start) as f64),
            hosts: BTreeSet::from_iter(&inspector.hosts).len(),
            calls: trace.calls.len(),
            lost_events: trace.lost_events(),
            clocks: trace.clocks.len(),
            clock_error_seconds: trace.clock_error(),
            assumed_drift_ppm: trace
                .clocks
                .iter()
                .map(|it| (it.assumed_drift() * 1e6).round())
                .fold(0.0, f64::max),
            lateness: stragglers.iter().map(|&rank| lateness(trace, &judge, rank, &accounts[rank])).collect(),
            held_up: trace.numbers(judge.messengers().filter(|it| !named.is_empty() && !named.contains(it))),
            taking_turns_seconds: judge.cost_of_turns(others).filter(|_| underworked.is_empty()).map(seconds),
            underworked: trace.numbers(underworked),
            short_of_cores: starvation(trace, &judge, &starved_moving),
            slow_links: slow_links(trace, &inspector, &judge),
            unfinished: unfinished(trace),
            ranks: accounts.iter().enumerate().map(row).collect(),
            communicators: communicators(trace),
            bandwidth: bandwidth(&waits),
            heat,
        };
        report.summary = report.findings().into_iter().map(|finding| finding.headline).collect();
        report
    }
}

fn lateness(trace: &Trace, judge: &Judge, rank: usize, account: &Account) -> Lateness {
    let mut delays = Vec::from_iter(&account.delays);
    delays.sort_by(|a, b| b.1.nanoseconds.total_cmp(&a.1.nanoseconds));
    let longest = delays.first().map_or(0.0, |it| it.1.nanoseconds);
    delays.retain(|it| it.1.nanoseconds >= NOTABLE_SHARE * longest);
    let late_in = delays.into_iter().take(MOST_LISTED).map(|((communicator, class), delays)| LateCalls {
        communicator: communicator + 1,
        collective: class.collective.to_string(),
        bytes: delays.most_bytes,
        late_calls: delays.count,
        late_seconds: seconds(delays.nanoseconds),
    });
    Lateness {
        rank: trace.ranks[rank].number,
        host: trace.process_of(rank).about.host.clone(),
        calls: trace.ranks[rank].all_calls().len(),
        late_calls: account.times_late(),
        late_seconds: seconds(account.delay()),
        cost_seconds: seconds(judge.cost(rank)),
        without_core_seconds: seconds(judge.stretch(rank)),
        range: judge.range_at_fault(rank).map(|name| trace.range_names[name as usize].clone()),
        late_in: late_in.collect(),
    }
}

fn starvation(trace: &Trace, judge: &Judge, starved_moving: &[f64]) -> Option<Starvation> {
    // Ranks move data at the same time, so that costs the job about their mean.
    let cost =
        |(rank, moving): (usize, &f64)| judge.starvation_cost(rank) + moving / trace.ranks.len() as f64;
    let costs = Vec::from_iter(starved_moving.iter().enumerate().map(cost));
    let (total, most) = (costs.iter().sum(), costs.iter().copied().fold(0.0, f64::max));
    let ranks = trace.numbers((0..costs.len()).filter(|&rank| costs[rank] >= most / 3.0));
    judge.is_notable(total).then(|| Starvation { ranks, cost_seconds: seconds(total) })
}

fn slow_links(trace: &Trace, inspector: &Inspector, judge: &Judge) -> Vec<SlowLink> {
    let describe = |host: usize| HostRanks {
        name: trace.process_of(host).about.host.clone(),
        ranks: trace.numbers((0..trace.ranks.len()).filter(|&rank| inspector.hosts[rank] == host)),
    };
    let found =
        inspector.find_slow_links().into_iter().filter(|(_, slowness)| judge.is_notable(slowness.excess));
    let mut links = Vec::from_iter(found.map(|(place, slowness)| SlowLink {
        hosts: match place {
            Place::Host(host) => vec![describe(host)],
            Place::Among(hosts) => hosts.into_iter().map(describe).collect(),
        },
        calls: slowness.meetings,
        mean_seconds: seconds(slowness.moving) / slowness.meetings as f64,
        busbw: share(slowness.bus_bytes, slowness.moving),
        // Calls of different communicators may be slow at the same time.
        cost_seconds: seconds(slowness.excess.min((trace.window.end - trace.window.start) as f64)),
    }));
    links.sort_by(|a, b| b.cost_seconds.total_cmp(&a.cost_seconds));
    links
}

/// The earliest calls that failed or never ended.
fn unfinished(trace: &Trace) -> Vec<Unfinished> {
    let has = |call: u32, flags| trace.kind_of(call).flags.intersects(flags);
    let is_stuck = |&call: &u32| has(call, Flags::FAILED | Flags::UNFINISHED);
    let mut meetings = Vec::from_iter(trace.meetings.iter().filter(|meeting| meeting.iter().any(is_stuck)));
    meetings.sort_by_key(|meeting| trace.start_of(meeting[0]));
    let describe = |meeting: &[u32]| {
        let (kind, communicator) = (trace.kind_of(meeting[0]), trace.member_of(meeting[0]).communicator);
        Unfinished {
            communicator: communicator + 1,
            collective: kind.name.to_string(),
            sequence: trace.call(meeting[0]).sequence,
            ranks: trace.numbers(meeting.iter().copied().filter(is_stuck).map(|call| trace.rank_of(call))),
            absent: trace.numbers(trace.absent_from(meeting)),
            has_failed: meeting.iter().any(|&call| has(call, Flags::FAILED)),
        }
    };
    meetings.into_iter().take(MOST_LISTED).map(describe).collect()
}

fn rank_row(trace: &Trace, judge: &Judge, rank: usize, account: &Account, starved_moving: f64) -> RankRow {
    let (process, spent) = (trace.process_of(rank), judge.totals[rank]);
    RankRow {
        rank: trace.ranks[rank].number,
        host: process.about.host.clone(),
        pid: process.about.pid,
        calls: trace.ranks[rank].all_calls().len(),
        own_seconds: seconds(spent.own),
        without_core_seconds: seconds(spent.starved + starved_moving),
        waiting_seconds: seconds(spent.waiting),
        moving_seconds: seconds((spent.moving - starved_moving).max(0.0)),
        late_calls: account.times_late(),
        cost_seconds: seconds(judge.cost(rank)),
        has_ended: process.is_closed,
    }
}

fn communicators(trace: &Trace) -> Vec<CommunicatorRow> {
    let rows = trace.communicators.iter().zip(1..).map(|(communicator, number)| CommunicatorRow {
        number,
        size: communicator.size,
        ranks: communicator
            .members
            .iter()
            .map(|&member| trace.ranks[trace.members[member].rank].number)
            .collect(),
    });
    rows.collect()
}

fn bandwidth(waits: &Waits) -> Vec<BandwidthRow> {
    let rows = bandwidth::measure(waits).into_iter().map(|((class, ranks), traffic)| {
        let kinds = || traffic.kinds.iter().map(|&kind| &waits.trace.kinds[kind as usize]);
        BandwidthRow {
            collective: class.collective.to_string(),
            least_bytes: traffic.least_bytes,
            most_bytes: traffic.most_bytes,
            ranks,
            calls: traffic.meetings,
            algorithms: kinds().map(|kind| kind.algorithm.to_string()).collect(),
            transports: kinds().map(|kind| waits.trace.transport(kind)).collect(),
            mean_waiting_seconds: seconds(traffic.waiting) / traffic.meetings as f64,
            mean_moving_seconds: seconds(traffic.moving) / traffic.meetings as f64,
            busbw: share(traffic.bus_bytes, traffic.moving),
        }
    });
    rows.collect()
}

//! Times the real plans of all ranks, fragment by fragment, on simulated cores and links.
//!
//! It shares its prices with the cost model, and nothing else. A rank does one thing at a time, and so does each
//! direction of a host's link.

use crate::layout::Call;
use ccl_algo::check::Wiring;
use ccl_algo::cost::{FRAGMENT, SHARED_MEMORY};
use ccl_core::plan::Plan;
use ccl_core::schedule::Place;
use ccl_core::{Collective, Network, Rank, Topology};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// In nanoseconds.
type Time = u64;

/// Of things that could happen at one time, the earlier fragment goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    fragment: usize,
    rank: Rank,
    task: usize,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// A message for the task starts to reach its host's link.
    Reaches,
    /// One of the things that the task waits for has happened.
    Released,
}

/// A call's plans, ready to be timed at any size.
pub struct Replay<'a> {
    topology: &'a Topology,
    collective: Collective,
    plans: Vec<Plan>,
    wiring: Wiring,
    /// By rank and task.
    followers: Vec<Vec<Vec<usize>>>,
}

impl<'a> Replay<'a> {
    pub fn new(call: Call, topology: &'a Topology) -> Self {
        let plans = call.plans(topology, |_| false);
        let followers_in = |plan: &Plan| {
            let mut followers = vec![Vec::new(); plan.tasks.len()];
            for (index, task) in plan.tasks.iter().enumerate() {
                task.follows.iter().for_each(|&earlier| followers[earlier].push(index));
            }
            followers
        };
        let (wiring, followers) = (Wiring::new(&plans).unwrap(), plans.iter().map(followers_in).collect());
        Self { topology, collective: call.collective, plans, wiring, followers }
    }

    /// The seconds until the last rank has finished a call whose count covers `bytes`.
    pub fn time(&self, bytes: usize) -> f64 {
        let Self { topology, plans, .. } = self;
        let is_cut =
            matches!(self.collective, Collective::Allreduce | Collective::Reduce | Collective::Broadcast);
        let block = if is_cut { bytes.div_ceil(plans[0].input_blocks) } else { bytes };
        let fragments = block.div_ceil(FRAGMENT).max(1);
        let moving = |way: Network| (block / fragments) as u64 * 1_000_000_000 / way.bytes_per_second;
        let handling = |way: Network| way.overhead.as_nanos() as Time + moving(SHARED_MEMORY);
        let network = topology.network();

        // By rank, then by task and fragment. Each also waits for the start, or for the fragment before it.
        let needs = |plan: &Plan| {
            let needs = plan.tasks.iter().map(|task| 1 + task.receives.len() + task.follows.len());
            Vec::from_iter(needs.flat_map(|needs| std::iter::repeat_n(needs as u16, fragments)))
        };
        let mut awaited: Vec<_> = plans.iter().map(needs).collect();
        let mut core_free = vec![0; topology.size()];
        let [mut out_free, mut in_free] = [(); 2].map(|()| vec![0; topology.hosts().len()]);
        let mut events = BinaryHeap::new();
        for (rank, plan) in plans.iter().enumerate() {
            let start = |task| Reverse((0, Event { fragment: 0, rank, task, kind: Kind::Released }));
            events.extend((0..plan.tasks.len()).map(start));
        }
        while let Some(Reverse((now, event))) = events.pop() {
            let (Event { fragment, rank, task: index, kind }, host) = (event, topology.host_of(event.rank));
            let mut at = |time: Time, event| events.push(Reverse((time, event)));
            if kind == Kind::Reaches {
                in_free[host] = now.max(in_free[host]) + moving(network);
                at(in_free[host], Event { kind: Kind::Released, ..event });
                continue;
            }
            awaited[rank][index * fragments + fragment] -= 1;
            if awaited[rank][index * fragments + fragment] > 0 {
                continue;
            }
            let (task, core) = (&plans[rank].tasks[index], &mut core_free[rank]);
            let is_remote = |peer| topology.host_of(peer) != host;
            *core = now.max(*core);
            for &source in &task.sources {
                match source {
                    Place::Peer(peer) if is_remote(peer) => *core += handling(network),
                    Place::Peer(_) => *core += handling(SHARED_MEMORY),
                    _ if task.target.is_some() || task.fold.is_some() => *core += moving(SHARED_MEMORY),
                    _ => {}
                }
            }
            // All peers on this host read one copy.
            let receivers = &self.wiring.receivers(rank)[task.sends.clone()];
            *core += handling(SHARED_MEMORY) * Time::from(receivers.iter().any(|to| !is_remote(to.rank)));
            for to in receivers {
                let arrival = Event { rank: to.rank, task: to.task, ..event };
                if is_remote(to.rank) {
                    *core += handling(network);
                    let leaves = out_free[host].max(*core);
                    out_free[host] = leaves + moving(network);
                    at(leaves + network.latency.as_nanos() as Time, Event { kind: Kind::Reaches, ..arrival });
                } else {
                    at(*core + SHARED_MEMORY.latency.as_nanos() as Time, arrival);
                }
            }
            self.followers[rank][index].iter().for_each(|&task| at(*core, Event { task, ..event }));
            if fragment + 1 < fragments {
                // Flow control keeps a sender from queueing a whole message at its link.
                let sends_afar = receivers.iter().any(|to| is_remote(to.rank));
                let room = if sends_afar { out_free[host].saturating_sub(2 * moving(network)) } else { 0 };
                at(room.max(*core), Event { fragment: fragment + 1, ..event });
            }
        }
        assert!(awaited.iter().flatten().all(|&needs| needs == 0), "every fragment has run");
        core_free.into_iter().max().unwrap() as f64 * 1e-9
    }
}

//! Which receive each send meets.

use ccl_core::Rank;
use ccl_core::plan::{Plan, Port};

/// The receiving end of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Receiver {
    /// The rank that receives.
    pub rank: Rank,
    /// The index of its task.
    pub task: usize,
    /// The index among its [`Plan::receives`].
    pub port: usize,
}

/// The transfers among the plans of all ranks.
pub struct Wiring(Vec<Vec<Receiver>>);

impl Wiring {
    /// Fails if a message is never received.
    pub fn new(plans: &[Plan]) -> Result<Self, String> {
        let sorted_receives = |(rank, plan): (Rank, &Plan)| {
            let mut ends = Vec::with_capacity(plan.receives.len());
            for (task, ports) in plan.tasks.iter().map(|task| task.receives.clone()).enumerate() {
                ends.extend(ports.map(|port| (plan.receives[port], Receiver { rank, task, port })));
            }
            ends.sort_unstable_by_key(|&(port, _)| port);
            ends
        };
        let receives: Vec<_> = plans.iter().enumerate().map(sorted_receives).collect();
        let meet = |sender: Rank, Port { peer, lane }| {
            let found = receives[peer].binary_search_by_key(&Port { peer: sender, lane }, |&(port, _)| port);
            found
                .map(|at| receives[peer][at].1)
                .map_err(|_| format!("rank {peer} never receives a message of rank {sender}"))
        };
        let wire = |(rank, plan): (Rank, &Plan)| plan.sends.iter().map(|&port| meet(rank, port)).collect();
        plans.iter().enumerate().map(wire).collect::<Result<_, _>>().map(Self)
    }

    /// For each of `rank`'s [`Plan::sends`], where it arrives.
    pub fn receivers(&self, rank: Rank) -> &[Receiver] {
        &self.0[rank]
    }
}

//! Topologies, and the plans of all their ranks.

use ccl_core::plan::{Plan, Variant};
use ccl_core::{Algorithm, Caches, Collective, Network, Rank, Seat, Topology};

pub const CACHES: Caches = Caches { l1: 32 << 10, l2: 1 << 20, last: 32 << 20, sharers: 8 };

/// Ranks at the hosts and NUMA nodes that `place` names, with a core each.
pub fn seated(ranks: usize, network: Network, place: impl FnMut(Rank) -> (usize, Option<u32>)) -> Topology {
    let mut numbers = std::collections::HashMap::new();
    let seat = |(name, node)| {
        let next = numbers.len() as u32;
        Seat { host: *numbers.entry(name).or_insert(next), node }
    };
    Topology::across(&Vec::from_iter((0..ranks).map(place).map(seat)), ranks, CACHES, network)
}

pub fn one_host(ranks: usize, mut node: impl FnMut(Rank) -> Option<u32>) -> Topology {
    seated(ranks, Network::TCP, |rank| (0, node(rank)))
}

/// Hosts with these numbers of consecutive ranks.
pub fn hosts(sizes: &[usize], network: Network) -> Topology {
    let host_of: Vec<_> = sizes.iter().enumerate().flat_map(|(host, &size)| vec![host; size]).collect();
    seated(host_of.len(), network, |rank| (host_of[rank], None))
}

/// 4096 ranks on 604 hosts of 1 to 12.
pub fn ragged_sizes() -> Vec<usize> {
    let mut sizes: Vec<_> = (0..600).map(|host| [8, 4, 12, 1, 8, 7, 8, 6][host % 8]).collect();
    sizes.extend([12, 12, 12, 10]);
    assert_eq!(sizes.iter().sum::<usize>(), 4096);
    sizes
}

/// The arguments that plans depend on.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub collective: Collective,
    pub algorithm: Algorithm,
    pub root: Rank,
    pub widens: bool,
}

impl Call {
    pub fn new(collective: Collective, algorithm: Algorithm) -> Self {
        Self { collective, algorithm, root: 0, widens: false }
    }

    pub fn plans(self, topology: &Topology, in_place: impl Fn(Rank) -> bool) -> Vec<Plan> {
        let Self { collective, algorithm, root, widens } = self;
        let plan = |rank| {
            // Off the root, a rooted collective uses one buffer.
            let in_place = in_place(rank) && (rank == root || !collective.is_rooted());
            let schedule = ccl_algo::schedule(collective, algorithm, topology, rank, root);
            Plan::new(&schedule, rank, Variant { in_place, widens })
        };
        (0..topology.size()).map(plan).collect()
    }
}

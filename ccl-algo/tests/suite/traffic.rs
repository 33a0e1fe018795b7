//! What the plans ask of the network and of memory. docs/algorithms.md states these figures.

use crate::layout::{Call, hosts, ragged_sizes, seated};
use ccl_core::plan::{Plan, Port};
use ccl_core::{Algorithm, Algorithm::*, Collective, Collective::*, Network, Rank, Topology};
use std::collections::HashSet;

#[derive(Debug)]
struct Traffic {
    /// The most peers on other hosts that a rank has.
    peers: usize,
    /// The most that a host's link carries one way, in units of the call's count.
    link: f64,
    /// The least and the most that a rank sends to other hosts and receives from them.
    shares: [f64; 2],
    scratch_blocks: usize,
    tasks: usize,
}

fn traffic(collective: Collective, algorithm: Algorithm, topology: &Topology) -> Traffic {
    let plans =
        Call { root: topology.size() / 2, ..Call::new(collective, algorithm) }.plans(topology, |_| false);
    let cut = if matches!(collective, Allgather | ReduceScatter) { 1 } else { plans[0].input_blocks } as f64;
    let afar = |rank: Rank, ports: &[Port]| {
        let peers = ports.iter().map(|port| port.peer);
        Vec::from_iter(peers.filter(|&peer| topology.host_of(peer) != topology.host_of(rank)))
    };
    let both_ways = |(rank, plan): (Rank, &Plan)| [afar(rank, &plan.sends), afar(rank, &plan.receives)];
    let by_rank: Vec<_> = plans.iter().enumerate().map(both_ways).collect();
    let carried =
        |ranks: &[Rank], way: usize| ranks.iter().map(|&rank| by_rank[rank][way].len()).sum::<usize>();
    let links = topology.hosts().iter().flat_map(|ranks| [carried(ranks, 0), carried(ranks, 1)]);
    let shares = by_rank.iter().map(|[sent, received]| sent.len() + received.len());
    Traffic {
        peers: by_rank.iter().map(|ways| HashSet::<Rank>::from_iter(ways.concat()).len()).max().unwrap(),
        link: links.max().unwrap() as f64 / cut,
        shares: [shares.clone().min(), shares.max()].map(|share| share.unwrap() as f64 / cut),
        scratch_blocks: plans.iter().map(|plan| plan.scratch_blocks).max().unwrap(),
        tasks: plans.iter().map(|plan| plan.tasks.len()).max().unwrap(),
    }
}

#[test]
fn up_to_8_hosts_carry_the_least_possible_and_their_ranks_equal_shares() {
    for (count, each) in (2..=8).flat_map(|count| [(count, 1), (count, 3), (count, 8)]) {
        // The ranks are dealt to the hosts in turn.
        let topology = seated(count * each, Network::TCP, |rank| (rank % count, None));
        let Traffic { peers, link, shares, .. } = traffic(Allreduce, Blockwise, &topology);
        assert_eq!((peers, link, shares[0]), (count - 1, (2 * count - 2) as f64 / count as f64, shares[1]));
        assert_eq!(traffic(Broadcast, Blockwise, &topology).link, 1.0);
        for collective in [Allgather, ReduceScatter] {
            let Traffic { peers, link, .. } = traffic(collective, Hierarchical, &topology);
            assert_eq!((peers, link), (count - 1, ((count - 1) * each) as f64));
        }
    }
}

#[test]
fn large_allreduces_match_the_documented_table() {
    for (sizes, expected) in [
        (vec![8, 8, 3], (7, "1.33", 6, 51)),
        (vec![8; 9], (8, "1.88", 8, 135)),
        (vec![1; 33], (32, "1.97", 16, 79)),
        (vec![8; 64], (6, "1.97", 10, 137)),
        (vec![8; 512], (9, "2.02", 13, 140)),
        (vec![1; 4096], (12, "2.16", 22, 85)),
        (ragged_sizes(), (29, "2.09", 20, 83)),
    ] {
        let found = traffic(Allreduce, Blockwise, &hosts(&sizes, Network::TCP));
        assert_eq!(
            (found.peers, &*format!("{:.2}", found.link), found.scratch_blocks, found.tasks),
            expected
        );
        assert!(found.shares[0] > 0.0, "every rank carries a share");
    }
}

#[test]
fn other_calls_have_few_peers_at_any_number_of_hosts() {
    for count in (2..=40).chain([65, 100, 513]) {
        let topology = hosts(&vec![2; count], Network::TCP);
        let levels = count.next_power_of_two().ilog2() as usize;
        assert!(traffic(Allreduce, RecursiveDoubling, &topology).peers <= 2 * levels);
        assert_eq!(traffic(Allreduce, Tree, &topology).peers, levels);
        assert!(traffic(Broadcast, Tree, &topology).peers <= levels);
        assert!(traffic(Broadcast, Blockwise, &topology).link <= 1.2);
        assert_eq!(traffic(Broadcast, Ring, &topology).link, 1.0);
        let Traffic { peers, link, .. } = traffic(Allreduce, DoubleTree, &topology);
        assert!(peers <= 4 && link <= 2.0);
    }
    let Traffic { peers, link, .. } = traffic(Allgather, Hierarchical, &hosts(&[2; 64], Network::TCP));
    assert_eq!((peers, link), (6, 126.0));
}

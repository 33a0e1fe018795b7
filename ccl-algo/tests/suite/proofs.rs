//! Runs the checker on every algorithm, and on planted faults to show that it finds them.

use crate::layout::{Call, hosts, one_host, ragged_sizes, seated};
use ccl_algo::check::check;
use ccl_algo::schedule;
use ccl_core::plan::{Plan, Variant};
use ccl_core::schedule::{Place, Schedule};
use ccl_core::{Algorithm, Algorithm::*, Collective, Collective::*, Network, Rank, Stage, Topology};

fn prove(call: Call, topology: &Topology, in_place: impl Fn(Rank) -> bool) {
    if let Err(fault) =
        check(call.collective, call.algorithm, topology, call.root, &call.plans(topology, in_place))
    {
        panic!("{call:?} on hosts {:?} in groups {:?}: {fault}", topology.hosts(), topology.groups());
    }
}

fn prove_all(topology: &Topology, roots: &[Rank], in_place: impl Fn(Rank) -> bool) {
    for &collective in Collective::ALL.iter().filter(|c| !c.is_uneven() && !c.is_point_to_point()) {
        for &algorithm in Algorithm::of(collective).iter().chain(collective.reduces().then_some(&Chain)) {
            for &root in if collective.is_rooted() { roots } else { &[0] } {
                for &widens in if collective.reduces() { &[false, true][..] } else { &[false] } {
                    prove(Call { collective, algorithm, root, widens }, topology, &in_place);
                }
            }
        }
    }
}

#[test]
fn every_algorithm_at_1_to_33_ranks_on_one_host() {
    let mut random = fastrand::Rng::with_seed(1);
    for ranks in 1..=33 {
        prove_all(&one_host(ranks, |_| None), &Vec::from_iter(0..ranks), |_| false);
        let layouts = [
            one_host(ranks, |_| None),
            one_host(ranks, |rank| Some(rank as u32)),
            one_host(ranks, |rank| Some(rank as u32 % 2)),
            one_host(ranks, |_| random.u32(0..6).checked_sub(1)),
        ];
        for layout in &layouts {
            prove_all(layout, &[0, ranks - 1], |_| true);
            prove_all(layout, &[ranks / 2], |rank| rank % 3 == 1);
        }
    }
}

#[test]
fn every_algorithm_at_2_to_33_ranks_on_random_hosts() {
    let mut random = fastrand::Rng::with_seed(2);
    for ranks in 2..=33 {
        prove_all(&hosts(&vec![1; ranks], Network::TCP), &[0, ranks / 2, ranks - 1], |rank| rank % 2 == 0);
        for most_hosts in [2, 3, 5, 7, 12, 20, 40] {
            // The lesser of two draws makes some hosts much fuller than others.
            let place = |_| {
                (random.usize(..most_hosts).min(random.usize(..most_hosts)), random.u32(0..4).checked_sub(1))
            };
            let (layout, in_place) = (seated(ranks, Network::TCP, place), random.u64(..));
            prove_all(&layout, &[random.usize(..ranks), random.usize(..ranks)], |rank| {
                in_place >> rank & 1 == 1
            });
        }
    }
}

#[test]
fn every_algorithm_at_hundreds_of_ranks() {
    prove_all(&one_host(128, |rank| Some(rank as u32 / 16)), &[77], |_| false);
    prove_all(&one_host(200, |rank| Some(rank as u32 % 6)), &[199], |_| true);
    for algorithm in [RecursiveDoubling, Tree, Blockwise] {
        prove(Call::new(Allreduce, algorithm), &one_host(385, |_| None), |rank| rank % 2 == 0);
    }
    prove_all(&seated(130, Network::TCP, |rank| (rank % 65, None)), &[64], |_| true);
    prove_all(&hosts(&[70, 1, 40], Network::TCP), &[70], |rank| rank % 2 == 0);
}

/// All but those whose plans together grow with the square of the ranks.
fn prove_at_4096_ranks(sizes: &[usize], widens: bool) {
    let topology = hosts(sizes, Network::TCP);
    for collective in [Allreduce, Reduce, Broadcast, Barrier, Gather, Scatter] {
        for &algorithm in
            Algorithm::of(collective).iter().filter(|&&by| (collective, by) != (Allreduce, Ring))
        {
            prove(Call { collective, algorithm, root: 3001, widens }, &topology, |rank| rank % 2 == 1);
        }
    }
}

#[test]
fn on_512_hosts_of_8_ranks() {
    prove_at_4096_ranks(&[8; 512], true);
}

#[test]
fn on_4096_hosts_of_1_rank() {
    prove_at_4096_ranks(&[1; 4096], false);
}

#[test]
fn on_4096_ranks_of_ragged_hosts() {
    prove_at_4096_ranks(&ragged_sizes(), true);
}

#[test]
fn two_hosts_of_one_rank_run_the_schedules_of_one_host() {
    let (apart, together) = (hosts(&[1, 1], Network::TCP), one_host(2, |_| None));
    for (collective, algorithm) in
        [(Allreduce, RecursiveDoubling), (Allreduce, Tree), (Allreduce, Blockwise), (Reduce, Tree)]
    {
        for rank in 0..2 {
            let [apart, together] =
                [&apart, &together].map(|on| schedule(collective, algorithm, on, rank, 1));
            assert_eq!((apart.scratch_blocks, apart), (0, together));
        }
    }
}

#[test]
fn elements_are_widened_only_where_accumulators_are_wider() {
    let topology = hosts(&[2, 1], Network::TCP);
    let folds = |widens| {
        let plans = Call { widens, ..Call::new(Reduce, Tree) }.plans(&topology, |_| false);
        assert_eq!(plans[2].tasks[0].fold, None, "a lone rank sends its elements");
        (Vec::from_iter(plans[0].tasks.iter().flat_map(|task| task.fold)), plans[0].scratch_blocks)
    };
    assert_eq!(folds(true), (vec![Stage::First, Stage::First, Stage::Last], 2));
    assert_eq!(folds(false), (vec![Stage::First, Stage::Last], 1));
}

#[test]
fn a_direct_call_is_a_barrier_that_touches_no_buffer() {
    for topology in [hosts(&[3, 1, 9], Network::TCP), hosts(&[1; 11], Network::TCP), one_host(20, |_| None)] {
        let best = ccl_algo::Selection::new(&topology, &[]).choose(Barrier, 0);
        let [barrier, direct] = [Call::new(Barrier, best), Call::new(Alltoallv, Direct)]
            .map(|call| call.plans(&topology, |_| false));
        for (barrier, direct) in barrier.iter().zip(direct) {
            assert_eq!(
                (&barrier.sends, &barrier.receives, 0),
                (&direct.sends, &direct.receives, direct.scratch_blocks)
            );
            for (index, task) in direct.tasks.iter().enumerate() {
                let mut places = task.sources.iter().chain(&task.target).chain([&task.extent]);
                assert!(places.all(|place| matches!(place, Place::Empty | Place::Peer(_))));
                let waits = |&earlier: &usize| precedes(&direct, earlier, index);
                assert!(barrier.tasks[index].follows.iter().all(waits));
            }
        }
    }
}

fn precedes(plan: &Plan, earlier: usize, later: usize) -> bool {
    plan.tasks[later].follows.iter().any(|&task| task == earlier || precedes(plan, earlier, task))
}

/// What the checker says of a three-rank allreduce after `damage` to rank 1's schedule and plan.
fn verdict(algorithm: Algorithm, damage: impl Fn(&mut Schedule), damage_plan: impl Fn(&mut Plan)) -> String {
    let topology = one_host(3, |_| None);
    let mut schedules = [0, 1, 2].map(|rank| schedule(Allreduce, algorithm, &topology, rank, 0));
    damage(&mut schedules[1]);
    let mut plans =
        [0, 1, 2].map(|rank| Plan::new(&schedules[rank], rank, Variant { in_place: true, widens: true }));
    damage_plan(&mut plans[1]);
    check(Allreduce, algorithm, &topology, 0, &plans).expect_err("the fault is found")
}

#[test]
fn planted_faults_are_found() {
    let in_schedule = |algorithm, damage: fn(&mut Schedule)| verdict(algorithm, damage, |_| {});
    for (verdict, expected) in [
        (in_schedule(RecursiveDoubling, |s| s.steps[1].sources.swap(0, 2)), "output is wrong"),
        (in_schedule(RecursiveDoubling, |s| s.steps[1].fold = Some(Stage::First)), "wrong width"),
        (in_schedule(RecursiveDoubling, |s| _ = s.steps[0].destinations.pop()), "deadlock"),
        (in_schedule(RecursiveDoubling, |s| s.steps[1].destinations.push(Place::Peer(0))), "never receives"),
        (in_schedule(Blockwise, |s| s.steps.rotate_right(1)), "not as long"),
        (in_schedule(Blockwise, |s| s.steps[0].extent = Place::Input(1)), "not as long"),
        (verdict(RecursiveDoubling, |_| {}, |plan| plan.tasks[0].lendable = true), "deadlock"),
        // An input left out, one counted twice, a partial result rounded, and elements read as accumulators.
        (in_schedule(Ring, |s| _ = s.steps[1].sources.pop()), "output is wrong"),
        (in_schedule(Ring, |s| s.steps[1].sources.push(Place::Input(2))), "output is wrong"),
        (in_schedule(Ring, |s| s.steps[1].fold = Some(Stage::Whole)), "misreads"),
        (in_schedule(Ring, |s| *s = s.without_widening()), "misreads"),
    ] {
        assert!(verdict.contains(expected), "{verdict}");
    }
    let topology = one_host(3, |_| None);
    let ring = Call::new(Allreduce, Ring).plans(&topology, |_| false);
    assert!(check(Allreduce, Blockwise, &topology, 0, &ring).is_err(), "a ring has an order of its own");
}

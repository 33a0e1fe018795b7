//! Runs the checker on every algorithm, and on planted faults to show that it finds them.

use ccl_algo::check::check;
use ccl_core::plan::Plan;
use ccl_core::schedule::{Place, Schedule};
use ccl_core::{Algorithm, Caches, Collective, Stage, Topology};

fn topology(ranks: usize, node: impl FnMut(usize) -> Option<u32>) -> Topology {
    let nodes: Vec<_> = (0..ranks).map(node).collect();
    Topology::new(&nodes, ranks, Caches { l1: 32 << 10, l2: 1 << 20, last: 32 << 20, sharers: 8 })
}

fn prove_all(topology: &Topology, roots: &[usize], in_place: impl Fn(usize) -> bool) {
    let ranks = topology.size();
    let collectives = Collective::ALL.iter().filter(|c| !c.is_uneven() && !c.is_point_to_point());
    for &collective in collectives {
        for &algorithm in Algorithm::of(collective) {
            for &root in if collective.is_rooted() { roots } else { &[0] } {
                // Off the root, a rooted collective uses one buffer.
                let in_place: Vec<_> =
                    (0..ranks).map(|r| in_place(r) && (r == root || !collective.is_rooted())).collect();
                let plan = |rank| {
                    Plan::new(
                        &ccl_algo::schedule(collective, algorithm, topology, rank, root),
                        rank,
                        in_place[rank],
                    )
                };
                let plans: Vec<_> = (0..ranks).map(plan).collect();
                if let Err(fault) = check(collective, topology, root, &plans, &in_place) {
                    panic!(
                        "{collective} by {algorithm}, root {root}, groups {:?}: {fault}",
                        topology.groups()
                    );
                }
            }
        }
    }
}

#[test]
fn every_algorithm_at_1_to_33_ranks() {
    let mut random = fastrand::Rng::with_seed(1);
    for ranks in 1..=33 {
        let every_root: Vec<_> = (0..ranks).collect();
        prove_all(&topology(ranks, |_| None), &every_root, |_| false);
        let layouts = [
            topology(ranks, |_| None),
            topology(ranks, |rank| Some(rank as u32)),
            topology(ranks, |rank| Some(rank as u32 % 2)),
            topology(ranks, |_| random.u32(0..6).checked_sub(1)),
        ];
        for layout in &layouts {
            prove_all(layout, &[0, ranks - 1], |_| true);
            prove_all(layout, &[ranks / 2], |rank| rank % 3 == 1);
        }
    }
}

#[test]
fn every_algorithm_at_hundreds_of_ranks() {
    prove_all(&topology(128, |rank| Some(rank as u32 / 16)), &[77], |_| false);
    prove_all(&topology(200, |rank| Some(rank as u32 % 6)), &[199], |_| true);
    prove_all(&topology(385, |_| None), &[0], |rank| rank % 2 == 0);
}

/// What the checker says of a three-rank allreduce after `damage` to rank 1's schedule and plan.
fn verdict(algorithm: Algorithm, damage: impl Fn(&mut Schedule), damage_plan: impl Fn(&mut Plan)) -> String {
    let topology = topology(3, |_| None);
    let mut schedules =
        [0, 1, 2].map(|rank| ccl_algo::schedule(Collective::Allreduce, algorithm, &topology, rank, 0));
    damage(&mut schedules[1]);
    let mut plans = [0, 1, 2].map(|rank| Plan::new(&schedules[rank], rank, true));
    damage_plan(&mut plans[1]);
    check(Collective::Allreduce, &topology, 0, &plans, &[true; 3]).expect_err("the fault is found")
}

#[test]
fn planted_faults_are_found() {
    use Algorithm::{Blockwise, RecursiveDoubling};
    let in_schedule = |algorithm, damage: fn(&mut Schedule)| verdict(algorithm, damage, |_| {});
    for (verdict, expected) in [
        (in_schedule(RecursiveDoubling, |s| s.steps[1].sources.swap(0, 2)), "output is wrong"),
        (in_schedule(RecursiveDoubling, |s| s.steps[1].fold = Some(Stage::First)), "output is wrong"),
        (in_schedule(RecursiveDoubling, |s| _ = s.steps[0].destinations.pop()), "deadlock"),
        (in_schedule(RecursiveDoubling, |s| s.steps[1].destinations.push(Place::Peer(0))), "never receives"),
        (in_schedule(Blockwise, |s| s.steps.rotate_right(1)), "not as long"),
        (in_schedule(Blockwise, |s| s.steps[0].extent = Place::Input(1)), "not as long"),
        (verdict(Blockwise, |_| {}, |plan| plan.tasks[0].lendable = true), "deadlock"),
    ] {
        assert!(verdict.contains(expected), "{verdict}");
    }
}

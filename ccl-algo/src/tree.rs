//! Trees: the fewest messages.
//!
//! Each node of the folding tree is computed by its *leader* alone: the root if it is under the node, and
//! otherwise the node's first rank. Results go back through the groups' leaders, so that they cross into each
//! NUMA node once for a group, not once for a rank.

use crate::View;
use crate::folding::{Node, Parts, contributions, in_order};
use ccl_core::Rank;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;
use std::iter::once;

pub fn reduce(view: View) -> Schedule {
    let mut schedule = Schedule::new(1, 1);
    compute(&mut schedule, Node::top(view.topology.groups()), view, vec![Output(0)]);
    schedule
}

pub fn broadcast(view: View) -> Schedule {
    let mut schedule = Schedule::new(1, 1);
    let (parent, destinations) = downward(view);
    schedule.copy(Output(0), parent.map_or(Input(0), Peer), destinations);
    schedule
}

pub fn allreduce(view: View) -> Schedule {
    let view = View { root: view.topology.groups()[0][0], ..view };
    let mut schedule = Schedule::new(1, 1);
    let (parent, destinations) = downward(view);
    compute(&mut schedule, Node::top(view.topology.groups()), view, destinations.clone());
    if let Some(parent) = parent {
        schedule.copy(Output(0), Peer(parent), destinations);
    }
    schedule
}

fn leader(ranks: impl Iterator<Item = Rank>, root: Rank) -> Rank {
    ranks.min_by_key(|&rank| rank != root).expect("no group is empty")
}

/// This rank's part in computing `node`. Only the node's leader writes `destinations`.
fn compute(schedule: &mut Schedule, node: Node, view: View, destinations: Vec<Place>) {
    let View { rank, root, .. } = view;
    let node_leader = leader(node.ranks(), root);
    match node.parts() {
        Parts::Ranks(members) if rank == node_leader => {
            schedule.fold(Input(0), node.stage(), contributions(members, rank, Input(0)), destinations);
        }
        Parts::Ranks(_) => schedule.copy(Input(0), Input(0), [Peer(node_leader)]),
        Parts::Halves(halves) => {
            let side = usize::from(halves[1].contains(rank));
            if rank != node_leader {
                return compute(schedule, halves[side], view, vec![Peer(node_leader)]);
            }
            let partial = schedule.scratch();
            compute(schedule, halves[side], view, vec![partial]);
            let other = Peer(leader(halves[1 - side].ranks(), root));
            schedule.fold(Input(0), node.stage(), in_order(side, partial, other), destinations);
        }
    }
}

/// The rank that this one gets a result from, and the places where it puts it.
fn downward(View { topology, rank, root }: View) -> (Option<Rank>, Vec<Place>) {
    let mut parents = vec![None; topology.size()];
    for group in topology.groups() {
        let group_leader = leader(group.iter().copied(), root);
        for &member in group.iter().filter(|&&member| member != root) {
            parents[member] = Some(if member == group_leader { root } else { group_leader });
        }
    }
    let children = (0..topology.size()).filter(|&child| parents[child] == Some(rank));
    (parents[rank], once(Output(0)).chain(children.map(Peer)).collect())
}

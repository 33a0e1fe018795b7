//! Recursive doubling: the fewest hops, for small messages.
//!
//! Every rank computes every node of the folding tree above it. Within a group, all members exchange inputs.
//! Above that, a rank gets the other half's result from its *partner*: the rank at the same position there,
//! wrapping around if that half is smaller.

use crate::View;
use crate::folding::{Node, Parts, contributions, in_order};
use ccl_core::Rank;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;
use std::iter::once;

pub fn allreduce(view: View) -> Schedule {
    let mut schedule = Schedule::new(1, 1);
    compute(&mut schedule, Node::top(view.topology.groups()), view.rank, vec![Output(0)]);
    schedule
}

fn compute(schedule: &mut Schedule, node: Node, rank: Rank, destinations: Vec<Place>) {
    match node.parts() {
        Parts::Ranks(members) => {
            let others = members.iter().copied().filter(|&member| member != rank);
            schedule.copy(Input(0), Input(0), others.map(Peer));
            schedule.fold(Input(0), node.stage(), contributions(members, rank, Input(0)), destinations);
        }
        Parts::Halves(halves) => {
            let side = usize::from(halves[1].contains(rank));
            let [near, far] = [side, 1 - side].map(|side| halves[side].ranks().collect::<Vec<_>>());
            let position = near.iter().take_while(|&&member| member != rank).count();
            let served = far.iter().copied().skip(position).step_by(near.len());
            let partial = schedule.scratch();
            compute(schedule, halves[side], rank, once(partial).chain(served.map(Peer)).collect());
            let partner = Peer(far[position % far.len()]);
            schedule.fold(Input(0), node.stage(), in_order(side, partial, partner), destinations);
        }
    }
}

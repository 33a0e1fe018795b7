//! Recursive doubling: the fewest hops, for small messages.
//!
//! Every *player* computes every node of the folding tree above it. Within a group, all members exchange inputs.
//! Above that, a player gets the other half's result from its *partner*: the player at the same position there,
//! wrapping around if that half is smaller.
//!
//! On one host all ranks play. Between hosts only each host's leader does, so that a host sends about one message
//! for each level. The host's other ranks hang from it as in a [tree].

use crate::draft::{Draft, Operand};
use crate::folding::Node;
use crate::route::Branch;
use crate::{View, tree};
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;
use ccl_core::{Rank, Topology};
use std::iter::{once, successors};

/// The most players that one host sends a level's result to. They relay it to the rest of their half, which is
/// then so much larger that its own result takes as long as the relay does.
const MOST_SERVED: usize = 2;

pub fn allreduce(view: View) -> Schedule {
    let (mut draft, topology) = (Draft::new(view, 1, 1), view.topology);
    if topology.hosts().len() == 1 {
        compute(&mut draft, &Node::top(topology), vec![Output(0)]);
        return draft.schedule;
    }
    let hop = tree::through_hosts(view, &Branch::default(), |host| leader(topology, host));
    let highest = if hop.from.is_none() { Node::top(topology) } else { Node::host(topology, view.host()) };
    compute(&mut draft, &highest, hop.destinations(Output(0)));
    draft.spread(0, &hop, None);
    draft.schedule
}

fn compute<'a>(draft: &mut Draft<'a>, node: &Node<'a>, destinations: Vec<Place>) {
    let View { topology, rank, .. } = draft.view;
    match node {
        Node::Hosts(_) => exchange_halves(draft, node, MOST_SERVED, destinations),
        _ if topology.hosts().len() > 1 => {
            let leaders = tree::leaders(topology, leader(topology, draft.view.host()));
            draft.reduce(0, node, &leaders, destinations);
        }
        Node::Groups([_, _, ..]) => exchange_halves(draft, node, topology.size(), destinations),
        _ => {
            let others = players(topology, node).into_iter().filter(|&player| player != rank);
            draft.schedule.copy(Input(0), Input(0), others.map(Peer));
            draft.reduce(0, node, &|_: &Node| rank, destinations);
        }
    }
}

fn exchange_halves<'a>(draft: &mut Draft<'a>, node: &Node<'a>, most_served: usize, destinations: Vec<Place>) {
    let View { topology, rank, .. } = draft.view;
    let halves = node.parts(topology);
    let side = usize::from(halves[1].contains(topology, rank));
    let [near, far] = [side, 1 - side].map(|side| players(topology, &halves[side]));
    let position = near.iter().take_while(|&&player| player != rank).count();

    let served = far.iter().copied().skip(position).step_by(near.len()).take(most_served).map(Peer);
    let own = if halves[side].is_rank() {
        draft.schedule.copy(Input(0), Input(0), served);
        Operand { place: Input(0), is_partial: false }
    } else {
        let partial = draft.schedule.scratch();
        compute(draft, &halves[side], once(partial).chain(served).collect());
        Operand { place: partial, is_partial: true }
    };

    // The relay follows a binomial tree, whose edges join players that were partners lower down.
    let unserved = most_served * far.len()..near.len();
    let mut other = if unserved.contains(&position) {
        Operand { place: Peer(near[position - (1 << position.ilog2())]), is_partial: true }
    } else {
        Operand { place: Peer(far[position % far.len()]), is_partial: !halves[1 - side].is_rank() }
    };
    let distances = successors(Some((position + 1).next_power_of_two()), |distance| Some(2 * distance));
    let children = distances.map(|distance| position + distance).take_while(|&child| child < near.len());
    let relayed: Vec<_> =
        children.filter(|child| unserved.contains(child)).map(|child| Peer(near[child])).collect();
    if !relayed.is_empty() {
        let partial = draft.schedule.scratch();
        draft.fold(0, &[other], false, once(partial).chain(relayed).collect());
        other = Operand { place: partial, is_partial: true };
    }
    let operands = if side == 0 { [own, other] } else { [other, own] };
    draft.fold(0, &operands, *node == Node::top(topology), destinations);
}

fn leader(topology: &Topology, host: usize) -> Rank {
    Node::host(topology, host).first(topology)
}

fn players(topology: &Topology, node: &Node) -> Vec<Rank> {
    match node {
        Node::Hosts(hosts) => hosts.clone().map(|host| leader(topology, host)).collect(),
        Node::Groups(groups) if topology.hosts().len() == 1 => groups.concat(),
        _ => vec![node.first(topology)],
    }
}

//! Trees: the fewest messages.
//!
//! Each node of the folding tree is computed by its *leader* alone, which is the root wherever the root is under
//! the node. Results go back the same way between hosts. Within a host they go through the groups' leaders, so
//! that they cross into each NUMA node once for a group, not once for a rank.

use crate::View;
use crate::draft::{Computer, Draft, Hop};
use crate::folding::Node;
use crate::route::{Branch, Route};
use ccl_core::schedule::Place::{Input, Output};
use ccl_core::schedule::Schedule;
use ccl_core::{Rank, Topology};

pub fn reduce(view: View) -> Schedule {
    let mut draft = Draft::new(view, 1, 1);
    draft.reduce(0, &Node::top(view.topology), &leaders(view.topology, view.root), vec![Output(0)]);
    draft.schedule
}

pub fn broadcast(view: View) -> Schedule {
    let mut draft = Draft::new(view, 1, 1);
    draft.spread(0, &downward(view), Some(Input(0)));
    draft.schedule
}

pub fn allreduce(view: View) -> Schedule {
    let top = Node::top(view.topology);
    let view = View { root: top.first(view.topology), ..view };
    let (mut draft, hop) = (Draft::new(view, 1, 1), downward(view));
    draft.reduce(0, &top, &leaders(view.topology, view.root), hop.destinations(Output(0)));
    draft.spread(0, &hop, None);
    draft.schedule
}

/// The leader of each node. Within a host and away from the root, it is the node's first rank.
pub fn leaders(topology: &Topology, root: Rank) -> impl Computer {
    let route = Route::binomial(topology.hosts().len(), topology.host_of(root));
    move |node: &Node| {
        let node =
            if let Node::Hosts(hosts) = node { &Node::host(topology, route.keeper(hosts)) } else { node };
        if node.contains(topology, root) { root } else { node.first(topology) }
    }
}

/// This rank's hop when a result comes from the root.
pub fn downward(view: View) -> Hop {
    let View { topology, root, .. } = view;
    let branch = Route::binomial(topology.hosts().len(), topology.host_of(root)).branch(view.host());
    through_hosts(view, &branch, |host| leaders(topology, root)(&Node::host(topology, host)))
}

/// This rank's hop when a result comes down `branch` between the hosts' leaders, and then reaches all their ranks.
pub fn through_hosts(view: View, branch: &Branch, leader_of: impl Fn(usize) -> Rank) -> Hop {
    let (rank, leader) = (view.rank, leader_of(view.host()));
    let mut hop = Hop { from: branch.parent.map(&leader_of), to: Vec::new(), depth: branch.depth };
    for group in view.topology.groups_on(view.host()) {
        let group_leader = if group.contains(&leader) { leader } else { group[0] };
        for &member in group.iter().filter(|&&member| member != leader) {
            let parent = if member == group_leader { leader } else { group_leader };
            if member == rank {
                (hop.from, hop.depth) = (Some(parent), branch.depth + 1 + usize::from(parent != leader));
            } else if parent == rank {
                hop.to.push(member);
            }
        }
    }
    hop.to.sort_unstable();
    if rank == leader {
        hop.to.splice(..0, branch.children.iter().copied().map(leader_of));
    }
    hop
}

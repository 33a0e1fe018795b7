//! Blocks across hosts: the fewest bytes over each host's link, for large messages.
//!
//! On each host one rank is a block's *carrier*. It folds the host's inputs for that block, takes the block along
//! its [route](crate::route) between hosts, and hands the result to the host's other ranks. The ranks take turns
//! as carrier, so each moves a share of the host's traffic, and a host with fewer ranks gives each more blocks.

use crate::View;
use crate::draft::{Draft, Hop, Round};
use crate::folding::Node;
use crate::route::{Branch, FEW_HOSTS, Route};
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;
use ccl_core::{Rank, Topology};

/// More blocks than this share the links hardly more evenly, and each is a task on every rank.
const ENOUGH_BLOCKS: usize = 64;
/// The most blocks that one rank carries, each of which may need scratch and a peer of its own.
const MOST_CARRIED: usize = 32;

/// The blocks that a message is cut into to go between `hosts` hosts, of `fewest` to `most` ranks each.
pub fn block_count(hosts: usize, fewest: usize, most: usize) -> usize {
    let affordable = (ENOUGH_BLOCKS / most).max(1);
    let carried = if hosts <= FEW_HOSTS {
        hosts.min(affordable)
    } else {
        hosts.next_power_of_two().min(1 << affordable.ilog2())
    };
    (most * carried).min(fewest * MOST_CARRIED)
}

pub fn allreduce(view: View) -> Schedule {
    let hosts = view.topology.hosts().len();
    let blocks = cut(view.topology, hosts);
    let mut draft = Draft::new(view, blocks, blocks);
    for block in 0..blocks {
        let (route, carrier) = (Route::of_block(hosts, block), in_turn(view.topology, block, blocks));
        let hop = downward(view, &route.branch(view.host()), &carrier);
        upward(&mut draft, block, route, &carrier, hop.destinations(Output(block)));
        draft.spread(block, &hop, None);
    }
    draft.in_rounds()
}

/// Each result goes from its owner to the carrier on the root's host, and from there to the root.
pub fn reduce(view: View) -> Schedule {
    let View { topology, rank, root } = view;
    let blocks = cut(topology, topology.hosts().len());
    let mut draft = Draft::new(view, blocks, blocks);
    for block in 0..blocks {
        let (route, carrier) =
            (Route::of_block(topology.hosts().len(), block), in_turn(topology, block, blocks));
        let mut way = vec![carrier(route.owner()), carrier(topology.host_of(root)), root];
        way.dedup();
        let after = |depth: usize| way.get(depth + 1).map_or(Output(block), |&next| Peer(next));
        upward(&mut draft, block, route, &carrier, vec![after(0)]);
        if let Some(depth) = (1..way.len()).find(|&depth| way[depth] == rank) {
            draft.schedule.copy(Input(block), Peer(way[depth - 1]), [after(depth)]);
            draft.end_round(Round::Down(depth));
        }
    }
    draft.in_rounds()
}

/// The root's host owns no block. It sends each to its owner, once, and the other hosts share them.
pub fn broadcast(view: View) -> Schedule {
    let View { topology, rank, root } = view;
    let (source, others) = (topology.host_of(root), topology.hosts().len() - 1);
    let blocks = cut(topology, others);
    let mut draft = Draft::new(view, blocks, blocks);
    for block in 0..blocks {
        let (route, carrier) = (Route::of_block(others, block), in_turn(topology, block, blocks));
        let host = |other: usize| other + usize::from(other >= source);
        let hop = if view.host() == source {
            let mut hop = downward(view, &Branch::default(), &|_| root);
            hop.to.extend((rank == carrier(source)).then(|| carrier(host(route.owner()))));
            hop
        } else {
            let Branch { parent, children, depth } =
                route.branch(view.host() - usize::from(view.host() > source));
            let (parent, children) =
                (parent.map(host).or(Some(source)), children.into_iter().map(host).collect());
            downward(view, &Branch { parent, children, depth: depth + 2 }, &carrier)
        };
        draft.spread(block, &hop, Some(Input(block)));
    }
    draft.in_rounds()
}

pub fn reduce_scatter(view: View) -> Schedule {
    let mut draft = Draft::new(view, view.size(), 1);
    for (owner, route, carrier) in blocks_of_ranks(view.topology) {
        upward(&mut draft, owner, route, &carrier, vec![Output(0)]);
    }
    draft.in_rounds()
}

pub fn allgather(view: View) -> Schedule {
    let mut draft = Draft::new(view, 1, view.size());
    for (owner, route, carrier) in blocks_of_ranks(view.topology) {
        draft.spread(owner, &downward(view, &route.branch(view.host()), &carrier), Some(Input(0)));
    }
    draft.in_rounds()
}

/// Names a block's carrier on each host.
trait Carrier: Fn(usize) -> Rank {}
impl<F: Fn(usize) -> Rank> Carrier for F {}

fn cut(topology: &Topology, hosts: usize) -> usize {
    let sizes = topology.hosts().iter().map(Vec::len);
    block_count(hosts, sizes.clone().min().unwrap_or(1), sizes.max().unwrap_or(1))
}

/// A rank carries consecutive blocks, so that its own traffic halves from level to level, as its host's does.
fn in_turn(topology: &Topology, block: usize, blocks: usize) -> impl Carrier {
    move |host: usize| {
        let ranks = &topology.hosts()[host];
        ranks[block * ranks.len() / blocks]
    }
}

/// Each rank, with the route and the carriers of the block that it owns.
fn blocks_of_ranks(topology: &Topology) -> impl Iterator<Item = (Rank, Route, impl Carrier)> {
    let hosts = topology.hosts();
    hosts.iter().flatten().enumerate().map(move |(turn, &owner)| {
        let home = topology.host_of(owner);
        let carrier =
            move |host: usize| if host == home { owner } else { hosts[host][turn % hosts[host].len()] };
        (owner, Route::of_block(hosts.len(), home), carrier)
    })
}

fn upward(draft: &mut Draft, block: usize, route: Route, carrier: &impl Carrier, destinations: Vec<Place>) {
    let topology = draft.view.topology;
    let computer = |node: &Node| match node {
        Node::Hosts(hosts) => carrier(route.keeper(hosts)),
        _ => carrier(topology.host_of(node.first(topology))),
    };
    draft.reduce(block, &Node::top(topology), &computer, destinations);
}

fn downward(view: View, branch: &Branch, carrier: &impl Carrier) -> Hop {
    let own = carrier(view.host());
    if view.rank != own {
        return Hop { from: Some(own), to: Vec::new(), depth: branch.depth + 1 };
    }
    let neighbours = view.topology.hosts()[view.host()].iter().copied().filter(|&rank| rank != own);
    let to = branch.children.iter().copied().map(carrier).chain(neighbours).collect();
    Hop { from: branch.parent.map(carrier), to, depth: branch.depth }
}

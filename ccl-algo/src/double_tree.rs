//! Two binary trees, each for half of the message.
//!
//! Their *members* are the hosts, or the ranks where there is one host. Both trees hang from the root's member.
//! Every other member has children in at most one of them, so its link carries the message about once on the way
//! up and once on the way down. A member folds its own inputs and then its children's results, which is not the
//! communicator's order.

use crate::draft::{Draft, Hop, Operand, Round};
use crate::folding::Node;
use crate::route::Branch;
use crate::{View, tree};
use ccl_core::Rank;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;

pub fn allreduce(view: View) -> Schedule {
    both_halves(View { root: 0, ..view }, |draft, tree| {
        let hop = tree.downward();
        tree.upward(draft, hop.destinations(Output(tree.half)));
        draft.spread(tree.half, &hop, None);
    })
}

pub fn reduce(view: View) -> Schedule {
    both_halves(view, |draft, tree| tree.upward(draft, vec![Output(tree.half)]))
}

pub fn broadcast(view: View) -> Schedule {
    both_halves(view, |draft, tree| draft.spread(tree.half, &tree.downward(), Some(Input(tree.half))))
}

fn both_halves<'a>(view: View<'a>, add: impl Fn(&mut Draft<'a>, Tree<'a>)) -> Schedule {
    let mut draft = Draft::new(view, 2, 2);
    (0..2).for_each(|half| add(&mut draft, Tree { view, half }));
    draft.in_rounds()
}

#[derive(Clone, Copy)]
struct Tree<'a> {
    view: View<'a>,
    half: usize,
}

impl<'a> Tree<'a> {
    fn is_of_hosts(self) -> bool {
        self.view.topology.hosts().len() > 1
    }

    fn members(self) -> usize {
        if self.is_of_hosts() { self.view.topology.hosts().len() } else { self.view.size() }
    }

    fn member_of(self, rank: Rank) -> usize {
        if self.is_of_hosts() { self.view.topology.host_of(rank) } else { rank }
    }

    fn node(self, member: usize) -> Node<'a> {
        if self.is_of_hosts() { Node::host(self.view.topology, member) } else { Node::Rank(member) }
    }

    /// The rank that speaks for a member. The two trees take different ones where they can.
    fn leader(self, member: usize) -> Rank {
        if member == self.member_of(self.view.root) {
            self.view.root
        } else if self.is_of_hosts() {
            let ranks = &self.view.topology.hosts()[member];
            ranks[self.half * ranks.len() / 2]
        } else {
            member
        }
    }

    /// The members after the root's have positions from 1, and form a search tree whose odd positions are leaves.
    /// The second tree shifts them by one.
    fn branch(self, member: usize) -> Branch {
        let (root, others) = (self.member_of(self.view.root), self.members() - 1);
        let at = |position: usize| (root + 1 + (position - 1 + self.half) % others) % self.members();
        let top = |after: usize, last: usize| (last > after).then(|| after + (1 << (last - after).ilog2()));
        if member == root {
            return Branch { children: Vec::from_iter(top(0, others).map(at)), ..Branch::default() };
        }
        let distance = (member + self.members() - root) % self.members();
        let position = (distance - 1 + others - self.half) % others + 1;
        let (mut after, mut last, mut parent, mut depth) = (0, others, root, 1);
        while let Some(above) = top(after, last).filter(|&above| above != position) {
            (after, last) = if position < above { (after, above - 1) } else { (above, last) };
            (parent, depth) = (at(above), depth + 1);
        }
        let children =
            [top(after, position - 1), top(position, last)].into_iter().flatten().map(at).collect();
        Branch { parent: Some(parent), children, depth }
    }

    /// Only the root writes `destinations`.
    fn upward(self, draft: &mut Draft<'a>, destinations: Vec<Place>) {
        let member = self.member_of(self.view.rank);
        let (node, leader, branch) = (self.node(member), self.leader(member), self.branch(member));
        let leaders = tree::leaders(self.view.topology, leader);
        let destinations = branch.parent.map_or(destinations, |parent| vec![Peer(self.leader(parent))]);
        if self.view.rank != leader || branch.children.is_empty() {
            return draft.reduce(self.half, &node, &leaders, destinations);
        }
        let mut operands = vec![draft.operand(self.half, &node, &leaders)];
        operands.extend(branch.children.iter().map(|&child| Operand {
            place: Peer(self.leader(child)),
            is_partial: !self.node(child).is_rank() || !self.branch(child).children.is_empty(),
        }));
        draft.fold(self.half, &operands, branch.parent.is_none(), destinations);
        draft.end_round(Round::Hosts(self.members() - branch.depth));
    }

    fn downward(self) -> Hop {
        let branch = self.branch(self.member_of(self.view.rank));
        if self.is_of_hosts() {
            tree::through_hosts(self.view, &branch, |host| self.leader(host))
        } else {
            Hop { from: branch.parent, to: branch.children, depth: branch.depth }
        }
    }
}

//! The one shape in which a communicator folds, described at [`Topology::groups`](ccl_core::Topology::groups).
//!
//! Every reducing algorithm walks this tree. They differ in which rank computes each node, never in the nodes,
//! so all give the same bits.

use ccl_core::schedule::Place;
use ccl_core::{Rank, Stage};

/// A node of the folding tree: a run of groups.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    groups: &'a [Vec<Rank>],
    is_top: bool,
}

/// What a node folds.
pub enum Parts<'a> {
    /// The inputs of one group's ranks.
    Ranks(&'a [Rank]),
    /// The results of two nodes.
    Halves([Node<'a>; 2]),
}

impl<'a> Node<'a> {
    pub fn top(groups: &'a [Vec<Rank>]) -> Self {
        Self { groups, is_top: true }
    }

    pub fn parts(self) -> Parts<'a> {
        if let [group] = self.groups {
            return Parts::Ranks(group);
        }
        // Pairing neighbours level by level leaves a full power of two on the left.
        let (left, right) = self.groups.split_at(self.groups.len().next_power_of_two() / 2);
        Parts::Halves([left, right].map(|groups| Self { groups, is_top: false }))
    }

    pub fn stage(self) -> Stage {
        match (self.groups.len() == 1, self.is_top) {
            (true, true) => Stage::Whole,
            (true, false) => Stage::First,
            (false, false) => Stage::Middle,
            (false, true) => Stage::Last,
        }
    }

    pub fn ranks(self) -> impl Iterator<Item = Rank> + 'a {
        self.groups.iter().flatten().copied()
    }

    pub fn contains(self, rank: Rank) -> bool {
        self.ranks().any(|member| member == rank)
    }
}

/// Where `rank` finds the contributions of `members`, given that its own is at `own`.
pub fn contributions(members: &[Rank], rank: Rank, own: Place) -> impl Iterator<Item = Place> {
    members.iter().map(move |&member| if member == rank { own } else { Place::Peer(member) })
}

/// Puts the results of two halves in folding order, given which half is `own`.
pub fn in_order(side: usize, own: Place, other: Place) -> [Place; 2] {
    if side == 0 { [own, other] } else { [other, own] }
}

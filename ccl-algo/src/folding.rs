//! The one shape in which a communicator folds, described at [`Topology::groups`].
//!
//! Every algorithm that keeps the communicator's order walks this tree. They differ in which rank computes each
//! node, never in the nodes, so all give the same bits.

use ccl_core::{Rank, Topology};
use std::ops::Range;

/// A node of the folding tree. It always has the simplest form that fits: a host of one rank is that rank.
#[derive(Clone, PartialEq)]
pub enum Node<'a> {
    /// One rank's input, which is elements. The result of any other node but the top is accumulators.
    Rank(Rank),
    /// A run of one host's groups.
    Groups(&'a [Vec<Rank>]),
    /// A run of several hosts.
    Hosts(Range<usize>),
}

impl<'a> Node<'a> {
    pub fn top(topology: &'a Topology) -> Self {
        Self::hosts(topology, 0..topology.hosts().len())
    }

    pub fn host(topology: &'a Topology, host: usize) -> Self {
        Self::groups(topology.groups_on(host))
    }

    fn hosts(topology: &'a Topology, hosts: Range<usize>) -> Self {
        if hosts.len() == 1 { Self::host(topology, hosts.start) } else { Self::Hosts(hosts) }
    }

    fn groups(groups: &'a [Vec<Rank>]) -> Self {
        match groups {
            [group] if group.len() == 1 => Self::Rank(group[0]),
            _ => Self::Groups(groups),
        }
    }

    /// What it folds, in order: the ranks of a group, or two halves. A rank is its own one part.
    pub fn parts(&self, topology: &'a Topology) -> Vec<Self> {
        match *self {
            Self::Rank(_) => vec![self.clone()],
            Self::Groups([group]) => group.iter().copied().map(Self::Rank).collect(),
            Self::Groups(groups) => halves(&(0..groups.len())).map(|half| Self::groups(&groups[half])).into(),
            Self::Hosts(ref hosts) => halves(hosts).map(|half| Self::hosts(topology, half)).into(),
        }
    }

    pub fn is_rank(&self) -> bool {
        matches!(self, Self::Rank(_))
    }

    pub fn contains(&self, topology: &Topology, rank: Rank) -> bool {
        match self {
            Self::Rank(own) => *own == rank,
            Self::Groups(groups) => groups.iter().any(|group| group.contains(&rank)),
            Self::Hosts(hosts) => hosts.contains(&topology.host_of(rank)),
        }
    }

    /// The rank whose input is folded first.
    pub fn first(&self, topology: &Topology) -> Rank {
        match self {
            Self::Rank(rank) => *rank,
            Self::Groups(groups) => groups[0][0],
            Self::Hosts(hosts) => topology.groups_on(hosts.start)[0][0],
        }
    }
}

/// Pairing neighbours level by level leaves a full power of two on the left.
pub fn halves(run: &Range<usize>) -> [Range<usize>; 2] {
    let middle = run.start + run.len().next_power_of_two() / 2;
    [run.start..middle, middle..run.end]
}

//! What all ranks of a communicator know, identically, about where they run.

use crate::Rank;
use std::collections::BTreeMap;

/// The sizes, in bytes, of the data caches that one core uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Caches {
    /// The first level.
    pub l1: usize,
    /// The second level.
    pub l2: usize,
    /// The last level, which cores share.
    pub last: usize,
    /// How many CPUs share the last level.
    pub sharers: usize,
}

/// The ranks of a communicator, and the machine under them.
///
/// The groups fix the order of every reduction: see [`groups`](Self::groups).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    groups: Vec<Vec<Rank>>,
    size: usize,
    cores: usize,
    caches: Caches,
}

impl Topology {
    /// The most ranks in a group: as many as one pass of a kernel reads at full speed.
    pub const MAX_GROUP: usize = 8;

    /// `nodes` has each rank's NUMA node, or `None` where it may run on several. `cores` is how many the ranks
    /// can use together.
    pub fn new(nodes: &[Option<u32>], cores: usize, caches: Caches) -> Self {
        let mut by_node = BTreeMap::<_, Vec<Rank>>::new();
        for (rank, node) in nodes.iter().enumerate() {
            // Ranks that fit one group gain more from one hop than from staying on their nodes.
            by_node.entry(node.filter(|_| nodes.len() > Self::MAX_GROUP)).or_default().push(rank);
        }
        let even_groups = |ranks: &Vec<Rank>| {
            let count = ranks.len().div_ceil(Self::MAX_GROUP);
            let start = |group: usize| group * ranks.len() / count;
            (0..count).map(|group| ranks[start(group)..start(group + 1)].to_vec()).collect::<Vec<_>>()
        };
        let groups = by_node.values().flat_map(even_groups).collect();
        Self { groups, size: nodes.len(), cores, caches }
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Ranks that share a NUMA node, in rising order, or all ranks if they fit one group.
    ///
    /// A reduction folds each group from left to right. It then folds the groups' results in adjacent pairs,
    /// level by level, and an odd one out moves up a level unchanged.
    pub fn groups(&self) -> &[Vec<Rank>] {
        &self.groups
    }

    /// Whether ranks outnumber the cores that they can use, so that a waiting rank holds another up.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.size > self.cores
    }

    /// The cores that the ranks can use together.
    pub fn cores(&self) -> usize {
        self.cores
    }

    /// The smallest caches that any rank has.
    pub fn caches(&self) -> Caches {
        self.caches
    }
}

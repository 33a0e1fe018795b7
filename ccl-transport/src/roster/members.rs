//! Which of a family's ranks one communicator has, and under which numbers.

use ccl_core::Rank;

pub struct Members {
    /// The family's number for each rank.
    link_ranks: Box<[u16]>,
    /// The ranks, ordered by those numbers.
    by_link_rank: Box<[u16]>,
}

impl Members {
    pub fn new(link_ranks: impl Iterator<Item = Rank>) -> Self {
        let link_ranks: Box<[_]> = link_ranks.map(|rank| rank as u16).collect();
        let mut by_link_rank: Box<[_]> = (0..link_ranks.len() as u16).collect();
        by_link_rank.sort_unstable_by_key(|&rank| link_ranks[usize::from(rank)]);
        Self { link_ranks, by_link_rank }
    }

    pub fn size(&self) -> usize {
        self.link_ranks.len()
    }

    #[inline(always)]
    pub fn link_rank(&self, rank: Rank) -> Rank {
        self.link_ranks[rank].into()
    }

    pub fn rank_of(&self, link_rank: Rank) -> Option<Rank> {
        let found = self.by_link_rank.binary_search_by_key(&link_rank, |&rank| self.link_rank(rank.into()));
        found.ok().map(|index| self.by_link_rank[index].into())
    }
}

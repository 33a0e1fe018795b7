//! The names of the algorithms. `ccl-algo` holds the algorithms themselves.

use crate::Collective;
use strum::{Display, FromRepr, VariantArray};

/// A way to carry out a collective. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Algorithm {
    /// Data goes straight to each rank that needs it.
    Flat,
    /// Ranks exchange whole buffers within a group, then between halves that double in size.
    RecursiveDoubling,
    /// Data flows toward one rank, or away from it, through one rank of each group.
    Tree,
    /// Each rank reduces one block and hands out the result.
    Blockwise,
    /// Data goes round all ranks, host after host.
    Ring,
    /// Each half of the data flows through its own binary tree of hosts.
    DoubleTree,
    /// MPI's own collective. The library's part is a barrier, in which the ranks compare their calls.
    Direct,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The algorithms that carry out `collective` on any transport. [`Direct`](Self::Direct) needs MPI, and then
    /// carries out all but sends and receives.
    pub const fn of(collective: Collective) -> &'static [Self] {
        match collective {
            Collective::Allreduce => &[Self::Blockwise, Self::RecursiveDoubling, Self::Tree],
            Collective::Reduce => &[Self::Blockwise, Self::Tree],
            Collective::Broadcast => &[Self::Flat, Self::Tree],
            Collective::Barrier => &[Self::RecursiveDoubling, Self::Tree],
            _ => &[Self::Flat],
        }
    }

    /// The algorithm for `collective` that has this lower-case name, or is nearest to oneCCL's of that name.
    pub(crate) fn named(name: &str, collective: Collective) -> Option<Self> {
        let wanted = match name {
            "recursive_doubling" => Self::RecursiveDoubling,
            "tree" | "double_tree" => Self::Tree,
            "blockwise" | "rabenseifner" | "nreduce" | "ring" | "ring_rma" | "2d" => Self::Blockwise,
            "direct" if !collective.is_point_to_point() => return Some(Self::Direct),
            "flat" | "direct" | "naive" | "multi_bcast" | "scatter" | "topo" => Self::Flat,
            _ => return None,
        };
        Some(wanted.nearest(collective))
    }

    /// This algorithm if it is one [`of`](Self::of) the collective, and otherwise the one that stands in for it.
    pub fn nearest(self, collective: Collective) -> Self {
        let available = Self::of(collective);
        if available.contains(&self) { self } else { available[0] }
    }
}

//! The names of the algorithms. `ccl-algo` holds the algorithms themselves.

use crate::Collective;
use strum::{Display, FromRepr, VariantArray};

/// A way to carry out a collective. All that [keep the order](Self::keeps_order) give the same bits.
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
    /// The message is cut into blocks, each of which one rank reduces and hands out.
    Blockwise,
    /// Data goes round all ranks, host after host.
    Ring,
    /// Each half of the data flows through its own binary tree of hosts.
    DoubleTree,
    /// MPI's own collective. The library's part is a barrier, in which the ranks compare their calls.
    Direct,
    /// Each rank's block crosses into or out of a host once, through one of the host's ranks.
    Hierarchical,
    /// Each rank folds its input onto what the rank before it passes on. Only a user's function runs this way.
    Chain,
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The algorithms that carry out `collective` on any transport. [`Direct`](Self::Direct) needs MPI, and then
    /// carries out all but sends and receives.
    pub const fn of(collective: Collective) -> &'static [Self] {
        use Algorithm::*;
        match collective.even() {
            Collective::Allreduce => &[Blockwise, RecursiveDoubling, Tree, Ring, DoubleTree],
            Collective::Reduce => &[Blockwise, Tree, DoubleTree],
            Collective::Broadcast => &[Flat, Tree, Blockwise, Ring, DoubleTree],
            Collective::Allgather | Collective::ReduceScatter => &[Flat, Hierarchical, Ring],
            Collective::Barrier => &[RecursiveDoubling, Tree],
            _ => &[Flat],
        }
    }

    /// Whether it folds in the communicator's [one order](crate::Topology::groups). The others run only where a
    /// setting names them, and their bits may depend on an element's position.
    pub const fn keeps_order(self) -> bool {
        !matches!(self, Self::Ring | Self::DoubleTree | Self::Direct | Self::Chain)
    }

    /// The algorithm for `collective` that has this lower-case name, or is nearest to oneCCL's of that name.
    pub(crate) fn named(name: &str, collective: Collective) -> Option<Self> {
        let wanted = match name {
            "recursive_doubling" => Self::RecursiveDoubling,
            "tree" => Self::Tree,
            "double_tree" => Self::DoubleTree,
            "ring" | "ring_rma" => Self::Ring,
            "hierarchical" => Self::Hierarchical,
            "blockwise" | "rabenseifner" | "nreduce" | "2d" => Self::Blockwise,
            "direct" if !collective.is_point_to_point() => return Some(Self::Direct),
            "flat" | "direct" | "naive" | "multi_bcast" | "scatter" | "topo" => Self::Flat,
            _ => return None,
        };
        Some(wanted.nearest(collective))
    }

    /// This algorithm if it is one [`of`](Self::of) the collective, and otherwise the one that stands in for it.
    pub fn nearest(self, collective: Collective) -> Self {
        let available = Self::of(collective);
        let second = if self == Self::DoubleTree { Self::Tree } else { self };
        [self, second].into_iter().find(|wanted| available.contains(wanted)).unwrap_or(available[0])
    }
}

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
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The algorithms that carry out `collective`.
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
            "flat" | "direct" | "naive" | "multi_bcast" | "scatter" | "topo" => Self::Flat,
            _ => return None,
        };
        let available = Self::of(collective);
        Some(if available.contains(&wanted) { wanted } else { available[0] })
    }
}

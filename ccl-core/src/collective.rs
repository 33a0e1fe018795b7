//! The kinds of call.

use strum::{Display, EnumString, FromRepr, VariantArray};

/// What a call does. A name that ends in `v` takes a count for each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[repr(u8)]
pub enum Collective {
    /// Every rank gets the reduction of all inputs.
    Allreduce,
    /// The root gets the reduction of all inputs.
    Reduce,
    /// Every rank gets the root's input.
    Broadcast,
    /// Every rank gets all inputs, in rank order.
    Allgather,
    /// [`Allgather`](Self::Allgather) of uneven inputs.
    Allgatherv,
    /// Rank `r` gets block `r` of the reduction of all inputs.
    ReduceScatter,
    /// [`ReduceScatter`](Self::ReduceScatter) of uneven blocks.
    ReduceScatterv,
    /// Rank `r` gets block `r` of every input, in rank order.
    Alltoall,
    /// [`Alltoall`](Self::Alltoall) of uneven blocks.
    Alltoallv,
    /// The root gets all inputs, in rank order.
    Gather,
    /// [`Gather`](Self::Gather) of uneven inputs.
    Gatherv,
    /// Rank `r` gets block `r` of the root's input.
    Scatter,
    /// [`Scatter`](Self::Scatter) of uneven blocks.
    Scatterv,
    /// No rank returns until all have called.
    Barrier,
    /// A message to one peer.
    Send,
    /// A message from one peer.
    Recv,
}

/// What a call's buffer holds on one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// It is not used.
    Nothing,
    /// The call's count of elements.
    OneBlock,
    /// A block for each rank, in rank order.
    BlockPerRank,
}

impl Collective {
    /// What the input and the output hold.
    #[inline]
    pub fn holds(self, is_root: bool) -> (Holds, Holds) {
        use {Collective::*, Holds::*};
        match (self.even(), is_root) {
            (Allreduce, _) | (Reduce | Broadcast, true) => (OneBlock, OneBlock),
            (Allgather, _) | (Gather, true) => (OneBlock, BlockPerRank),
            (ReduceScatter, _) | (Scatter, true) => (BlockPerRank, OneBlock),
            (Alltoall, _) => (BlockPerRank, BlockPerRank),
            (Reduce | Gather | Send, _) => (OneBlock, Nothing),
            (Broadcast | Scatter | Recv, _) => (Nothing, OneBlock),
            _ => (Nothing, Nothing),
        }
    }

    /// Every kind of call.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The form with equal blocks, which runs the same schedules.
    #[inline]
    pub const fn even(self) -> Self {
        match self {
            Self::Allgatherv => Self::Allgather,
            Self::ReduceScatterv => Self::ReduceScatter,
            Self::Alltoallv => Self::Alltoall,
            Self::Gatherv => Self::Gather,
            Self::Scatterv => Self::Scatter,
            even => even,
        }
    }

    /// Whether it takes a count for each rank.
    #[inline]
    pub fn is_uneven(self) -> bool {
        self != self.even()
    }

    /// Whether it combines elements with an [`Op`](crate::Op).
    #[inline]
    pub const fn reduces(self) -> bool {
        matches!(self.even(), Self::Allreduce | Self::Reduce | Self::ReduceScatter)
    }

    /// Whether it has a root.
    #[inline]
    pub const fn is_rooted(self) -> bool {
        matches!(self.even(), Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter)
    }

    /// Whether only two ranks take part.
    #[inline]
    pub const fn is_point_to_point(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }
}

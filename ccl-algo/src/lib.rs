//! The collective algorithms, each a pure function from a rank and a topology to that rank's schedule.
//!
//! Nothing here knows of pointers, links or clocks. That lets [`check`] play all ranks of an algorithm in one
//! thread, and prove its result, its order of folding and its freedom from deadlock.
#![forbid(unsafe_code)]

mod blockwise;
pub mod check;
mod doubling;
mod flat;
mod folding;
mod select;
mod tree;

pub use select::Selection;

use ccl_core::schedule::Schedule;
use ccl_core::{Algorithm, Collective, Rank, Topology};

/// One rank's view of a call: all that an algorithm may depend on.
#[derive(Clone, Copy)]
struct View<'a> {
    topology: &'a Topology,
    rank: Rank,
    root: Rank,
}

impl View<'_> {
    fn size(self) -> usize {
        self.topology.size()
    }

    /// The other ranks, starting after this one, so that ranks don't all turn to the same peer at once.
    fn others(self) -> impl DoubleEndedIterator<Item = Rank> {
        (1..self.size()).map(move |distance| (self.rank + distance) % self.size())
    }
}

/// The schedule that `rank` follows. `root` is the peer of a send or receive, and is otherwise ignored where
/// the collective has none.
///
/// # Panics
/// If `algorithm` is not one of [`Algorithm::of`] the collective, nor direct.
pub fn schedule(
    collective: Collective,
    algorithm: Algorithm,
    topology: &Topology,
    rank: Rank,
    root: Rank,
) -> Schedule {
    use {Algorithm::*, Collective::*};
    let view = View { topology, rank, root };
    match (collective.even(), algorithm) {
        (_, Direct) => {
            let barrier = Selection::new(topology, &[]).choose(Barrier, 0);
            schedule(Barrier, barrier, topology, rank, 0).emptied()
        }
        // A barrier is an allreduce of no elements.
        (Allreduce | Barrier, RecursiveDoubling) => doubling::allreduce(view),
        (Allreduce | Barrier, Tree) => tree::allreduce(view),
        (Allreduce, Blockwise) => blockwise::allreduce(view),
        (Reduce, Tree) => tree::reduce(view),
        (Reduce, Blockwise) => blockwise::reduce(view),
        (ReduceScatter, Flat) => blockwise::reduce_scatter(view),
        (Broadcast, Tree) => tree::broadcast(view),
        (Broadcast, Flat) => flat::broadcast(view),
        (Allgather, Flat) => flat::allgather(view),
        (Alltoall, Flat) => flat::alltoall(view),
        (Gather, Flat) => flat::gather(view),
        (Scatter, Flat) => flat::scatter(view),
        (Send, Flat) => flat::send(root),
        (Recv, Flat) => flat::recv(root),
        _ => panic!("{algorithm} does not carry out {collective}"),
    }
}

//! The collective algorithms, each a pure function from a rank and a topology to that rank's schedule.
//!
//! Nothing here knows of pointers, links or clocks. That lets [`check`] play all ranks of an algorithm in one
//! thread, and prove its result, its order of folding and its freedom from deadlock.
#![forbid(unsafe_code)]

mod blockwise;
mod chain;
pub mod check;
pub mod cost;
mod double_tree;
mod doubling;
mod draft;
mod flat;
mod folding;
mod hierarchy;
mod ring;
mod route;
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

    fn host(self) -> usize {
        self.topology.host_of(self.rank)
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
/// If `algorithm` is not one of [`Algorithm::of`] the collective, nor direct, nor the chain of a reduction.
pub fn schedule(
    collective: Collective,
    algorithm: Algorithm,
    topology: &Topology,
    rank: Rank,
    root: Rank,
) -> Schedule {
    use {Algorithm::*, Collective::*};
    let view = View { topology, rank, root };
    let is_one_host = topology.hosts().len() == 1;
    match (collective.even(), algorithm) {
        (_, Direct) => {
            let barrier = Selection::new(topology, &[]).choose(Barrier, 0);
            schedule(Barrier, barrier, topology, rank, 0).without_widening().emptied()
        }
        // A barrier is an allreduce of no elements.
        (Allreduce | Barrier, RecursiveDoubling) => doubling::allreduce(view),
        (Allreduce | Barrier, Tree) => tree::allreduce(view),
        (Allreduce, Blockwise) if is_one_host => blockwise::allreduce(view),
        (Allreduce, Blockwise) => hierarchy::allreduce(view),
        (Allreduce, Ring) => ring::allreduce(view),
        (Allreduce, DoubleTree) => double_tree::allreduce(view),
        (Allreduce, Chain) => chain::allreduce(view),
        (Reduce, Chain) => chain::reduce(view),
        (ReduceScatter, Chain) => chain::reduce_scatter(view),
        (Reduce, Tree) => tree::reduce(view),
        (Reduce, Blockwise) if is_one_host => blockwise::reduce(view),
        (Reduce, Blockwise) => hierarchy::reduce(view),
        (Reduce, DoubleTree) => double_tree::reduce(view),
        (ReduceScatter, Flat) => blockwise::reduce_scatter(view),
        (ReduceScatter, Hierarchical) => hierarchy::reduce_scatter(view),
        (ReduceScatter, Ring) => ring::reduce_scatter(view),
        (Broadcast, Flat) => flat::broadcast(view),
        (Broadcast, Tree) => tree::broadcast(view),
        (Broadcast, Blockwise) if is_one_host => flat::broadcast(view),
        (Broadcast, Blockwise) => hierarchy::broadcast(view),
        (Broadcast, Ring) => ring::broadcast(view),
        (Broadcast, DoubleTree) => double_tree::broadcast(view),
        (Allgather, Flat) => flat::allgather(view),
        (Allgather, Hierarchical) => hierarchy::allgather(view),
        (Allgather, Ring) => ring::allgather(view),
        (Alltoall, Flat) => flat::alltoall(view),
        (Gather, Flat) => flat::gather(view),
        (Scatter, Flat) => flat::scatter(view),
        (Send, Flat) => flat::send(root),
        (Recv, Flat) => flat::recv(root),
        _ => panic!("{algorithm} does not carry out {collective}"),
    }
}

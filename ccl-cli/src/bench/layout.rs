//! What one rank gives and must get, worked out from each collective's definition.

use super::pattern::{Source, Stretch};
use super::workload::Case;
use ccl::{Collective, Rank};

/// Positions are in elements.
pub struct Layout {
    pub input: Stretch,
    /// The pieces of the right output, in order.
    pub output: Vec<Stretch>,
    /// In place, where the input starts in the one buffer.
    pub input_start: usize,
    /// In place, where the output starts in the one buffer.
    pub output_start: usize,
    /// The lengths of the larger buffer's blocks.
    pub block_counts: Vec<usize>,
    /// The length of this rank's block.
    pub count: usize,
}

impl Layout {
    pub fn new(case: &Case, rank: Rank) -> Self {
        use {Collective::*, Source::*};
        let block_counts = case.block_counts(rank);
        let own_block = if block_counts.len() == 1 { 0 } else { rank };
        let start_in = |counts: &[usize]| counts[..own_block].iter().sum();
        let (count, start, total) = (block_counts[own_block], start_in(&block_counts), case.total());
        let is_root = rank == case.root;

        let whole = |source| vec![Stretch { source, start: 0, count }];
        let own_part = |source| vec![Stretch { source, start, count }];
        let from_each = |start: &dyn Fn(Rank) -> usize| {
            let piece = |(peer, &count)| Stretch { source: Input(peer), start: start(peer), count };
            block_counts.iter().enumerate().map(piece).collect()
        };
        let (input_count, output, input_start, output_start) =
            match case.workload.collective().map(Collective::even) {
                None => (count, whole(Input((rank + case.ranks - 1) % case.ranks)), 0, 0),
                Some(Reduce | Gather) if !is_root => (count, vec![], 0, 0),
                Some(Allreduce | Reduce) => (count, whole(Reduction), 0, 0),
                Some(Broadcast) => (if is_root { count } else { 0 }, whole(Input(case.root)), 0, 0),
                Some(Allgather | Gather) => (count, from_each(&|_| 0), start, 0),
                Some(ReduceScatter) => (total, own_part(Reduction), 0, start),
                Some(Scatter) => (if is_root { total } else { 0 }, own_part(Input(case.root)), 0, start),
                Some(Alltoall) => (total, from_each(&|peer| start_in(&case.block_counts(peer))), 0, 0),
                Some(_) => (0, vec![], 0, 0),
            };
        let input = Stretch { source: Input(rank), start: 0, count: input_count };
        Self { input, output, input_start, output_start, block_counts, count }
    }
}

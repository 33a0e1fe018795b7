//! Blockwise reduction: the fewest bytes moved, for large messages.
//!
//! The input is cut into a block for each rank. Each rank sends block `r` to rank `r`, its *owner*, which
//! computes the whole folding tree for that block and passes the result to whoever needs it. This takes no
//! notice of hosts: [`hierarchy`](crate::hierarchy) does.

use crate::View;
use crate::draft::Draft;
use crate::folding::Node;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;
use std::iter::once;

pub fn reduce_scatter(view: View) -> Schedule {
    reduce_own_block(view, 1, vec![Output(0)])
}

pub fn allreduce(view: View) -> Schedule {
    let everyone = once(Output(view.rank)).chain(view.others().map(Peer));
    collect_results(view, reduce_own_block(view, view.size(), everyone.collect()))
}

pub fn reduce(view: View) -> Schedule {
    if view.rank != view.root {
        return reduce_own_block(view, view.size(), vec![Peer(view.root)]);
    }
    collect_results(view, reduce_own_block(view, view.size(), vec![Output(view.rank)]))
}

fn reduce_own_block(view: View, output_blocks: usize, destinations: Vec<Place>) -> Schedule {
    let mut draft = Draft::new(view, view.size(), output_blocks);
    for owner in view.others() {
        draft.schedule.copy(Input(owner), Input(owner), [Peer(owner)]);
    }
    draft.reduce(view.rank, &Node::top(view.topology), &|_: &Node| view.rank, destinations);
    draft.schedule
}

fn collect_results(view: View, mut schedule: Schedule) -> Schedule {
    for owner in view.others().rev() {
        schedule.copy(Output(owner), Peer(owner), [Output(owner)]);
    }
    schedule
}

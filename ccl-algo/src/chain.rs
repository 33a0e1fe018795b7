//! Reduction in plain rank order, for a user's function, which need not be associative.
//!
//! Each rank folds its input onto what the rank before it passes on, so the last rank has the result. A long
//! message flows through all ranks at once, but a short one takes a hop for each.

use crate::draft::{Draft, Operand};
use crate::{View, tree};
use ccl_core::Rank;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;

pub fn allreduce(view: View) -> Schedule {
    let (mut draft, hop) = (Draft::new(view, 1, 1), tree::downward(View { root: last(view), ..view }));
    pass_on(&mut draft, 0, hop.destinations(Output(0)));
    draft.spread(0, &hop, None);
    draft.schedule
}

pub fn reduce(view: View) -> Schedule {
    deliver(view, &[view.root])
}

pub fn reduce_scatter(view: View) -> Schedule {
    deliver(view, &Vec::from_iter(0..view.size()))
}

/// Reduces each block for its one owner.
fn deliver(view: View, owners: &[Rank]) -> Schedule {
    let mut draft = Draft::new(view, owners.len(), 1);
    for (block, &owner) in owners.iter().enumerate() {
        pass_on(&mut draft, block, vec![if owner == last(view) { Output(0) } else { Peer(owner) }]);
    }
    if view.rank != last(view) && owners.contains(&view.rank) {
        draft.schedule.copy(Output(0), Peer(last(view)), [Output(0)]);
    }
    draft.schedule
}

/// Adds this rank's link for one block. Only the last rank writes `destinations`.
fn pass_on(draft: &mut Draft, block: usize, destinations: Vec<Place>) {
    let (rank, is_last) = (draft.view.rank, draft.view.rank == last(draft.view));
    let destinations = if is_last { destinations } else { vec![Peer(rank + 1)] };
    if rank == 0 && !is_last {
        return draft.schedule.copy(Input(block), Input(block), destinations);
    }
    let so_far = rank.checked_sub(1).map(|before| Operand { place: Peer(before), is_partial: before > 0 });
    let operands =
        Vec::from_iter(so_far.into_iter().chain([Operand { place: Input(block), is_partial: false }]));
    draft.fold(block, &operands, is_last, destinations);
}

fn last(view: View) -> Rank {
    view.size() - 1
}

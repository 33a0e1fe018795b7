//! Proves plans right by playing all their ranks with symbolic data.
//!
//! A block holds an expression, such as "rank 0's block 2, folded with rank 1's block 2". At the end each
//! output must hold exactly the expression that the collective promises, brackets included.

mod meaning;
mod play;

use ccl_core::plan::Plan;
use ccl_core::{Collective, Rank, Topology};
use meaning::Meaning;
use play::{Order, play};

/// Checks one plan for each rank, in both ways that the executor runs them: in order over links that buffer
/// one message, and in any order that their dependencies allow, with lent blocks not buffered at all.
///
/// `in_place` says which ranks' plans were made for a call in place. Returns what is wrong, if anything.
pub fn check(
    collective: Collective,
    topology: &Topology,
    root: Rank,
    plans: &[Plan],
    in_place: &[bool],
) -> Result<(), String> {
    let meaning = Meaning { collective: collective.even(), topology, root, in_place };
    for order in [Order::AsWritten, Order::Backward, Order::Shuffled(topology.size() as u64)] {
        play(&meaning, plans, order).map_err(|fault| format!("{fault} (order: {order:?})"))?;
    }
    Ok(())
}

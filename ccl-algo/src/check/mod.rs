//! Proves plans right by playing all their ranks with symbolic data.
//!
//! A block holds an expression, such as "rank 0's block 2, folded with rank 1's block 2". At the end each
//! output must hold exactly the expression that the collective promises, brackets included. An algorithm with an
//! order of its own must give all ranks the same expression, which has each rank's input exactly once.

mod meaning;
mod play;
mod value;
mod wiring;

pub use wiring::{Receiver, Wiring};

use ccl_core::plan::Plan;
use ccl_core::{Algorithm, Collective, Rank, Topology};
use meaning::Meaning;
use play::{Order, play};

/// Checks one plan for each rank, in both ways that the executor runs them: in order over links that buffer
/// one message, and in any order that their dependencies allow, with lent blocks not buffered at all.
///
/// Returns what is wrong, if anything.
pub fn check(
    collective: Collective,
    algorithm: Algorithm,
    topology: &Topology,
    root: Rank,
    plans: &[Plan],
) -> Result<(), String> {
    let meaning = Meaning { collective: collective.even(), topology, root, algorithm };
    let wiring = Wiring::new(plans)?;
    for order in [Order::AsWritten, Order::Backward, Order::Shuffled(topology.size() as u64)] {
        play(&meaning, plans, &wiring, order).map_err(|fault| format!("{fault} (order: {order:?})"))?;
    }
    Ok(())
}

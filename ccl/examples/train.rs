//! Trains a two-layer network data-parallel, and checks it against one process that trains on the whole batch.
//!
//! ```text
//! cargo build --release --bin ccl --example train
//! target/release/ccl run -n 4 -- target/release/examples/train
//! ```

mod model;

use ccl::{Communicator, Op};
use std::error::Error;
use std::process::ExitCode;

fn main() -> ExitCode {
    let Err(error) = train() else { return ExitCode::SUCCESS };
    eprintln!("train: {error}");
    ExitCode::FAILURE
}

fn train() -> Result<(), Box<dyn Error>> {
    let world = Communicator::from_env()?;
    let batch = model::synthetic_batch();

    // Each rank draws different weights, and all start from rank 0's.
    let mut weights = model::random_weights(world.rank() as u64);
    world.broadcast(weights.as_flattened_mut(), 0)?;
    for _ in 0..model::STEPS {
        let mut gradient = model::own_gradient(&world, &weights, &batch);
        world.allreduce(gradient.as_flattened_mut(), Op::Avg)?;
        model::descend(&mut weights, &gradient);
    }
    model::check(&world, &weights, &batch)
}

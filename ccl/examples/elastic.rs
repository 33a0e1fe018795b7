//! Trains through repeated kills, with no checkpoint, and checks the model against a run without faults.
//!
//! After each kill the survivors shrink, start a replacement, grow, and take the state of whoever got furthest.
//!
//! ```text
//! cargo build --release --bin ccl --example elastic
//! target/release/ccl run -n 4 --keep-going -- target/release/examples/elastic
//! ```

mod model;

use ccl::{Communicator, ErrorKind, Op, UniqueId};
use model::{Sample, Weights};
use std::env;
use std::error::Error;
use std::process::{Command, ExitCode};

const STEPS_BETWEEN_KILLS: usize = 50;

#[derive(Default)]
struct State {
    weights: Weights,
    step: usize,
    kills: usize,
}

fn main() -> ExitCode {
    let Err(error) = survive() else { return ExitCode::SUCCESS };
    eprintln!("elastic: {error}");
    ExitCode::FAILURE
}

fn survive() -> Result<(), Box<dyn Error>> {
    let mut world = Communicator::from_env()?;
    let (full_size, batch) = (world.size(), model::synthetic_batch());
    if full_size < 2 {
        return Err("a rank must survive, so at least 2 are needed".into());
    }
    // A replacement starts like any rank. If this fails, the others may have gone on without it, so it ends.
    let mut state = State { weights: model::random_weights(0), ..State::default() };
    catch_up(&world, &mut state)?;

    let mut outcome = train(&world, &mut state, &batch);
    while let Err(error) = outcome {
        if error.kind() != ErrorKind::PeerLost {
            return Err(error.into());
        }
        state.kills += 1;
        world = world.shrink()?;
        outcome = replace_the_dead(&mut world, full_size)
            .and_then(|()| catch_up(&world, &mut state))
            .and_then(|()| train(&world, &mut state, &batch));
    }
    if world.rank() == 0 {
        println!("{} ranks finished, after {} kills", world.size(), state.kills);
    }
    model::check(&world, &state.weights, &batch)
}

fn train(world: &Communicator, state: &mut State, batch: &[Sample]) -> ccl::Result<()> {
    while state.step < model::STEPS {
        crash_on_schedule(world, state);
        // A call that fails leaves its output undefined, so the weights change only once it has succeeded.
        let mut gradient = model::own_gradient(world, &state.weights, batch);
        world.allreduce(gradient.as_flattened_mut(), Op::Avg)?;
        model::descend(&mut state.weights, &gradient);
        state.step += 1;
    }
    Ok(())
}

/// Rank 0 dies first, and then the others by turns. Its heir lives on, since `ccl run` awaits only its own ranks.
fn crash_on_schedule(world: &Communicator, state: &State) {
    let victim = if state.kills == 0 { 0 } else { 1 + state.kills % (world.size() - 1).max(1) };
    if state.step >= (state.kills + 1) * STEPS_BETWEEN_KILLS && world.rank() == victim {
        println!("Step {}: rank {victim} is killed", state.step);
        // SAFETY: it touches no memory.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

/// On a cluster, rank 0 would ask the scheduler for the new processes.
fn replace_the_dead(world: &mut Communicator, full_size: usize) -> ccl::Result<()> {
    let mut id = if world.rank() == 0 { UniqueId::local()?.to_bytes() } else { [0; _] };
    world.broadcast(&mut id, 0)?;
    let id = UniqueId::from_bytes(&id)?;
    for rank in (world.size()..full_size).filter(|_| world.rank() == 0) {
        let variables = ccl::launch_variables(&id, rank, full_size);
        let started = env::current_exe().and_then(|program| Command::new(program).envs(variables).spawn());
        let mut replacement = started.map_err(|error| ccl::Error::system("start a replacement", error))?;
        std::thread::spawn(move || replacement.wait());
    }
    *world = world.grow(&id, full_size)?;
    Ok(())
}

/// The call that failed may have succeeded on some ranks, and a replacement has nothing. So all copy the furthest.
fn catch_up(world: &Communicator, state: &mut State) -> ccl::Result<()> {
    let mut all = vec![[state.step as u64, state.kills as u64]; world.size()];
    world.allgather(all.as_flattened_mut())?;
    let furthest = (0..world.size()).max_by_key(|&rank| all[rank]).expect("there is a rank");
    let mut weights = state.weights;
    world.broadcast(weights.as_flattened_mut(), furthest)?;
    let [step, kills] = all[furthest].map(|count| count as usize);
    *state = State { weights, step, kills };
    Ok(())
}

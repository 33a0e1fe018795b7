//! Real processes make random calls while a [supervisor] injects faults at random moments. The [worker]s shrink, grow
//! back and check every result, and the [ledger] checks what they report.
//!
//! `CHAOS_SEED`, `CHAOS_FAULTS` and `CHAOS_RANKS` change the run. A seed fixes the calls and the draws, not the timing.

mod ledger;
mod supervisor;
mod tally;
mod worker;

use serde::{Deserialize, Serialize};
use std::time::Duration;

type Pid = libc::pid_t;

/// The generation in which a worker came, and its rank in that.
type Name = (u32, usize);

/// A communicator. Each shrinking or growing starts a generation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Team {
    generation: u32,
    names: Vec<Name>,
}

/// A fault that a worker commits itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Order {
    /// Without destroying its communicator.
    Exit,
    /// After destroying it, and checking for leaks.
    Leave,
    /// From another thread.
    Abort,
    Mismatch,
}

#[derive(Debug, Serialize, Deserialize)]
enum Event {
    /// It asks for newcomers, who join this team with this id.
    Invited(Team, String),
    Growing,
    Moved(Team),
    /// As a newcomer it could not join, for this reason.
    GaveUp(String),
    /// All ranks of a full team have finished some more calls, and it has checked so many results.
    Progressed(usize),
    Obeying(Order),
    /// A call failed with this message, and it shrinks.
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
struct Report {
    pid: Pid,
    /// Since the run started.
    time: Duration,
    event: Event,
}

/// Up to `most`, spread evenly over three orders of magnitude.
fn random_delay(random: &mut fastrand::Rng, most: Duration) -> Duration {
    most.div_f64(1000f64.powf(random.f64()))
}

#[test]
fn survivors_stay_together_and_get_right_results() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().expect(name));
    let plan = worker::Plan::new(number("CHAOS_SEED", 1) as u64, number("CHAOS_RANKS", 6));
    supervisor::run(&plan, number("CHAOS_FAULTS", 20));
}

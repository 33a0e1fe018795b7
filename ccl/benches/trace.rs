//! Times what tracing adds to a call: `cargo bench -p ccl --bench trace`. The trace goes in `$TMPDIR`.
//!
//! Each rank is a thread, and has one communicator that is traced and one that is not. They take turns at rounds of
//! 8-byte allreduces, and each figure is the median round. The file grows throughout, which costs more than reusing it.

use ccl::{Communicator, Op, Result, Settings, UniqueId};
use std::time::Instant;

const ROUNDS: usize = 101;
const CALLS: u32 = 10_000;

fn main() -> Result<()> {
    let (folder, untraced) = (tempfile::tempdir().expect("a temporary folder"), Settings::default());
    let mut traced = untraced.clone();
    (traced.trace, traced.trace_bytes) = (Some(folder.path().into()), Some(1 << 30));
    for ranks in [1, 2] {
        let ids = [UniqueId::local()?, UniqueId::local()?];
        let times = Communicator::run_threads(ranks, |world| {
            let join = |id, settings| Communicator::join_with(id, world.rank(), ranks, settings);
            let (off, on) = (join(&ids[0], &untraced)?, join(&ids[1], &traced)?);
            let allreduce = |world: &Communicator| world.allreduce(&mut [1f32; 2], Op::Max).expect("a call");
            Ok(medians([&|| allreduce(&off), &|| allreduce(&on)]))
        })?;
        let [off, on] = times[0];
        println!("{ranks} rank(s): {off:.1} ns a call untraced, {on:.1} ns traced, {:.1} ns more", on - off);
    }
    let [range] = medians([&|| drop(ccl::trace::range("forward"))]);
    println!("A range: {range:.1} ns");
    Ok(())
}

/// The nanoseconds that each takes.
fn medians<const N: usize>(contenders: [&dyn Fn(); N]) -> [f64; N] {
    let mut rounds = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        for (contender, times) in contenders.iter().zip(&mut rounds) {
            let started = Instant::now();
            (0..CALLS).for_each(|_| contender());
            times.push(started.elapsed());
        }
    }
    rounds.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e9 / f64::from(CALLS))
}

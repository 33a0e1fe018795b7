//! Timing and checking one case, on all ranks together.

use super::arguments::{Arguments, Average, type_name};
use super::memory::Gpu;
use super::trial::Trial;
use super::workload::Case;
use anyhow::Result;
use ccl::{Collective, Communicator, Op, Rank};
use serde::Serialize;
use std::time::{Duration, Instant};

/// Without `--iters`, rounds go on until both of these are reached.
const LEAST_TIME: Duration = Duration::from_millis(50);
const LEAST_ITERATIONS: usize = 5;

/// A case and its results. The fields' names are those of the JSON output.
#[derive(Serialize)]
pub struct Row {
    pub size: usize,
    pub count: usize,
    #[serde(rename = "type")]
    pub data_type: String,
    pub redop: Option<String>,
    pub root: Option<Rank>,
    pub out_of_place: Measurement,
    pub in_place: Option<Measurement>,
}

#[derive(Serialize)]
pub struct Measurement {
    pub iters: usize,
    /// The mean for one call.
    pub time_us: f64,
    /// In 10^9 bytes a second, as is `busbw`.
    pub algbw: f64,
    pub busbw: f64,
    /// Elements, on all ranks together. `None` if nothing was checked.
    pub wrong: Option<u64>,
}

impl Row {
    pub fn measure(
        world: &Communicator,
        gpu: Option<&Gpu>,
        case: Case,
        arguments: &Arguments,
    ) -> Result<Self> {
        let measure = |in_place| {
            let mut trial = Trial::new(world, gpu, case, in_place, arguments)?;
            // Freeing the trial's buffers would wait for the peers' kernels, which wait for this rank.
            Measurement::take(world, &mut trial, case, arguments).inspect_err(|_| {
                if gpu.is_some() {
                    world.abort();
                }
            })
        };
        let is_barrier = case.workload.is(Collective::Barrier);
        Ok(Self {
            size: case.bytes(),
            count: case.count,
            data_type: if is_barrier { "none".into() } else { type_name(case.data_type) },
            redop: case.workload.reduces().then(|| case.op.to_string()),
            root: case.workload.is_rooted().then_some(case.root),
            out_of_place: measure(false)?,
            in_place: case.workload.works_in_place().then(|| measure(true)).transpose()?,
        })
    }
}

impl Measurement {
    /// It ends with a collective on the host, after which no rank has a kernel running.
    fn take(world: &Communicator, trial: &mut Trial, case: Case, arguments: &Arguments) -> Result<Self> {
        run_rounds(world, trial, Some(arguments.warmup_iters))?;
        let (iters, time) = run_rounds(world, trial, arguments.iters)?;
        let mut seconds = [time.as_secs_f64() / iters as f64 / arguments.agg_iters as f64];
        match arguments.average {
            Average::RankZero => world.broadcast(&mut seconds, 0),
            Average::Mean => world.allreduce(&mut seconds, Op::Avg),
            Average::Min => world.allreduce(&mut seconds, Op::Min),
            Average::Max => world.allreduce(&mut seconds, Op::Max),
        }?;
        let checks = if case.workload.is(Collective::Barrier) { 0 } else { arguments.check };
        let wrong_here = (0..checks).map(|_| trial.check()).sum::<Result<usize>>()? as u64;
        let mut wrong = [wrong_here];
        world.allreduce(&mut wrong, Op::Sum)?;
        let algbw = case.bytes() as f64 / seconds[0] / 1e9;
        Ok(Self {
            iters,
            time_us: seconds[0] * 1e6,
            algbw,
            busbw: algbw * case.bus_factor(),
            // A broken allreduce must not hide its own errors.
            wrong: (checks > 0).then_some(wrong[0].max(wrong_here)),
        })
    }
}

/// Returns how many iterations ran, and how long their calls took on this rank.
fn run_rounds(world: &Communicator, trial: &mut Trial, wanted: Option<usize>) -> Result<(usize, Duration)> {
    let (start, mut done, mut time) = (Instant::now(), 0, Duration::ZERO);
    let mut more = [u8::from(wanted != Some(0))];
    while more != [0] {
        let iterations = trial.round_iterations().min(wanted.map_or(usize::MAX, |wanted| wanted - done));
        time += trial.time_round(iterations)?;
        done += iterations;
        let too_few = || done < LEAST_ITERATIONS || start.elapsed() < LEAST_TIME;
        more = [wanted.map_or_else(too_few, |wanted| done < wanted).into()];
        // This also keeps a fast rank from rewriting its inputs while a slow one is still being timed.
        world.allreduce(&mut more, Op::Max)?;
    }
    Ok((done, time))
}

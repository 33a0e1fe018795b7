//! `ccl bench`: times a collective over a range of sizes, and checks its results.

mod arguments;
mod layout;
mod measure;
mod memory;
mod pattern;
mod ranks;
mod report;
mod trial;
mod workload;

pub use arguments::{Arguments, bytes};

use crate::{launch, output};
use anyhow::{Context, Result, ensure};
use arguments::DeviceKind;
use ccl::Communicator;
use measure::Row;
use memory::Gpu;
use report::Totals;
use std::env;
use std::process::ExitCode;

const DEFAULT_PROCESSES: usize = 2;

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if !ccl::is_launched()? {
        return launch_self(arguments);
    }
    let processes = Communicator::from_env()?;
    let started = processes.size();
    let wanted = arguments.ranks.unwrap_or(started);
    ensure!(wanted == started, "--ranks is {wanted}, but the launcher started {started}");
    let topology = processes.topology();
    validate(arguments, started, topology.hosts()[topology.host_of(processes.rank())].len())?;
    ranks::on_each_thread(processes, arguments.nthreads, arguments.device, |world| {
        benchmark(world, arguments)
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Runs this same command line as if under `ccl run`.
fn launch_self(arguments: &Arguments) -> Result<ExitCode> {
    let ranks = arguments.ranks.unwrap_or(DEFAULT_PROCESSES);
    validate(arguments, ranks, ranks)?;
    let program = env::current_exe().context("cannot find this program's path")?;
    let command = [program.into()].into_iter().chain(env::args_os().skip(1)).collect();
    let grace = launch::DEFAULT_GRACE_SECONDS;
    launch::run(&launch::Arguments { keep_going: false, ranks, no_bind: arguments.no_bind, grace, command })
}

fn validate(arguments: &Arguments, processes: usize, processes_here: usize) -> Result<()> {
    arguments.validate(processes * arguments.nthreads)?;
    match arguments.device {
        DeviceKind::Cpu | DeviceKind::Shared => {
            memory::check_fits(arguments.size_range().1, 2 * processes_here * arguments.nthreads)
        }
        DeviceKind::Cuda => ranks::gpu_count().map(drop),
    }
}

fn benchmark(world: &Communicator, arguments: &Arguments) -> Result<()> {
    let mut totals = Totals::default();
    run_cycles(world, arguments, &mut totals)?;
    // Rank 0 alone fails, so that there is one message, and nothing stops it before it has printed.
    let wrong = totals.wrong.filter(|_| world.rank() == 0).unwrap_or(0);
    ensure!(wrong == 0, "{} gave {wrong} wrong values", arguments.workload);
    Ok(())
}

/// Stops early once nobody reads the output.
fn run_cycles(world: &Communicator, arguments: &Arguments, totals: &mut Totals) -> Result<()> {
    if !arguments.json && !print(world, || report::table_head(world, arguments))? {
        return Ok(());
    }
    let gpu = world.device().map(Gpu::new).transpose()?;
    let cycles = if arguments.run_cycles == 0 { usize::MAX } else { arguments.run_cycles };
    for _ in 0..cycles {
        let mut rows = Vec::new();
        for case in arguments.cases(world.size()) {
            let row = Row::measure(world, gpu.as_ref(), case, arguments)?;
            totals.add(&row);
            if arguments.json {
                rows.push(row);
            } else if !print(world, || report::table_row(&row))? {
                return Ok(());
            }
        }
        if arguments.json && !print(world, || report::json(world, arguments, &rows))? {
            return Ok(());
        }
    }
    if !arguments.json {
        print(world, || report::table_foot(totals))?;
    }
    Ok(())
}

/// Prints on rank 0, and tells every rank whether anyone still reads the output.
fn print(world: &Communicator, text: impl FnOnce() -> String) -> Result<bool> {
    let mut is_read = [u8::from(world.rank() == 0 && output::print(text())?)];
    world.broadcast(&mut is_read, 0)?;
    Ok(is_read == [1])
}

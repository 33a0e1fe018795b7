//! The `ccl` command.

mod bench;
mod explain;
mod info;
mod launch;
mod output;
mod status;
mod trace;

use clap::Parser;
use std::process::ExitCode;

/// Collective communication for distributed deep learning.
#[derive(Parser)]
#[command(name = "ccl", version)]
enum Command {
    /// Start a program as the ranks of one job on this host
    Run(launch::Arguments),
    /// Time a collective and check its results, with the flags and columns of nccl-tests
    Bench(bench::Arguments),
    /// Show which algorithm a call would run on given hosts, and one rank's steps
    Explain(explain::Arguments),
    /// Show what the ranks of your jobs on this host are doing, and who is holding up whom
    Status(status::Arguments),
    /// Find out from a job's traces which rank holds it back, or put them on one timeline
    #[command(subcommand)]
    Trace(trace::Arguments),
    /// Show the CPU, kernels, transports and settings
    Info(info::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => launch::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Trace(arguments) => trace::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        output::complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

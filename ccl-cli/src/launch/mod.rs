//! `ccl run`: starts the ranks of one job on this host, and stays until they have ended.

mod binding;
mod failure;
mod signals;
mod spawn;
mod supervisor;

use crate::output;
use anyhow::{Context, Result};
use ccl::{Host, UniqueId};
use clap::builder::RangedU64ValueParser;
use signals::Signals;
use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;
use supervisor::Supervisor;

pub const DEFAULT_GRACE_SECONDS: u32 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many processes to start
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count())]
    pub ranks: usize,
    /// Let every rank run on any CPU
    #[arg(long)]
    pub no_bind: bool,
    /// When a rank fails, let the others carry on, as those that shrink their communicator can
    #[arg(long)]
    pub keep_going: bool,
    /// After a rank fails, how long the others have between SIGTERM and SIGKILL
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_GRACE_SECONDS)]
    pub grace: u32,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// Parses a number of ranks.
pub fn rank_count() -> RangedU64ValueParser<usize> {
    (1..=ccl::MAX_RANKS as u64).into()
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    check_settings()?;
    let id = UniqueId::local()?;
    let shares =
        if arguments.no_bind { None } else { binding::shares(&Host::detect().cpus, arguments.ranks) };
    let signals = Signals::intercept().context("cannot intercept signals")?;
    let mut supervisor = Supervisor::new(Duration::from_secs(arguments.grace.into()));
    for rank in 0..arguments.ranks {
        let cpus = shares.as_ref().map(|shares| shares[rank].as_slice());
        let variables = ccl::launch_variables(&id, rank, arguments.ranks);
        match spawn::rank(&arguments.command, rank, variables, cpus, signals.original_mask()) {
            Ok(pid) => supervisor.add(rank, pid),
            Err(error) => {
                output::complain(format_args!(
                    "cannot start {:?} as rank {rank}: {error}",
                    arguments.command[0]
                ));
                supervisor.stop(&signals)?;
                // The codes that shells use.
                return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
            }
        }
    }
    let failure = match arguments.keep_going {
        true => supervisor.wait_for_all(&signals, output::complain)?,
        false => supervisor.wait(&signals)?.inspect(|failure| output::complain(failure)),
    };
    let Some(failure) = failure else { return Ok(ExitCode::SUCCESS) };
    supervisor.stop(&signals)?;
    Ok(failure.exit_code())
}

/// Finds a bad setting here, once, before every rank reports it.
fn check_settings() -> Result<()> {
    if let Some(path) = ccl::settings_from_env()?.log_file {
        let opened = File::options().append(true).create(true).open(&path);
        opened.with_context(|| format!("cannot open CCL_LOG_FILE {path:?}"))?;
    }
    Ok(())
}

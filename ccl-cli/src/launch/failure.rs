//! How a rank failed.

use ccl::Rank;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

#[derive(Clone, Copy)]
pub struct Failure {
    pub rank: Rank,
    pub pid: Pid,
    pub status: ExitStatus,
}

impl Failure {
    /// Whether it cannot be a reaction to another rank's failure, as an exit, an abort or a broken pipe can.
    pub fn is_crash(&self) -> bool {
        let reactions = [Signal::SIGABRT as i32, Signal::SIGPIPE as i32];
        self.status.signal().is_some_and(|signal| !reactions.contains(&signal))
    }

    /// The code that a shell would give.
    pub fn exit_code(&self) -> ExitCode {
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} (pid {}) ", self.rank, self.pid)?;
        match self.status.signal().map(|number| Signal::try_from(number).or(Err(number))) {
            Some(Ok(name)) => write!(f, "was killed by {name}"),
            Some(Err(number)) => write!(f, "was killed by signal {number}"),
            None => write!(f, "exited with code {}", self.status.code().unwrap_or_default()),
        }
    }
}

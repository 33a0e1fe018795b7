//! The time by which a meeting must be over.

use ccl_core::{Error, ErrorKind};
use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Deadline {
    started: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { started: Instant::now(), timeout }
    }

    /// Never zero: by then it fails as timed out.
    pub fn time_left(self) -> io::Result<Duration> {
        let left = self.timeout.saturating_sub(self.started.elapsed());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
    }

    /// The error for a wait that `cause` ended.
    pub fn failure(self, awaited: impl Display, cause: io::Error) -> Error {
        if self.time_left().is_err() {
            Error::new(ErrorKind::Timeout, format_args!("waited {:?} for {awaited}", self.timeout))
        } else {
            Error::new(ErrorKind::System, format_args!("while waiting for {awaited}: {cause}"))
        }
    }
}

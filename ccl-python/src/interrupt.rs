//! Waiting with the GIL released, while Python still hears of signals.

use crate::error::Result;
use pyo3::prelude::*;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// How long a wait goes on between two looks for signals.
pub const SLICE: Duration = Duration::from_millis(50);

/// Runs work that can't be polled on a thread of its own. If a signal's handler raises, the work is left to itself.
pub fn on_thread<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> ccl::Result<T> + Send + 'static,
) -> Result<T> {
    let mut receiver = spawn(work)?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SLICE)) {
            Ok(outcome) => return Ok(outcome?),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(error) => return Err(ccl::Error::system("finish the call", error).into()),
        }
    }
}

/// Gives the work's outcome through a channel.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> ccl::Result<Receiver<T>> {
    let (sender, receiver) = mpsc::channel();
    let spawned = thread::Builder::new().name("ccl-python".into()).spawn(move || _ = sender.send(work()));
    spawned.map(|_| receiver).map_err(|error| ccl::Error::system("start a thread", error))
}

pub fn duration(seconds: Option<f64>) -> Result<Option<Duration>> {
    match seconds {
        Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
            crate::error::invalid!("timeout is {seconds}: expected a number of seconds, or None")
        }
        // One that is too long to count is none.
        _ => Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())),
    }
}

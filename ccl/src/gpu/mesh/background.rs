//! A thread that looks at something now and then, for as long as its owner lives.

use ccl_core::{Error, Result};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// Dropping it dismisses the thread, and waits for it.
pub struct Background(Option<(Sender<()>, JoinHandle<()>)>);

/// The thread's side.
pub struct Shift(Receiver<()>);

impl Background {
    pub fn start(name: &str, work: impl FnOnce(Shift) + Send + 'static) -> Result<Self> {
        let (employed, dismissed) = mpsc::channel();
        let thread = ccl_transport::spawn_masked(name, move || work(Shift(dismissed)));
        Ok(Self(Some((employed, thread.map_err(|error| Error::system("start a thread", error))?))))
    }
}

impl Shift {
    /// Sleeps, and returns whether the thread is still wanted.
    pub fn pause(&self, time: Duration) -> bool {
        self.0.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((employed, thread)) = self.0.take() {
            drop(employed);
            _ = thread.join();
        }
    }
}

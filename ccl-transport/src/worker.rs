//! Threads that run asynchronous code: meeting, making connections, and passing news.
//!
//! The caller's thread never runs any, because it may belong to another runtime.

use crate::fork::Uninherited;
use ccl_core::{Error, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::LocalSet;

/// Starts a thread that blocks all signals, and so never takes one that is meant for the program.
pub fn spawn_masked<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // The thread inherits this mask.
    let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    usual.thread_set_mask()?;
    thread
}

/// A thread with one task, which may spawn local ones. Dropping it cancels them, and waits for the thread.
pub struct Worker<T = ()>(Uninherited<Running<T>>);

struct Running<T> {
    cancel: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Option<T>>>,
    /// Disconnected once the task has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl<T: Send + 'static> Worker<T> {
    pub fn spawn<F: Future<Output = T>>(
        name: &str,
        task: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Self> {
        let ((cancel, cancelled), (running, ended)) = (oneshot::channel(), mpsc::channel());
        let spawn = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
            let run = async move |task: F| {
                let _running = running;
                tokio::select! {
                    value = task => Some(value),
                    _ = cancelled => None,
                }
            };
            spawn_masked(name, move || LocalSet::new().block_on(&runtime, run(task())))
        };
        let thread = spawn().map_err(|error| Error::system("start a thread", error))?;
        Ok(Self(Uninherited::new(Running {
            cancel: Some(cancel),
            thread: Some(thread),
            ended: ended.into(),
        })))
    }

    /// Whether the task ends within this time.
    pub fn ends_within(&self, time: Duration) -> bool {
        let ended = self.0.ended.lock().expect("nothing panics under this lock");
        ended.recv_timeout(time) == Err(mpsc::RecvTimeoutError::Disconnected)
    }

    /// Waits for the task's result.
    pub fn finish(mut self) -> T {
        let thread = self.0.thread.take().expect("only this and dropping take the thread");
        let result = thread.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause));
        result.expect("the task was not cancelled")
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.cancel = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

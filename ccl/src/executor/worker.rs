//! The thread that drives a communicator's queue while its caller is away.
//!
//! Waking it takes microseconds, and perhaps a core that the caller needs. That is wasted on a caller that waits at
//! once. So while calls keep coming it only naps, and is woken just for a long call, or if the caller was away last
//! time. With nothing to do its naps double, until it ends.

use super::{Executor, Ticket, Until, drive};
use ccl_core::{CpuList, Error, Result, WorkSettings};
use ccl_transport::{machine, spawn_masked};
use std::iter::once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The longest that a call waits for a worker that has not been woken.
pub const NAP: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(512);

/// A caller that is back sooner than this gains nothing from a worker.
const BRIEF: Duration = Duration::from_micros(10);

#[derive(Default)]
pub struct Worker {
    thread: Mutex<Option<JoinHandle<()>>>,
    is_employed: AtomicBool,
    /// Whether its next nap is no longer than [`NAP`].
    is_alert: AtomicBool,
    has_news: AtomicBool,
    is_dismissed: AtomicBool,
    was_needless: AtomicBool,
}

/// A share in a communicator, which its requests hold too. The last one ends the worker.
pub struct Lease(Arc<Executor>);

/// The CPU of each worker of the rank at this `seat` of its host, if they are named.
pub fn cpus_at(settings: &WorkSettings, seat: usize) -> Option<CpuList> {
    let (named, count) = (&settings.worker_cpus.as_ref()?.0, usize::from(settings.workers.get()));
    Some(CpuList((seat * count..(seat + 1) * count).map(|index| named[index % named.len()]).collect()))
}

/// Fails if the settings name a CPU that no worker could run on.
pub fn check_cpus(settings: &WorkSettings) -> Result<()> {
    let Some(named) = &settings.worker_cpus else { return Ok(()) };
    let permitted = CpuList(machine::permitted_cpus()?);
    named.0.iter().find(|cpu| !permitted.0.contains(cpu)).map_or(Ok(()), |cpu| {
        Err(Error::argument(format_args!(
            "CCL_WORKER_AFFINITY names CPU {cpu}: expected auto, or some of the allowed CPUs, {permitted}"
        )))
    })
}

/// Starts the worker of this index, on its CPU if it has one.
pub fn spawn(
    settings: &WorkSettings,
    index: usize,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    let cpu = settings.worker_cpus.as_ref().map(|cpus| cpus.0[index]);
    let bound = move || {
        // The CPU was allowed at joining. If it has been taken away since, any other will do.
        cpu.into_iter().for_each(|cpu| _ = machine::bind_to([cpu]));
        work()
    };
    spawn_masked("ccl-worker", bound).map_err(|error| Error::system("start a worker", error))
}

impl Worker {
    fn thread(&self) -> MutexGuard<'_, Option<JoinHandle<()>>> {
        self.thread.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn is_employed(&self) -> bool {
        self.is_employed.load(Relaxed)
    }

    /// Returns whether it will look within a nap. Of this and the same in `work`, at least one sees the other's store.
    fn tell(&self) -> bool {
        self.has_news.store(true, SeqCst);
        self.is_alert.load(SeqCst)
    }

    /// Makes a worker that has not ended look within a nap.
    pub fn remind(&self) {
        if !self.tell() {
            self.thread().iter().for_each(|it| it.thread().unpark());
        }
    }

    fn work(&self, executor: &Executor) {
        let mut nap = NAP;
        while !self.is_dismissed.load(SeqCst) {
            if executor.drivers.load(Relaxed) == 0 && executor.has_work() {
                // Each request finds its own error.
                _ = drive(once((executor, None)), Until::Relieved);
                nap = NAP;
            }
            self.is_alert.store(nap == NAP, SeqCst);
            if self.has_news.swap(false, SeqCst) {
                self.is_alert.store(true, SeqCst);
                nap = NAP;
            } else if nap >= LONGEST_NAP && !executor.has_work() {
                let mut thread = self.thread();
                if !self.has_news.load(SeqCst) {
                    self.is_employed.store(false, Relaxed);
                    return *thread = None;
                }
            }
            thread::park_timeout(nap);
            nap = (2 * nap).min(LONGEST_NAP);
        }
    }
}

impl Lease {
    pub fn new(executor: Arc<Executor>) -> Self {
        Self(executor)
    }

    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.0
    }

    /// Sees to it that a ticket's calls go on if their caller goes away.
    pub fn employ(&self, ticket: Ticket) -> Result<()> {
        let Self(executor) = self;
        let (worker, (is_long, is_held)) =
            (&executor.worker, executor.with_stub(ticket, |it| (it.is_long, it.is_held))?);
        let is_urgent = is_long || !is_held && !worker.was_needless.load(Relaxed);
        // Whoever drives may be asleep on an earlier call.
        executor.roster.doorbell().ring();
        if worker.tell() && !is_urgent {
            return Ok(());
        }
        let mut thread = worker.thread();
        match &*thread {
            Some(handle) => handle.thread().unpark(),
            None => {
                let own = executor.clone();
                let spawned = spawn(&executor.settings.work, 0, move || own.worker.work(&own));
                *thread = Some(spawned.map_err(|error| executor.fail(error))?);
                worker.is_employed.store(true, Relaxed);
            }
        }
        Ok(())
    }

    /// Notes that a ticket's caller waits for it, having been `away` so long.
    pub fn note_return(&self, ticket: Ticket, away: Duration) {
        if self.0.with_stub(ticket, |it| !it.is_awaited) == Ok(true) {
            self.0.worker.was_needless.store(away < BRIEF, Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A forked child has no worker.
        if self.0.roster.is_forked() {
            return;
        }
        let worker = &self.0.worker;
        worker.is_dismissed.store(true, SeqCst);
        let thread = worker.thread().take();
        if let Some(handle) = thread {
            self.0.roster.doorbell().ring();
            handle.thread().unpark();
            _ = handle.join();
        }
    }
}

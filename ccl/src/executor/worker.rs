//! The thread that drives queues while their callers are away. Communicators that share links have one between them.
//!
//! Waking it takes microseconds, and perhaps a core that the caller needs. That is wasted on a caller that waits at
//! once. So while calls keep coming it only naps, and is woken just for a long call, or if the caller was away last
//! time. With nothing to do its naps double, until it ends.

use super::queue::Stub;
use super::state::{Family, State};
use super::{Executor, Ticket, Until, drive};
use ccl_core::{CpuList, Error, Result, WorkSettings};
use ccl_transport::{machine, spawn_masked};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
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
    /// How many communicators it works for. With none it is dismissed.
    leases: AtomicUsize,
    was_needless: AtomicBool,
}

/// Held by a communicator and its requests. Dropping it leaves the communicator, and a family's last ends the worker.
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
        // Or else starting a call could take as long as the call.
        machine::give_way();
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

    pub fn leases(&self) -> usize {
        self.leases.load(SeqCst)
    }

    /// Returns whether it will look within a nap. Of this and the same in `work`, at least one sees the other's store.
    fn tell(&self) -> bool {
        self.has_news.store(true, SeqCst);
        self.is_alert.load(SeqCst)
    }

    fn work(&self, family: &Family) {
        let mut nap = NAP;
        while self.leases() > 0 {
            let mut clients = busy_clients(family);
            let is_idle = clients.is_empty();
            clients.retain(|client| client.drivers.load(Relaxed) == 0);
            if !clients.is_empty() {
                nap = NAP;
                // Each request finds its own error.
                if drive(clients.iter().map(|client| (&**client, None)), Until::Relieved) == Ok(false) {
                    self.has_news.store(false, SeqCst);
                    continue;
                }
            }
            drop(clients);
            self.is_alert.store(nap == NAP, SeqCst);
            if self.has_news.swap(false, SeqCst) {
                self.is_alert.store(true, SeqCst);
                nap = NAP;
            } else if nap >= LONGEST_NAP && is_idle {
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

/// The clients whose queues have calls that can still finish. The others are struck off.
fn busy_clients(family: &Family) -> Vec<Arc<Executor>> {
    let mut clients = family.common.lock().clients.clone();
    clients.retain(|client| {
        let mut state = client.member.lock();
        let is_busy = state.common.failure.is_none() && !state.queue.is_empty();
        if !is_busy {
            state.strike_off(client);
        }
        is_busy
    });
    clients
}

impl State<'_> {
    fn strike_off(&mut self, executor: &Arc<Executor>) {
        if std::mem::take(&mut self.queue.is_client) {
            self.common.clients.retain(|client| !Arc::ptr_eq(client, executor));
        }
    }
}

impl Executor {
    #[inline]
    pub(super) fn worker(&self) -> &Worker {
        &self.member.family().worker
    }

    /// Makes a worker that has not ended look within a nap.
    pub(super) fn remind_worker(&self) {
        if !self.worker().tell() {
            self.worker().thread().iter().for_each(|it| it.thread().unpark());
        }
        // It may be asleep on another communicator's call.
        if self.member.shares() {
            self.roster.doorbell().ring();
        }
    }

    /// Whether the worker, which drives this queue, may have been given another.
    pub(super) fn recalls_worker(&self) -> bool {
        self.member.shares() && self.worker().has_news.load(SeqCst)
    }
}

impl Lease {
    pub fn new(executor: Arc<Executor>) -> Self {
        executor.worker().leases.fetch_add(1, SeqCst);
        Self(executor)
    }

    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.0
    }

    /// Sees to it that a ticket's calls go on if their caller goes away, unless no other thread may use the links.
    pub fn employ(&self, ticket: Ticket) -> Result<()> {
        let Self(executor) = self;
        executor.check_process()?;
        let (worker, mut state) = (executor.worker(), executor.member.lock());
        if state.common.links.is_bound_to_a_thread() {
            return Ok(());
        }
        let Stub { is_long, is_held, .. } = state.queue.tickets[ticket];
        if !std::mem::replace(&mut state.queue.is_client, true) {
            state.common.clients.push(executor.clone());
        }
        drop(state);
        let is_urgent = is_long || !is_held && !worker.was_needless.load(Relaxed);
        let will_look = worker.tell();
        // Whoever drives may be asleep on an earlier call.
        executor.roster.doorbell().ring();
        if will_look && !is_urgent {
            return Ok(());
        }
        let mut thread = worker.thread();
        match &*thread {
            Some(handle) => handle.thread().unpark(),
            None => {
                let family = executor.member.family().clone();
                let spawned = spawn(&executor.settings.work, 0, move || family.worker.work(&family));
                *thread = Some(spawned.map_err(|error| executor.fail(error))?);
                worker.is_employed.store(true, Relaxed);
            }
        }
        Ok(())
    }

    /// Notes that a ticket's caller waits for it, having been `away` so long.
    pub fn note_return(&self, ticket: Ticket, away: Duration) {
        if self.0.with_stub(ticket, |it| !it.is_awaited) == Ok(true) {
            self.0.worker().was_needless.store(away < BRIEF, Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A forked child has no worker.
        if self.0.roster.is_forked() {
            return;
        }
        let Self(executor) = self;
        let mut state = executor.member.lock();
        state.strike_off(executor);
        state.common.links.close(executor.roster.context());
        drop(state);
        let is_last = executor.worker().leases.fetch_sub(1, SeqCst) == 1;
        let thread = is_last.then(|| executor.worker().thread().take()).flatten();
        if let Some(handle) = thread {
            executor.roster.doorbell().ring();
            handle.thread().unpark();
            _ = handle.join();
        }
        // The worker may hold the executor for a while yet.
        executor.roster.leave();
    }
}

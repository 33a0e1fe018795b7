//! Joining, and running one call.

use crate::executor::Executor;
use crate::log::Log;
use crate::{Call, environment};
use ccl_core::{Error, MAX_RANKS, Rank, Result, Settings, Topology};
use ccl_transport::UniqueId;
use std::time::Duration;
use std::{fmt, panic, thread};

const JOIN_TIMEOUT: Duration = Duration::from_secs(600);

/// One rank's membership in a set of ranks that communicate.
///
/// All ranks must make the same collective calls in the same order. Each call blocks until this rank's part is
/// done. Threads may share a communicator, say to send on one and receive on another.
///
/// An [`InvalidArgument`](crate::ErrorKind::InvalidArgument) error leaves the communicator as it was. After any
/// other error, all its calls fail, and so do those of ranks that wait for it. Dropping it never waits.
pub struct Communicator {
    pub(crate) executor: Executor,
}

impl Communicator {
    /// Joins as `rank` of the `size` ranks that have `id`, with the settings in the environment. Returns once
    /// all have joined.
    ///
    /// The library reads the calling thread's CPU affinity here, so bind the thread first.
    pub fn join(id: &UniqueId, rank: Rank, size: usize) -> Result<Self> {
        Self::join_with(id, rank, size, &environment::settings_from_env()?)
    }

    /// [`join`](Self::join), with these settings.
    pub fn join_with(id: &UniqueId, rank: Rank, size: usize, settings: &Settings) -> Result<Self> {
        check_size(size)?;
        if rank >= size {
            return Err(Error::argument(format_args!("rank is {rank}, but the ranks are 0 to {}", size - 1)));
        }
        let log = Log::open(settings, rank)?;
        let membership = ccl_transport::join(id, rank, size, settings.timeout.unwrap_or(JOIN_TIMEOUT))?;
        Ok(Self { executor: Executor::new(membership, rank, settings, log) })
    }

    /// Joins the other processes that `ccl run` started. Each time that all call it, they get a new communicator.
    pub fn from_env() -> Result<Self> {
        let (id, rank, size) = environment::launched_as()?;
        Self::join(&id, rank, size)
    }

    /// Runs `work` on `size` new threads, as the ranks of one communicator, and returns their results in rank
    /// order. If any fails it returns the lowest such rank's error.
    pub fn run_threads<T: Send>(size: usize, work: impl Fn(&Self) -> Result<T> + Sync) -> Result<Vec<T>> {
        check_size(size)?;
        let (id, work) = (&UniqueId::new()?, &work);
        thread::scope(|scope| {
            let ranks: Vec<_> =
                (0..size).map(|rank| scope.spawn(move || work(&Self::join(id, rank, size)?))).collect();
            let outcomes =
                ranks.into_iter().map(|rank| rank.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            outcomes.collect::<Vec<_>>().into_iter().collect()
        })
    }

    /// This rank's number.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.executor.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.executor.topology.size()
    }

    /// Where the ranks run, which fixes the order of every reduction.
    pub fn topology(&self) -> &Topology {
        &self.executor.topology
    }

    /// The error that ended this communicator on this rank or on any other, if one has. It doesn't wait.
    ///
    /// It is how a rank that only sent, such as the root of a broadcast, learns that a receiver disagreed.
    pub fn status(&self) -> Result<()> {
        self.executor.status()
    }

    /// Runs a call to its end.
    #[inline]
    pub fn run(&self, call: Call) -> Result<()> {
        self.executor.run(&call)
    }
}

fn check_size(size: usize) -> Result<()> {
    match size {
        1..=MAX_RANKS => Ok(()),
        _ => {
            Err(Error::argument(format_args!("the number of ranks is {size}, but must be 1 to {MAX_RANKS}")))
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

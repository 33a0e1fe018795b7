//! Joining, and running one call.

use crate::Call;
use crate::executor::{Executor, Lease, worker};
use crate::gpu::{Attachment, Batch, Device, StreamHandle};
use crate::log::Log;
use crate::trace::Joining;
use ccl_core::{Error, ErrorKind, LogLevel, MAX_RANKS, Rank, Result, Settings, Topology};
use ccl_transport::fabric::mpi::Mpi;
use ccl_transport::{Hooks, UniqueId};
use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, panic, thread};

/// One rank's membership in a set of ranks that communicate.
///
/// All ranks must make the same collective calls in the same order. A call blocks until this rank's part is
/// done, unless it is [started](Self::start). Threads may share a communicator, say to send on one and receive on another.
///
/// An [`InvalidArgument`](crate::ErrorKind::InvalidArgument) error leaves the communicator as it was. After any
/// other error, all its calls fail, and so do those of ranks that wait for it. Dropping it waits only for its
/// own calls on a GPU. The rank leaves once its requests have been dropped too.
pub struct Communicator {
    pub(crate) gpu: Option<Attachment>,
    pub(crate) executor: Arc<Executor>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) former_ranks: Vec<Rank>,
    /// Held while it shrinks or grows.
    pub(crate) moving: Mutex<()>,
    is_abandoned: AtomicBool,
}

impl Communicator {
    /// Joins as `rank` of the `size` ranks that have `id`, with the settings in the environment. Returns once
    /// all have joined.
    ///
    /// The library reads the calling thread's CPU affinity here, so bind the thread first.
    pub fn join(id: &UniqueId, rank: Rank, size: usize) -> Result<Self> {
        Self::join_with(id, rank, size, &ccl_transport::settings_from_env()?)
    }

    /// [`join`](Self::join), with these settings.
    pub fn join_with(id: &UniqueId, rank: Rank, size: usize, settings: &Settings) -> Result<Self> {
        Self::join_unless(None, id, rank, size, settings, None)
    }

    /// [`join_with`](Self::join_with), as a rank that can also [`enqueue`](Self::enqueue) calls on `device`.
    /// All ranks must join this way.
    pub fn join_on(
        device: &Device,
        id: &UniqueId,
        rank: Rank,
        size: usize,
        settings: &Settings,
    ) -> Result<Self> {
        Self::join_unless(Some(device), id, rank, size, settings, None)
    }

    /// [`join_with`](Self::join_with), or with a device [`join_on`](Self::join_on), that can be called off.
    ///
    /// While it waits it asks `interrupt` every 2 to 20 ms. An error from that ends joining, on the other
    /// ranks too.
    pub fn join_unless(
        device: Option<&Device>,
        id: &UniqueId,
        rank: Rank,
        size: usize,
        settings: &Settings,
        interrupt: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Self> {
        Self::join_from(Joining::now(None), device, id, (rank, size), settings, interrupt)
    }

    fn join_from(
        joining: Joining,
        device: Option<&Device>,
        id: &UniqueId,
        (rank, size): (Rank, usize),
        settings: &Settings,
        interrupt: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Self> {
        Self::check_place(rank, size)?;
        worker::check_cpus(&settings.work)?;
        let log = Arc::new(Log::open(settings, rank)?);
        let warnings = log.clone();
        let warn = Arc::new(move |line: String| warnings.write(LogLevel::Warn, line));
        let membership = ccl_transport::join(id, rank, size, settings, &Hooks { warn, interrupt })?;
        let mut executor = Executor::new(membership, rank, settings, log)?;
        executor.start_tracing(joining);
        Self::around(executor.into()).attached_to(device)
    }

    pub(crate) fn around(executor: Arc<Executor>) -> Self {
        Self {
            gpu: None,
            lease: Arc::new(Lease::new(executor.clone())),
            executor,
            former_ranks: Vec::new(),
            moving: Mutex::default(),
            is_abandoned: AtomicBool::new(false),
        }
    }

    /// All ranks call it together, right after joining.
    pub(crate) fn attached_to(mut self, device: Option<&Device>) -> Result<Self> {
        let attach = |device| Attachment::new(&self, device).map_err(|error| self.executor.fail(error));
        self.gpu = device.map(attach).transpose()?;
        Ok(self)
    }

    /// Fails as joining would for a rank or size that cannot be.
    pub fn check_place(rank: Rank, size: usize) -> Result<()> {
        check_size(size)?;
        if rank >= size {
            return Err(Error::argument(format_args!("rank is {rank}, but the ranks are 0 to {}", size - 1)));
        }
        Ok(())
    }

    /// Joins another communicator with this one's settings.
    pub(crate) fn join_alike(
        &self,
        device: Option<&Device>,
        id: &UniqueId,
        rank: Rank,
        size: usize,
        interrupt: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Self> {
        let mut settings = self.executor.settings.clone();
        settings.timeout = self.executor.timeout();
        let interrupt = || self.check_wanted().and_then(|()| interrupt.map_or(Ok(()), |check| check()));
        let joining = Joining::now(Some(&self.executor.tracer));
        Self::join_from(joining, device, id, (rank, size), &settings, Some(&interrupt))
    }

    /// Joins the other processes that `ccl run`, mpirun, torchrun or srun started. Each time that all call it,
    /// they get a new communicator.
    pub fn from_env() -> Result<Self> {
        let (id, rank, size) = crate::launched_as()?;
        Self::join(&id, rank, size)
    }

    /// Joins the other ranks of an MPI communicator, with the same numbers. All of them must call it, after
    /// `MPI_Init`. The result is independent of that communicator.
    ///
    /// # Safety
    /// `comm` must point to a live `MPI_Comm` of the process's MPI library.
    pub unsafe fn from_mpi(comm: *const c_void) -> Result<Self> {
        let not_running = || Error::new(ErrorKind::InvalidUsage, "MPI is not initialised, or is finalised");
        // SAFETY: this function has the same terms.
        let comm = unsafe { Mpi::running()?.ok_or_else(not_running)?.duplicate(comm) }?;
        // Rank 0 takes part even if it has no id to give, so that the others fail too.
        let made = (comm.rank() == 0).then(UniqueId::new).transpose();
        let mut id = made.as_ref().ok().and_then(Option::as_ref).map_or([0; _], UniqueId::to_bytes);
        comm.broadcast(&mut id, 0)?;
        made?;
        let id = UniqueId::from_bytes(&id)
            .map_err(|_| Error::new(ErrorKind::PeerLost, "rank 0 could not make an id"))?;
        Self::join(&id, comm.rank(), comm.size())
    }

    /// Runs `work` on `size` new threads, as the ranks of one communicator, and returns their results in rank
    /// order. If any fails it returns the lowest such rank's error.
    pub fn run_threads<T: Send>(size: usize, work: impl Fn(&Self) -> Result<T> + Sync) -> Result<Vec<T>> {
        check_range(size, ccl_transport::MOST_RANKS_ON_HOST)?;
        let (id, work) = (&UniqueId::local()?, &work);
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
        self.gpu.iter().for_each(Attachment::collect_failure);
        self.executor.status()
    }

    /// Waits for the calls that were started, or enqueued on the GPU outside graphs, and returns the
    /// [`status`](Self::status).
    ///
    /// If this rank's last collective had a root, it may have heard from nobody in it. It then also waits, for at
    /// most a second, to compare that call with the other ranks'.
    pub fn finish(&self) -> Result<()> {
        self.gpu.iter().try_for_each(Attachment::finish).map_err(|error| self.executor.fail(error))?;
        self.executor.wait_for_all()?;
        self.executor.compare_last_call()?;
        self.status()
    }

    /// Sets how long a call may wait without progress before it fails, in place of `CCL_TIMEOUT`. It holds at once,
    /// and for communicators that are made from this one. With `None` a call waits for as long as its peers live.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.executor.set_timeout(timeout);
        self.gpu.iter().for_each(|gpu| gpu.set_timeout(timeout));
    }

    /// Ends the communicator, from any thread and without waiting for other ranks. Its calls that wait fail, on the
    /// host and on the GPU, and so do those of ranks that wait for this one.
    ///
    /// Once it returns, no call on host memory touches its buffers again, unless MPI is running one as `direct`.
    pub fn abort(&self) {
        self.executor.fail(self.aborted());
        self.gpu.iter().for_each(Attachment::stop);
    }

    /// [`abort`](Self::abort) for a rank that will not go on. It also calls off this rank's
    /// [`split`](Self::split), [`shrink`](Self::shrink) or [`grow`](Self::grow), now or later.
    pub fn abandon(&self) {
        self.abort();
        self.is_abandoned.store(true, Relaxed);
    }

    /// Leaves now, although requests keep the communicator alive, such as a receive that nothing will match. They fail.
    /// To other ranks it is as if the communicator had been dropped. On a GPU, or with shared links, it aborts instead.
    pub fn leave(&self) {
        if self.gpu.is_some() || self.executor.shares() {
            return self.abort();
        }
        self.executor
            .leave(Error::new(ErrorKind::InvalidUsage, format_args!("rank {} has left", self.rank())));
    }

    pub(crate) fn check_wanted(&self) -> Result<()> {
        if self.is_abandoned.load(Relaxed) { Err(self.aborted()) } else { Ok(()) }
    }

    fn aborted(&self) -> Error {
        Error::new(ErrorKind::Aborted, format_args!("rank {} aborted", self.rank()))
    }

    /// Aborts as part of something that is no failure, and so with nothing logged.
    pub(crate) fn end(&self, reason: Error) {
        self.executor.end(reason);
        self.gpu.iter().for_each(Attachment::stop);
    }

    /// The GPU that it joined on.
    pub fn device(&self) -> Option<&Device> {
        self.gpu.as_ref().map(|gpu| &gpu.device)
    }

    /// Puts a call on GPU memory on a stream, and returns without waiting. The stream may be capturing a graph.
    ///
    /// A communicator's calls run in the order that they were enqueued, whatever their streams. If one fails,
    /// it ends with its output undefined, and [`status`](Self::status) says why once the stream has come to it.
    ///
    /// # Safety
    /// The stream must be live and on this communicator's GPU. The terms of [`Call::from_raw`] must hold until
    /// the stream has run the call. If any rank's buffer lies in a [window](crate::gpu::Window) that this rank drops,
    /// the call must have been enqueued before, and its replays must have ended.
    pub unsafe fn enqueue(&self, call: Call, stream: StreamHandle) -> Result<()> {
        let (gpu, mut batch) = (self.attachment()?, Batch::default());
        gpu.add(&mut batch, &call, stream)?;
        // SAFETY: this function has the same terms.
        unsafe { gpu.launch(batch) }
    }

    pub(crate) fn attachment(&self) -> Result<&Attachment> {
        self.gpu
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::InvalidUsage, "the communicator did not join on a GPU"))
    }

    /// Runs a call to its end.
    #[inline]
    pub fn run(&self, call: Call) -> Result<()> {
        self.executor.run(&call)
    }
}

pub(crate) fn check_size(size: usize) -> Result<()> {
    check_range(size, MAX_RANKS)
}

fn check_range(size: usize, most: usize) -> Result<()> {
    if !(1..=most).contains(&size) {
        return Err(Error::argument(format_args!("the number of ranks is {size}, but must be 1 to {most}")));
    }
    Ok(())
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // A forked child has neither the driver's state nor the watching thread.
        if self.executor.roster.is_forked() {
            std::mem::forget(self.gpu.take());
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

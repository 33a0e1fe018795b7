//! Collectives on the memory of NVIDIA GPUs on one host.
//!
//! A rank joins with [`Communicator::join_on`], and then [enqueues](crate::Communicator::enqueue) calls on a stream.
//! They run the same schedules, and give the same bits, as calls on host memory.
//!
//! ```no_run
//! use ccl::gpu::Device;
//! use ccl::{Call, Collective, Communicator, DataType, Shape};
//!
//! let (id, rank, size) = ccl::launched_as()?;
//! let device = Device::open(rank)?;
//! let world = Communicator::join_on(&device, &id, rank, size, &ccl::settings_from_env()?)?;
//! let (stream, memory) = (device.stream()?, device.allocate(4000)?);
//! let shape = Shape::new(Collective::Allreduce, DataType::F32, 1000);
//! // SAFETY: the memory holds 1000 elements, and it and the stream outlive the wait.
//! unsafe { world.enqueue(Call::from_raw(shape, memory.address(), memory.address()), stream.handle()) }?;
//! stream.wait()?;
//! world.status()?;
//! # Ok::<(), ccl::Error>(())
//! ```
//!
//! [`Communicator::join_on`]: crate::Communicator::join_on

mod lower;
mod watch;

pub use ccl_device::gpu::{Description, Device, Event, Graph, Memory, Stream, StreamHandle};

use crate::executor::Executor;
use crate::job::{Job, Region};
use crate::trace::{Entry, Flags};
use crate::{ANY_RANK, Call};
use ccl_algo::Selection;
use ccl_core::{Error, ErrorKind, Result};
use ccl_device::gpu::{self, Export, Geometry, Mesh, Queue, Scalar};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use watch::Watchdog;

/// The most ranks that a communicator on GPUs can have.
pub const MAX_RANKS: usize = gpu::MAX_PEERS;

const _: () = assert!(MAX_RANKS <= ccl_core::Topology::MAX_GROUP, "the kernel folds only one group");

/// A communicator's part on its GPU.
pub(crate) struct Attachment {
    pub device: Device,
    executor: Arc<Executor>,
    selection: Selection,
    watchdog: Watchdog,
    mesh: Mutex<Mesh>,
}

/// Calls on one communicator that are launched together.
#[derive(Default)]
pub(crate) struct Batch {
    queues: Vec<(Queue, VecDeque<gpu::Call>)>,
    streams: Vec<StreamHandle>,
    entries: Vec<Entry>,
}

impl Attachment {
    /// All ranks call it together, right after joining.
    pub fn new(executor: &Arc<Executor>, device: &Device) -> Result<Self> {
        if executor.topology.hosts().len() > 1 {
            return Err(Error::new(ErrorKind::InvalidUsage, "ranks on GPUs must all be on one host"));
        }
        let Description { uuid, processors, .. } = *device.description();
        let [low, high]: [u64; 2] = bytemuck::cast(uuid);
        let gpus = executor.gather_all([low, high, processors as u64])?;
        let gpus: Vec<_> =
            gpus.iter().map(|&[low, high, count]| (bytemuck::cast([low, high]), count as usize)).collect();
        let geometry = Geometry::new(&gpus);
        let mailbox = Arc::new(device.allocate(geometry.mailbox_bytes())?);
        let exports: Vec<Export> = executor.gather_all(mailbox.export()?)?;
        let mesh = Mesh::new(device, geometry, executor.rank, &exports)?;
        // No rank may free its mailbox before all have imported it.
        executor.run(&Call::barrier())?;
        let watchdog = Watchdog::start(executor.clone(), mesh.monitor().clone())?;
        let selection = Selection::for_gpus(&executor.topology, &executor.settings.overrides);
        Ok(Self {
            device: device.clone(),
            executor: executor.clone(),
            selection,
            watchdog,
            mesh: Mutex::new(mesh),
        })
    }

    fn check(&self, call: &Call) -> Result<Job> {
        self.executor.check_failure()?;
        let job = Job::new(call, self.executor.rank, self.executor.topology.size(), Vec::new)?;
        if job.custom.is_some() && job.scalar().is_none() || job.tag != 0 || job.root == ANY_RANK {
            return Err(Error::argument(
                "a call on a GPU cannot have a function as its op, a tag, or any rank as its peer",
            ));
        }
        let is_beyond = |it: &Region| it.list.is_some() || it.total > 0 && !self.device.can_address(it.base);
        let name = match job.scalar() {
            _ if is_beyond(&job.input) => "the send buffer",
            _ if is_beyond(&job.output) => "the recv buffer",
            Some(Scalar::At(address)) if !self.device.can_address(address as *const u8) => "the scalar",
            _ => return Ok(job),
        };
        Err(Error::argument(format_args!("{name} is not memory that the GPU can reach")))
    }

    /// Checks a call and adds it to a batch.
    pub fn add(&self, batch: &mut Batch, call: &Call, stream: StreamHandle) -> Result<()> {
        self.watchdog.collect_report();
        let mut job = self.check(call)?;
        let algorithm = self.selection.choose(job.collective, job.count * job.data_type.size());
        let plan = self.executor.plan(&mut job, algorithm)?;
        if self.executor.tracer.is_on() {
            let mut entry = Entry::new(job.collective, Flags::ENQUEUED, self.executor.tracer.pulse());
            self.executor.trace_start(&mut entry, job.facts(algorithm, 0), None);
            batch.entries.push(entry);
        }
        let Some((queue, call)) = lower::lower(&job, &plan, algorithm, self.executor.topology.size()) else {
            return Ok(());
        };
        match batch.queues.iter_mut().find(|(known, _)| *known == queue) {
            Some((_, calls)) => calls.push_back(call),
            None => batch.queues.push((queue, [call].into())),
        }
        if !batch.streams.contains(&stream) {
            batch.streams.push(stream);
        }
        Ok(())
    }

    /// # Safety
    /// The batch's calls must meet the terms of [`Communicator::enqueue`](crate::Communicator::enqueue).
    pub unsafe fn launch(&self, Batch { queues, streams, mut entries }: Batch) -> Result<()> {
        // SAFETY: the caller vouches for the streams and the memory.
        let launch = |queues| unsafe { self.mesh().launch(&streams, queues) };
        let outcome = if queues.is_empty() { Ok(()) } else { launch(queues) };
        entries.iter_mut().for_each(|entry| self.executor.trace_end(entry, outcome.is_ok()));
        // Peers would wait for a call that is lost.
        outcome.map_err(|error| self.executor.fail(error))
    }

    /// Waits for the calls enqueued so far, apart from those in graphs.
    pub fn wait(&self) -> Result<()> {
        self.mesh().wait()
    }

    /// Makes a failure that a kernel has met the communicator's.
    pub fn collect_report(&self) {
        self.watchdog.collect_report();
    }

    /// Releases the kernels that wait.
    pub fn stop(&self) {
        self.watchdog.monitor().stop();
    }

    fn mesh(&self) -> MutexGuard<'_, Mesh> {
        self.mesh.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Attachment {
    /// Freeing the mailbox waits for every kernel on the GPU. So this rank first releases its own, and lets the
    /// peers know to release theirs.
    fn drop(&mut self) {
        _ = self.wait();
        self.collect_report();
        self.stop();
        self.executor.roster.leave();
    }
}

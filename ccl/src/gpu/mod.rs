//! Collectives on the memory of NVIDIA GPUs.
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

mod mesh;
mod relay;

pub use ccl_device::gpu::{Description, Device, Event, Graph, Memory, Stream, StreamHandle};
pub use mesh::Window;

use crate::executor::Executor;
use crate::job::{Job, Region};
use crate::{ANY_RANK, Call, Communicator, trace};
use ccl_core::{Error, ErrorKind, Result};
use ccl_device::gpu::Scalar;
use mesh::Meshed;
use relay::Relayed;
use std::sync::Arc;
use std::time::Duration;

/// A communicator's part on its GPU.
pub(crate) struct Attachment {
    pub device: Device,
    executor: Arc<Executor>,
    route: Route,
}

/// How calls travel. All ranks have the same.
enum Route {
    /// Kernels write to each other's memory.
    Mesh(Meshed),
    /// The host runs them, piece by piece in pinned memory.
    Relay(Box<Relayed>),
}

/// Calls on one communicator that are launched together.
#[derive(Default)]
pub(crate) struct Batch {
    streams: Vec<StreamHandle>,
    /// Only that of its route is used.
    queues: mesh::Queues,
    letter: relay::Letter,
}

impl Attachment {
    /// All ranks call it together, right after joining as `host`.
    pub fn new(host: &Communicator, device: &Device) -> Result<Self> {
        let route = match Meshed::new(&host.executor, device)? {
            Some(mesh) => Route::Mesh(mesh),
            None => Route::Relay(Relayed::new(host, device)?.into()),
        };
        Ok(Self { device: device.clone(), executor: host.executor.clone(), route })
    }

    fn check(&self, call: &Call) -> Result<Job> {
        self.collect_report();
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
        let job = self.check(call)?;
        if self.executor.tracer.is_on() {
            trace::announce(job.collective, job.larger_bytes(), job.root);
        }
        let has_work = match &self.route {
            Route::Mesh(mesh) => mesh.add(&mut batch.queues, job)?,
            Route::Relay(_) => {
                batch.letter.add(&job);
                true
            }
        };
        if has_work && !batch.streams.contains(&stream) {
            batch.streams.push(stream);
        }
        Ok(())
    }

    /// # Safety
    /// The batch's calls must meet the terms of [`Communicator::enqueue`].
    pub unsafe fn launch(&self, Batch { streams, queues, letter }: Batch) -> Result<()> {
        // SAFETY: the caller vouches for the streams and the memory.
        let outcome = unsafe {
            match &self.route {
                _ if streams.is_empty() => Ok(()),
                Route::Mesh(mesh) => mesh.launch(&streams, queues),
                Route::Relay(relay) => relay.launch(&streams, &letter),
            }
        };
        // Peers would wait for a call that is lost.
        outcome.map_err(|error| self.executor.fail(error))
    }

    /// Waits for the calls enqueued so far, apart from those in graphs.
    fn wait(&self) -> Result<()> {
        match &self.route {
            Route::Mesh(mesh) => mesh.wait(),
            Route::Relay(relay) => relay.wait(),
        }
    }

    /// The same, and then compares a last call as the host does.
    pub fn finish(&self) -> Result<()> {
        self.wait()?;
        if let Route::Relay(relay) = &self.route { relay.carrier().compare_last_call() } else { Ok(()) }
    }

    /// Makes a failure that a kernel has met the communicator's.
    fn collect_report(&self) {
        match &self.route {
            Route::Mesh(mesh) => mesh.collect_report(),
            Route::Relay(relay) => relay.collect_report(),
        }
    }

    /// The same, for one that only a peer has met too.
    pub fn collect_failure(&self) {
        self.collect_report();
        if let Route::Relay(relay) = &self.route {
            _ = relay.carrier().status().map_err(|error| self.executor.fail(error));
        }
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) {
        if let Route::Relay(relay) = &self.route {
            relay.carrier().set_timeout(timeout);
        }
    }

    /// Releases the kernels that wait.
    pub fn stop(&self) {
        match &self.route {
            Route::Mesh(mesh) => mesh.stop(),
            Route::Relay(relay) => relay.stop(),
        }
    }
}

impl Drop for Attachment {
    /// Freeing its memory waits for every kernel on the GPU. So this rank first releases its own, and lets the
    /// peers know to release theirs.
    fn drop(&mut self) {
        _ = self.wait();
        self.collect_report();
        self.stop();
        if let Route::Relay(relay) = &mut self.route {
            relay.leave();
        }
        self.executor.roster.leave();
    }
}

fn overlapped(executor: &Executor) -> Error {
    let advice = "order a graph's replay with the communicator's other calls";
    Error::new(
        ErrorKind::InvalidUsage,
        format_args!("rank {} ran two calls at once: {advice}", executor.rank),
    )
}

fn destroyed_during(executor: &Executor, call: &str) -> Error {
    let rank = executor.rank;
    Error::new(
        ErrorKind::InvalidUsage,
        format_args!("rank {rank}'s communicator was destroyed during {call}"),
    )
}

//! Calls between GPUs that reach each other's memory, which kernels run with no help from the host.

mod background;
mod lower;
mod timing;
mod watch;
mod window;

pub use window::Window;

use crate::Call;
use crate::executor::Executor;
use crate::job::Job;
use background::Background;
use ccl_algo::Selection;
use ccl_core::{LogLevel, Result, Topology};
use ccl_device::gpu::{self, Description, Device, Export, Geometry, MAX_PEERS, Mesh, Queue, StreamHandle};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use watch::Watchdog;

const _: () = assert!(MAX_PEERS <= Topology::MAX_GROUP, "the kernel folds only one group");

/// A batch's calls.
pub type Queues = Vec<(Queue, VecDeque<gpu::Call>)>;

pub struct Meshed {
    executor: Arc<Executor>,
    selection: Selection,
    watchdog: Watchdog,
    /// Present if calls are traced.
    timing: Option<Background>,
    mesh: Arc<Mutex<Mesh>>,
}

impl Meshed {
    /// All ranks call it together. They get `None` if they are too many, or if any two GPUs can't reach each other.
    pub fn new(executor: &Arc<Executor>, device: &Device) -> Result<Option<Self>> {
        if executor.topology.hosts().len() > 1 || executor.topology.size() > MAX_PEERS {
            return Ok(None);
        }
        let Description { uuid, processors, .. } = *device.description();
        let [low, high]: [u64; 2] = bytemuck::cast(uuid);
        let gpus = executor.gather_all([low, high, processors as u64])?;
        let gpus: Vec<_> =
            gpus.iter().map(|&[low, high, count]| (bytemuck::cast([low, high]), count as usize)).collect();
        let geometry = Geometry::new(&gpus);
        let mailbox = Arc::new(device.allocate(geometry.mailbox_bytes())?);
        let exports: Vec<Export> = executor.gather_all(mailbox.export()?)?;
        let mesh = Mesh::new(device, geometry, executor.rank, &exports).and_then(|mut mesh| {
            Ok((executor.tracer.has_file().then(|| mesh.stamp(device)).transpose()?, mesh))
        });
        // No rank may free its mailbox before all have imported it, or launch while a thread on its GPU allocates.
        let unable = executor.gather_all(u8::from(mesh.is_err()))?.iter().position(|&it| it != 0);
        if let Some(unable) = unable {
            if let Err(error) = &mesh
                && unable == executor.rank
            {
                let warning = format_args!(
                    "calls will go through the host, since a peer's GPU is out of reach: {error}"
                );
                executor.log.write(LogLevel::Warn, warning);
            }
            drop(mesh);
            return executor.run(&Call::barrier()).map(|()| None);
        }
        let (stamps, mesh) = mesh?;
        let timing = stamps.map(|stamps| timing::start(executor.clone(), stamps));
        Ok(Some(Self {
            executor: executor.clone(),
            selection: Selection::for_gpus(&executor.topology, &executor.settings.overrides),
            watchdog: Watchdog::start(executor.clone(), mesh.monitor().clone())?,
            timing: timing.transpose()?,
            mesh: Arc::new(Mutex::new(mesh)),
        }))
    }

    /// Returns whether the job has anything to do.
    pub fn add(&self, queues: &mut Queues, mut job: Job) -> Result<bool> {
        let algorithm = self.selection.choose(job.collective, job.count * job.data_type.size());
        let plan = self.executor.plan(&mut job, algorithm)?;
        let Some((queue, mut call)) = lower::lower(&job, &plan, algorithm, &self.executor) else {
            return Ok(false);
        };
        if self.timing.is_some() {
            call.label = timing::label(&job, algorithm);
        }
        match queues.iter_mut().find(|(known, _)| *known == queue) {
            Some((_, calls)) => calls.push_back(call),
            None => queues.push((queue, [call].into())),
        }
        Ok(true)
    }

    /// # Safety
    /// As for [`Mesh::launch`].
    pub unsafe fn launch(&self, streams: &[StreamHandle], queues: Queues) -> Result<()> {
        // SAFETY: this function has the same terms.
        unsafe { lock(&self.mesh).launch(streams, queues) }
    }

    pub fn wait(&self) -> Result<()> {
        lock(&self.mesh).wait()
    }

    pub fn collect_report(&self) {
        self.watchdog.collect_report();
    }

    pub fn stop(&self) {
        self.watchdog.monitor().stop();
    }
}

fn lock(mesh: &Mutex<Mesh>) -> MutexGuard<'_, Mesh> {
    mesh.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What a call changes, and the one lock that guards it for all communicators that share links.

use super::Executor;
use super::counters::Counters;
use super::crew::Crew;
use super::lock::{Guard, Lock};
use super::pipeline::Progress;
use super::plans::Plans;
use super::queue::Queue;
use super::recipes::Recipes;
use super::worker::Worker;
use crate::job::Job;
use crate::{Call, CustomOp};
use ccl_core::{Error, Result};
use ccl_device::cpu::Kernels;
use ccl_transport::machine::Machine;
use ccl_transport::{Links, Uninherited};
use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex};

/// What one rank has once for a communicator that joined, and for all that share its links.
pub struct Family {
    pub common: Lock<Common>,
    pub machine: Machine,
    pub worker: Worker,
    /// Hired for the first long piece. Only the holder of the lock uses it.
    pub crew: Uninherited<Mutex<Option<Crew>>>,
}

pub struct Common {
    pub links: Links,
    /// The error that ended the family, and the context of the communicator that had it.
    pub failure: Option<(Error, u16)>,
    /// The communicators that may have calls for the worker.
    pub clients: Vec<Arc<Executor>>,
    /// Memory from finished calls, so that later ones allocate nothing.
    pub spare_progress: Vec<Progress>,
    spare_starts: Vec<Vec<usize>>,
}

/// One communicator's place in a family.
pub struct Member {
    family: Arc<Family>,
    /// Guarded by the family's lock. A second lock would cost each call another atomic exchange.
    own: UnsafeCell<(Counters, Plans, Recipes, Queue)>,
}

// SAFETY: the cell is reached only with the family's lock held.
unsafe impl Sync for Member {}

/// A communicator, locked.
pub struct State<'a> {
    pub common: Guard<'a, Common>,
    pub counters: &'a mut Counters,
    pub plans: &'a mut Plans,
    pub recipes: &'a mut Recipes,
    pub queue: &'a mut Queue,
}

impl Family {
    pub fn new(links: Links, machine: Machine, ranks: usize) -> Arc<Self> {
        let (failure, clients, spare_starts) = Default::default();
        let common = Common {
            links,
            failure,
            clients,
            spare_progress: vec![Progress::with_room(ranks)],
            spare_starts,
        };
        let crew = Uninherited::new(Mutex::new(None));
        Arc::new(Self { common: Lock::new(common), machine, worker: Worker::default(), crew })
    }
}

impl Member {
    pub fn new(family: Arc<Family>, kernels: Kernels, ranks: usize) -> Self {
        let own = (Counters::new(ranks), Plans::new(), Recipes::new(kernels, ranks), Queue::new());
        Self { family, own: UnsafeCell::new(own) }
    }

    #[inline(always)]
    pub fn family(&self) -> &Arc<Family> {
        &self.family
    }

    /// Whether other communicators use its links.
    pub fn shares(&self) -> bool {
        self.family.worker.leases() > 1
    }

    #[inline(always)]
    pub fn lock(&self) -> State<'_> {
        self.open(self.family.common.lock())
    }

    /// See [`Lock::lock_after_others`].
    #[inline]
    pub fn lock_after_others(&self) -> State<'_> {
        self.open(self.family.common.lock_after_others())
    }

    #[inline(always)]
    fn open<'a>(&'a self, common: Guard<'a, Common>) -> State<'a> {
        // SAFETY: the guard is the family's, and is never parted from these references.
        let (counters, plans, recipes, queue) = unsafe { &mut *self.own.get() };
        State { common, counters, plans, recipes, queue }
    }
}

impl State<'_> {
    pub fn check(&mut self, executor: &Executor, call: &Call) -> Result<Job> {
        let spare = || self.common.spare_starts.pop().unwrap_or_default();
        let mut job = Job::new(call, executor.rank, executor.topology.size(), spare)?;
        job.custom.iter_mut().try_for_each(CustomOp::read_scalar)?;
        Ok(job)
    }

    /// Takes back a job of this number that has finished.
    pub fn retire(&mut self, executor: &Executor, job: Job, number: u64) {
        if !job.collective.is_point_to_point() {
            self.counters.finish(number, 1, &executor.roster);
        }
        if let Some(mut entry) = job.trace {
            executor.trace_end(&mut entry, true);
        }
        for mut starts in [job.input.starts, job.output.starts] {
            if starts.capacity() > 0 && self.common.spare_starts.len() < 2 {
                starts.clear();
                self.common.spare_starts.push(starts);
            }
        }
    }
}

/// So that no field can be moved out, and outlive the guard.
impl Drop for State<'_> {
    #[inline(always)]
    fn drop(&mut self) {}
}

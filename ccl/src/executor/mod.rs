//! Runs plans over links.
//!
//! A call first takes the [straight](straight) path, which runs a short call's tasks in order and keeps no
//! state. What that leaves, because the message is long or a peer is late, becomes a [`Pipeline`]: a resumable
//! operation, of which [`drive`] advances any number together. Both move data as [pieces](piece).

pub mod blame;
mod counters;
mod direct;
mod drive;
mod failure;
mod operation;
mod piece;
mod pipeline;
mod plans;
mod recipes;
mod straight;
mod watch;

pub use drive::{Strand, drive};

use crate::Call;
use crate::job::Job;
use crate::log::Log;
use crate::tuning::Tuning;
use ccl_algo::Selection;
use ccl_core::plan::Plan;
use ccl_core::{Algorithm, Error, ErrorKind, LogLevel, Rank, Result, Settings, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::{Channel, Links, Membership, Roster};
use counters::Counters;
use direct::Direct;
use operation::{Operation, Terms};
use pipeline::{Pipeline, Progress};
use plans::Plans;
use recipes::{Key, Recipes};
use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use straight::{Patience, Recipe};

/// What one rank of a communicator runs its calls with.
pub struct Executor {
    pub rank: Rank,
    pub topology: Topology,
    selection: Selection,
    direct: Option<Direct>,
    tuning: Tuning,
    kernels: Kernels,
    patience: Patience,
    /// As at joining. [`timeout`](Self::timeout) may have changed since.
    pub settings: Settings,
    timeout: Mutex<Option<Duration>>,
    pub log: Arc<Log>,
    pub roster: Roster,
    /// Held only while a call makes progress or a recipe waits briefly, and never during a long wait.
    /// So a second thread yields for it, which spares every call the atomic exchange of a sleeping lock.
    state: SpinMutex<State, spin::relax::Yield>,
}

struct State {
    links: Links,
    counters: Counters,
    plans: Plans,
    recipes: Recipes,
    /// The error that ended the communicator.
    failure: Option<Error>,
    /// Memory from finished calls, so that later ones allocate nothing.
    spare_progress: Vec<Progress>,
    spare_starts: Vec<Vec<usize>>,
}

/// How a job comes to start.
enum Start<'a> {
    /// As this blocking call, for which no recipe is known.
    Called(&'a Call<'a>),
    /// As a blocking call with this number, whose recipe finished this many tasks.
    Stopped((u64, Channel), usize),
    /// In its turn within a group, where it must not keep the other calls waiting.
    Queued,
    /// As the barrier before MPI runs it.
    Direct,
}

impl Executor {
    pub fn new(
        Membership { topology, machine, links, roster }: Membership,
        rank: Rank,
        settings: &Settings,
        log: Arc<Log>,
    ) -> Result<Self> {
        let (size, kernels) = (topology.size(), Kernels::best());
        let (groups, cores, hosts) = (topology.groups().len(), topology.cores(), topology.hosts().len());
        let network =
            links.network().map_or(String::new(), |network| format!(" of {hosts} hosts linked by {network}"));
        log.write(
            LogLevel::Info,
            format_args!("{size} ranks in {groups} groups on {cores} cores{network}, {kernels} kernels"),
        );
        let tuning = Tuning::new(&topology, machine, &links, kernels, settings);
        let state = SpinMutex::new(State {
            links,
            plans: Plans::new(size),
            recipes: Recipes::new(kernels, size),
            counters: Counters::new(size),
            failure: None,
            spare_progress: vec![Progress::with_room(size)],
            spare_starts: Vec::new(),
        });
        let patience = if machine.is_crowded() { Patience::Yield } else { Patience::Spin };
        let selection = Selection::new(&topology, &settings.overrides);
        let mut executor = Self {
            rank,
            topology,
            selection,
            direct: None,
            tuning,
            kernels,
            patience,
            settings: settings.clone(),
            timeout: Mutex::new(settings.timeout),
            log,
            roster,
            state,
        };
        executor.direct = Direct::attach(&executor).map_err(|error| executor.fail(error))?;
        if executor.direct.is_some() {
            executor.state.get_mut().recipes = Recipes::new(kernels, size);
        }
        Ok(executor)
    }

    /// Every rank's value, in rank order.
    pub fn gather_all<T: bytemuck::Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut all = vec![own; self.topology.size()];
        self.run(&Call::allgather(bytemuck::cast_slice_mut::<T, u8>(&mut all))).map(|()| all)
    }

    /// The plan of a job that runs elsewhere than on this executor, with the job cut to fit it.
    pub fn plan(&self, job: &mut Job, algorithm: Algorithm) -> Result<Arc<Plan>> {
        let plan = self.lock()?.plans.get(self, job, algorithm).clone();
        job.divide(algorithm, plan.input_blocks);
        Ok(plan)
    }

    /// Checks the arguments of a call that will run later.
    pub fn check(&self, call: &Call) -> Result<Job> {
        self.lock()?.check(self, call)
    }

    /// Runs a call to its end.
    #[inline(never)]
    pub fn run(&self, call: &Call) -> Result<()> {
        if self.roster.has_bad_news() {
            self.check_news(call)?;
        }
        let mut guard = self.lock()?;
        let State { recipes, counters, links, .. } = &mut *guard;
        let Some((recipe, bases)) = recipes.find(&Key::new(call), call) else {
            return self.run_as_job(guard, call, Start::Called(call));
        };
        let (number, channel) =
            counters.start(call.shape.collective, call.shape.root, recipe.signature, &self.roster);
        // SAFETY: `find` compared the buffers with those that the recipe was compiled for.
        if let Some(finished) = unsafe { recipe.run(bases, channel, links, self.patience) } {
            return self.run_as_job(guard, call, Start::Stopped((number, channel), finished));
        }
        counters.finish(call.shape.collective, &self.roster);
        Ok(())
    }

    #[inline(never)]
    fn run_as_job(&self, mut state: SpinMutexGuard<State>, call: &Call, start: Start) -> Result<()> {
        let job = state.check(self, call)?;
        let Some(direct) = self.direct.as_ref().filter(|direct| direct.takes(&job)) else {
            return self.complete(state, job, start);
        };
        let barrier = state.check(self, call)?;
        self.complete(state, barrier, Start::Direct)?;
        // SAFETY: that was its barrier.
        let outcome = unsafe { direct.run(&job) };
        outcome.map_err(
            |error| if error.kind() == ErrorKind::InvalidArgument { error } else { self.fail(error) },
        )
    }

    #[inline]
    fn complete(&self, mut state: SpinMutexGuard<State>, job: Job, start: Start) -> Result<()> {
        let Some(pipeline) = self.start(&mut state, job, start) else { return Ok(()) };
        drop(state);
        drive(&mut [Strand::resume(self, pipeline)])
    }

    /// Takes a job as far as the straight path goes. Returns what is left of it.
    fn start(&self, state: &mut State, mut job: Job, start: Start) -> Option<Pipeline> {
        let algorithm = match start {
            Start::Direct => Algorithm::Direct,
            _ => self.selection.choose(job.collective, job.count * job.data_type.size()),
        };
        let plan = state.plans.get(self, &job, algorithm);
        job.divide(algorithm, plan.input_blocks);
        let number = match start {
            Start::Stopped(number, _) => number,
            _ => state.counters.start(job.collective, job.root, job.signature(algorithm), &self.roster),
        };
        let terms = Terms::new(self, &job, algorithm, number);
        let mut run_straight = |recipe: &mut Recipe, patience| {
            recipe.compile(plan, Operation { job: &job, terms: &terms }, &state.links);
            // SAFETY: the recipe was compiled for these very buffers.
            unsafe { recipe.run(job.bases(), terms.channel, &mut state.links, patience) }
        };
        let stopped_at = match start {
            Start::Called(call) => run_straight(state.recipes.remember(call, &job), self.patience),
            Start::Stopped(_, finished) => Some(finished),
            Start::Direct => run_straight(&mut state.recipes.spare, self.patience),
            Start::Queued => run_straight(&mut state.recipes.spare, Patience::None),
        };
        let Some(finished) = stopped_at else {
            state.retire(self, job);
            return None;
        };
        let progress = state.spare_progress.pop().unwrap_or_default();
        Some(Pipeline::new(plan.clone(), job, terms, progress, finished, &state.links))
    }

    /// The state, unless this communicator must no longer be used.
    #[inline(always)]
    fn lock(&self) -> Result<SpinMutexGuard<'_, State>> {
        self.check_process()?;
        let state = self.state.lock();
        match &state.failure {
            None => Ok(state),
            Some(failure) => Err(failure.clone()),
        }
    }
}

impl State {
    fn check(&mut self, executor: &Executor, call: &Call) -> Result<Job> {
        Job::new(call, executor.rank, executor.topology.size(), || {
            self.spare_starts.pop().unwrap_or_default()
        })
    }

    /// Takes back a job that has finished.
    fn retire(&mut self, executor: &Executor, job: Job) {
        self.counters.finish(job.collective, &executor.roster);
        for mut starts in [job.input.starts, job.output.starts] {
            if starts.capacity() > 0 && self.spare_starts.len() < 2 {
                starts.clear();
                self.spare_starts.push(starts);
            }
        }
    }
}

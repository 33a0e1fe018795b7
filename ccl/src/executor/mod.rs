//! Runs plans over links.
//!
//! A call first takes the [straight](straight) path, which runs a short call's tasks in order and keeps no
//! state. What that leaves, because the message is long or a peer is late, becomes a [`Pipeline`]: a resumable
//! operation, of which [`drive`] advances any number together. Both move data through one [`Operation`].

mod drive;
mod operation;
mod pipeline;
mod plans;
mod straight;
mod watch;

pub use drive::{Strand, drive};

use crate::Call;
use crate::job::Job;
use crate::log::Log;
use crate::tuning::Tuning;
use ccl_algo::Selection;
use ccl_core::{Algorithm, Collective, Error, ErrorKind, LogLevel, Rank, Result, Settings, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::{Links, Membership, Roster};
use operation::{Operation, Terms};
use pipeline::{Pipeline, Progress};
use plans::Plans;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use std::time::Duration;

/// What one rank of a communicator runs its calls with.
pub struct Executor {
    pub rank: Rank,
    pub topology: Topology,
    selection: Selection,
    tuning: Tuning,
    kernels: Kernels,
    timeout: Option<Duration>,
    log: Log,
    roster: Roster,
    /// Held only while a call makes progress or spins briefly, never while it yields or sleeps.
    /// So a second thread yields for it, which spares every call the atomic exchange of a sleeping lock.
    state: SpinMutex<State, spin::relax::Yield>,
}

struct State {
    links: Links,
    plans: Plans,
    /// The error that ended the communicator.
    failure: Option<Error>,
    /// How many collective calls have started, and how many of them still run.
    collectives: u64,
    unfinished: usize,
    /// How many messages have been sent to, and received from, each rank.
    sent: Box<[u64]>,
    received: Box<[u64]>,
    /// Memory from finished calls, so that later ones allocate nothing.
    spare_progress: Vec<Progress>,
    spare_starts: Vec<Vec<usize>>,
}

impl Executor {
    pub fn new(
        Membership { topology, links, roster }: Membership,
        rank: Rank,
        settings: &Settings,
        log: Log,
    ) -> Self {
        let (size, kernels) = (topology.size(), Kernels::best());
        let (groups, cores) = (topology.groups().len(), topology.cores());
        log.write(
            LogLevel::Info,
            format_args!("{size} ranks in {groups} groups on {cores} cores, {kernels} kernels"),
        );
        let tuning = Tuning::new(&topology, links.fragment_bytes());
        let state = SpinMutex::new(State {
            links,
            plans: Plans::new(size),
            failure: None,
            collectives: 0,
            unfinished: 0,
            sent: vec![0; size].into(),
            received: vec![0; size].into(),
            spare_progress: vec![Progress::with_room(size)],
            spare_starts: Vec::new(),
        });
        let selection = Selection::new(&topology, &settings.overrides);
        Self { rank, topology, selection, tuning, kernels, timeout: settings.timeout, log, roster, state }
    }

    pub fn status(&self) -> Result<()> {
        self.lock().map(drop)
    }

    /// Checks a call's arguments. Inlined, so that each collective keeps only the checks that apply to it.
    #[inline(always)]
    pub fn check(&self, call: Call) -> Result<Job> {
        Job::new(call, self.rank, self.topology.size(), || self.spare_starts())
    }

    fn spare_starts(&self) -> Vec<usize> {
        self.lock().ok().and_then(|mut state| state.spare_starts.pop()).unwrap_or_default()
    }

    /// Runs a job to its end. It comes by reference because moving it would be a tenth of a short call.
    #[inline(never)]
    pub fn run(&self, job: &mut Job) -> Result<()> {
        let mut state = self.lock()?;
        let Some(pipeline) = self.start(&mut state, job, !self.topology.is_crowded()) else { return Ok(()) };
        drop(state);
        drive(&mut [Strand::resume(self, pipeline)])
    }

    /// Numbers a call and takes it as far as the straight path goes. Returns what is left of it.
    #[inline(always)]
    fn start(&self, state: &mut State, job: &mut Job, may_spin: bool) -> Option<Pipeline> {
        let number = state.number(job);
        let algorithm = self.selection.choose(job.collective, job.count * job.data_type.size());
        let plan = state.plans.get(self, job, algorithm);
        if algorithm == Algorithm::Blockwise {
            job.divide(plan.input_blocks);
        }
        let terms = Terms::new(self, job, algorithm, number);
        let finished = straight::run(plan, Operation { job, terms: &terms }, &mut state.links, may_spin);
        state.links.wake_peers();
        if finished == plan.tasks.len() {
            state.finish(self, job);
            return None;
        }
        let progress = state.spare_progress.pop().unwrap_or_default();
        Some(Pipeline::new(plan.clone(), job.take(), terms, progress, finished))
    }

    /// The state, unless this communicator must no longer be used.
    #[inline(always)]
    fn lock(&self) -> Result<SpinMutexGuard<'_, State>> {
        if self.roster.is_forked() {
            return Err(Error::new(
                ErrorKind::InvalidUsage,
                "a forked child cannot use its parent's communicator",
            ));
        }
        let state = self.state.lock();
        match &state.failure {
            None => Ok(state),
            Some(failure) => Err(failure.clone()),
        }
    }

    /// Ends the communicator, and tells the peers, who then stop reading this rank's buffers.
    #[cold]
    fn fail(&self, error: Error) -> Error {
        match self.lock() {
            Ok(mut state) => {
                self.roster.post_failure(&error);
                self.log.write(LogLevel::Error, &error);
                state.failure.insert(error).clone()
            }
            Err(earlier) => earlier,
        }
    }
}

impl State {
    /// A call's place among the collectives, or among the messages between two ranks.
    #[inline]
    fn number(&mut self, job: &Job) -> u64 {
        let counter = match job.collective {
            Collective::Send => &mut self.sent[job.root],
            Collective::Recv => &mut self.received[job.root],
            _ => {
                self.unfinished += 1;
                &mut self.collectives
            }
        };
        *counter += 1;
        *counter - 1
    }

    #[inline]
    fn finish(&mut self, executor: &Executor, job: &mut Job) {
        if !job.collective.is_point_to_point() {
            self.unfinished -= 1;
            if self.unfinished == 0 {
                executor.roster.post_finished(self.collectives);
            }
        }
        if job.collective.is_uneven() {
            for mut starts in [&mut job.input.starts, &mut job.output.starts].map(std::mem::take) {
                if starts.capacity() > 0 && self.spare_starts.len() < 2 {
                    starts.clear();
                    self.spare_starts.push(starts);
                }
            }
        }
    }
}

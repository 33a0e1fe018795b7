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
use ccl_core::{Collective, Error, ErrorKind, LogLevel, Rank, Result, Settings, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::{Links, Membership, Roster};
use operation::Operation;
use pipeline::{Pipeline, Progress};
use plans::Plans;
use std::sync::{Mutex, MutexGuard};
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
    state: Mutex<State>,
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
        let state = Mutex::new(State {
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

    /// Checks a call that will run later.
    pub fn check(&self, call: Call) -> Result<Job> {
        self.lock()?.job(self, call)
    }

    #[inline]
    pub fn run(&self, call: Call) -> Result<()> {
        let mut state = self.lock()?;
        let job = state.job(self, call)?;
        match self.start(&mut state, job, !self.topology.is_crowded()) {
            None => Ok(()),
            Some(pipeline) => {
                drop(state);
                drive(&mut [Strand::resume(self, pipeline)])
            }
        }
    }

    /// Numbers a call and takes it as far as the straight path goes. Returns what is left of it.
    #[inline(always)]
    fn start(&self, state: &mut State, mut job: Job, may_spin: bool) -> Option<Pipeline> {
        let number = state.number(&job);
        let algorithm = self.selection.choose(job.collective, job.count * job.data_type.size());
        let plan = state.plans.get(self, &job, algorithm);
        if plan.input_blocks > 1 && matches!(job.collective, Collective::Allreduce | Collective::Reduce) {
            job.input.divide(plan.input_blocks);
            job.output.divide(plan.output_blocks);
        }
        let operation = Operation::new(self, job, algorithm, number);
        let finished = straight::run(plan, &operation, &mut state.links, may_spin);
        state.links.wake_peers();
        if finished == plan.tasks.len() {
            state.finish(self, operation.job);
            return None;
        }
        let progress = state.spare_progress.pop().unwrap_or_default();
        Some(Pipeline::new(plan.clone(), operation, progress, finished))
    }

    /// The state, unless this communicator must no longer be used.
    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        if self.roster.is_forked() {
            return Err(Error::new(
                ErrorKind::InvalidUsage,
                "a forked child cannot use its parent's communicator",
            ));
        }
        match self.state.lock() {
            Ok(state) => state.failure.clone().map_or(Ok(state), Err),
            Err(_) => {
                Err(Error::new(ErrorKind::InvalidUsage, "an earlier call on this communicator panicked"))
            }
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
    #[inline(always)]
    fn job(&mut self, executor: &Executor, call: Call) -> Result<Job> {
        Job::new(call, executor.rank, executor.topology.size(), || {
            self.spare_starts.pop().unwrap_or_default()
        })
    }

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
    fn finish(&mut self, executor: &Executor, job: Job) {
        if !job.collective.is_point_to_point() {
            self.unfinished -= 1;
            if self.unfinished == 0 {
                executor.roster.post_finished(self.collectives);
            }
        }
        if job.collective.is_uneven() {
            for mut starts in [job.input.starts, job.output.starts] {
                if starts.capacity() > 0 && self.spare_starts.len() < 2 {
                    starts.clear();
                    self.spare_starts.push(starts);
                }
            }
        }
    }
}

//! Runs plans over links.
//!
//! A call first takes the [straight] path, which runs a short call's tasks in order and keeps no state. What that
//! leaves, because the message is long or a peer is late, becomes a [`Pipeline`]: a resumable operation. It goes in
//! the [queue], which is advanced by whoever [drives](drive()) it: a caller that waits, or else the [worker]. Both
//! paths move data as [pieces](piece).
//!
//! Communicators that share links each have an executor, and have their [state]'s lock and their worker in common.
//! The ports of a plan name peers as the links do. All else has the communicator's own numbers.

pub mod blame;
mod bundle;
mod counters;
mod crew;
mod direct;
mod drive;
mod failure;
pub mod faults;
mod lock;
mod operation;
mod piece;
mod pipeline;
mod plans;
mod queue;
mod recipes;
mod state;
mod straight;
mod submit;
mod traced;
mod watch;
pub mod worker;

pub use drive::{Until, drive};
pub use queue::Ticket;
pub use submit::{Batch, Mode};
pub use worker::Lease;

use crate::Call;
use crate::job::Job;
use crate::log::Log;
use crate::reduction::Rule;
use crate::trace::{self, Tracer};
use crate::tuning::Tuning;
use ccl_algo::Selection;
use ccl_core::plan::Plan;
use ccl_core::{Algorithm, DataType, Error, LogLevel, Rank, Result, Settings, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::heap::{Location, Mapping};
use ccl_transport::{Channel, Membership, Roster};
use counters::Counters;
use direct::Direct;
use operation::{Operation, Terms};
use pipeline::Pipeline;
use queue::Stub;
use recipes::Recipes;
use state::{Family, Member, State};
use std::sync::atomic::AtomicUsize;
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
    /// For bf16 and for f16.
    narrow_kernels: [Kernels; 2],
    patience: Patience,
    /// As at joining, but with only this rank's CPUs for workers. [`timeout`](Self::timeout) may have changed since.
    pub settings: Settings,
    timeout: Mutex<Option<Duration>>,
    pub log: Arc<Log>,
    pub roster: Roster,
    pub tracer: Tracer,
    member: Member,
    /// How many threads are driving the queue.
    drivers: AtomicUsize,
}

/// How a job comes to start.
enum Start<'a> {
    /// As this call, made just now, for which no recipe is known.
    Called(&'a Call<'a>, Mode),
    /// As a call with this number, whose recipe finished this many tasks.
    Stopped((u64, Channel), usize),
    /// In its turn in the queue, where it must not keep the other calls waiting. A collective has its number.
    Queued(Option<u64>),
}

impl Executor {
    pub fn new(
        Membership { topology, machine, links, roster }: Membership,
        rank: Rank,
        settings: &Settings,
        log: Arc<Log>,
    ) -> Result<Self> {
        let mut settings = settings.clone();
        settings.work.worker_cpus = worker::cpus_at(&settings.work, links.seat());
        Self::within(Family::new(links, machine, topology.size()), topology, roster, rank, settings, log)
    }

    /// That of a communicator of `members` on the same links. Each of them must have taken `context` for it.
    pub fn share(&self, context: u16, members: &[Rank]) -> Result<Self> {
        let roster = self.roster.child(context, members)?;
        let rank = members.iter().take_while(|&&member| member != self.rank).count();
        let mut settings = self.settings.clone();
        settings.timeout = self.timeout();
        let (family, log) = (self.member.family().clone(), Arc::new(self.log.for_rank(rank)));
        Self::within(family, self.topology.among(members), roster, rank, settings, log)
    }

    fn within(
        family: Arc<Family>,
        topology: Topology,
        roster: Roster,
        rank: Rank,
        settings: Settings,
        log: Arc<Log>,
    ) -> Result<Self> {
        let (size, kernels, machine) = (topology.size(), Kernels::best(), family.machine);
        let (groups, cores, hosts) = (topology.groups().len(), topology.cores(), topology.hosts().len());
        let common = family.common.lock();
        let network = common.links.network().filter(|_| hosts > 1);
        let network =
            network.map_or(String::new(), |network| format!(" of {hosts} hosts linked by {network}"));
        let tuning = Tuning::new(&topology, machine, &common.links, kernels, &settings);
        drop(common);
        log.write(
            LogLevel::Info,
            format_args!("{size} ranks in {groups} groups on {cores} cores{network}, {kernels} kernels"),
        );
        let patience = if machine.is_crowded() { Patience::Yield } else { Patience::Spin };
        let selection = Selection::new(&topology, &settings.overrides);
        let mut executor = Self {
            rank,
            topology,
            selection,
            direct: None,
            tuning,
            kernels,
            narrow_kernels: [settings.work.bf16, settings.work.fp16].map(Kernels::up_to),
            patience,
            timeout: Mutex::new(settings.timeout),
            settings,
            log,
            roster,
            tracer: Tracer::default(),
            member: Member::new(family, kernels, size),
            drivers: AtomicUsize::new(0),
        };
        executor.direct = Direct::attach(&executor).map_err(|error| executor.fail(error))?;
        if executor.direct.is_some() {
            *executor.member.lock().recipes = Recipes::new(kernels, size);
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

    /// Lets the neighbours know the arena of a location in this rank's heap. It must precede their mapping it.
    pub fn offer(&self, location: &Location) -> Result<()> {
        self.lock().map(|mut state| state.common.links.offer(location))
    }

    /// Maps the arena of a location in a neighbour's heap if the system allows, and takes its loans from then on.
    pub fn map_arena(&self, peer: Rank, location: &Location) -> Result<Option<Arc<Mapping>>> {
        Ok(self.lock()?.common.links.map_arena(self.roster.link_rank(peer), location))
    }

    /// The rank that a ticket's receive from any rank has been matched with.
    pub fn source(&self, ticket: Ticket) -> Option<Rank> {
        self.with_stub(ticket, |stub| stub.source).ok()?
    }

    /// Gives back a ticket whose calls have finished or failed.
    pub fn release(&self, ticket: Ticket) {
        if !self.roster.is_forked() {
            self.member.lock().queue.tickets.release(ticket);
        }
    }

    fn with_stub<T>(&self, ticket: Ticket, read: impl FnOnce(&Stub) -> T) -> Result<T> {
        self.check_process().map(|()| read(&self.member.lock().queue.tickets[ticket]))
    }

    /// The rank at a port of one of its plans.
    pub fn peer_of(&self, link_rank: Rank) -> Rank {
        self.roster.peer_of(link_rank).expect("plans lead only to ranks of their communicator")
    }

    /// Whether its queue has calls that can still finish.
    fn has_work(&self) -> bool {
        self.lock().is_ok_and(|state| !state.queue.is_empty())
    }

    #[inline]
    fn kernels_for(&self, data_type: DataType) -> Kernels {
        match data_type {
            DataType::Bf16 => self.narrow_kernels[0],
            DataType::F16 => self.narrow_kernels[1],
            _ => self.kernels,
        }
    }

    fn choose(&self, job: &Job) -> Algorithm {
        let bytes = job.count * job.width;
        match job.rule() {
            _ if job.is_direct => Algorithm::Direct,
            Some(Rule::Function(_)) => {
                self.selection.choose_in_rank_order(&self.topology, job.collective, bytes)
            }
            _ => self.selection.choose(job.collective, bytes),
        }
    }

    /// Takes a job as far as the straight path goes. Returns what is left of it.
    fn start(&self, state: &mut State, mut job: Job, start: Start) -> Option<Pipeline> {
        let algorithm = self.choose(&job);
        let plan = state.plans.get(self, &job, algorithm);
        job.divide(algorithm, plan.input_blocks);
        let signature = job.signature(algorithm);
        let number = match start {
            Start::Stopped(number, _) => number,
            Start::Queued(Some(number)) => Counters::start_numbered(number, signature, &self.roster),
            _ => state.counters.start_job(&job, signature, &self.roster),
        };
        let terms = Terms::new(self, &job, algorithm, number);
        if let Some(mut entry) = job.trace.take() {
            let time = matches!(start, Start::Queued(_)).then(trace::now);
            self.trace_start(&mut entry, job.facts(algorithm, terms.number), time);
            job.trace = Some(entry);
        }
        let mut run_straight = |recipe: &mut Recipe, patience| {
            recipe.compile(plan, Operation { job: &job, terms: &terms }, &state.common.links);
            // SAFETY: the recipe was compiled for these very buffers.
            unsafe { recipe.run(job.bases(), terms.channel, &mut state.common.links, patience) }
        };
        let stopped_at = match start {
            Start::Stopped(_, finished) => Some(finished),
            _ if job.custom.is_some() || job.tag != 0 || job.is_listed || terms.protocol.uses_heap => Some(0),
            _ if job.whole_count != job.count => Some(0),
            Start::Called(call, mode) if self.direct.as_ref().is_none_or(|direct| !direct.takes(&job)) => {
                run_straight(
                    state.recipes.remember(call, &job, terms.protocol.may_map()),
                    self.patience(mode),
                )
            }
            Start::Called(_, mode) => run_straight(&mut state.recipes.spare, self.patience(mode)),
            Start::Queued(_) => run_straight(&mut state.recipes.spare, Patience::None),
        };
        let Some(finished) = stopped_at else {
            state.retire(self, job, terms.number);
            return None;
        };
        let progress = state.common.spare_progress.pop().unwrap_or_default();
        Some(Pipeline::new(
            plan.clone(),
            job,
            terms,
            progress,
            |task| task < finished,
            &mut state.common.links,
        ))
    }

    /// The state, unless this communicator must no longer be used.
    #[inline(always)]
    fn lock(&self) -> Result<State<'_>> {
        self.check_process()?;
        let state = self.member.lock();
        match self.failure(&state) {
            None => Ok(state),
            Some(failure) => Err(failure),
        }
    }

    /// The error that ended the family, as this communicator tells it.
    #[inline(always)]
    fn failure(&self, state: &State) -> Option<Error> {
        state
            .common
            .failure
            .as_ref()
            .map(|(error, origin)| self.roster.retell(error.clone(), self.rank, *origin))
    }
}

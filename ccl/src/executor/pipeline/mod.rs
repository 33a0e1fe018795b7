//! A call of any length, as tasks that each move a piece whenever they can.

mod turn;

use super::Executor;
use super::operation::{Operation, Terms};
use crate::job::Job;
use ccl_core::plan::{Plan, Port};
use ccl_core::{Rank, Result};
use ccl_transport::{Inflow, Links, Outflow};
use std::sync::Arc;
use turn::{Outcome, Turn};

/// The position of a task that has moved all its elements. It is past every element, even of an empty block.
const END: usize = usize::MAX;

/// How many transfers to one peer can each have a whole window of slots.
const LANES_WITH_SLOTS: usize = 2;

/// All blocks of scratch together. A plan that has hundreds moves shorter pieces through them.
const MOST_SCRATCH_BYTES: usize = 16 << 20;

/// A call that has started and not finished.
pub struct Pipeline {
    job: Job,
    terms: Terms,
    plan: Arc<Plan>,
    progress: Progress,
    /// The accumulators that a block of scratch holds at a time.
    scratch_window: usize,
    /// Whether it sends in messages alone while all slots are taken, perhaps by peers that will never come.
    is_starved: bool,
    is_finished: bool,
}

/// The memory of a pipeline, which the next one reuses.
#[derive(Default)]
pub struct Progress {
    /// The tasks with anything left to do.
    open: Vec<usize>,
    /// For each task, its next element.
    positions: Vec<usize>,
    inflows: Vec<Inflow>,
    outflows: Vec<Outflow>,
    scratch: Vec<CacheLine>,
}

impl Progress {
    /// Room for any plan among `ranks` ranks, so that a short call that must wait allocates nothing either.
    pub fn with_room(ranks: usize) -> Self {
        let (tasks, transfers) = (4 * ranks, 2 * ranks);
        Self {
            open: Vec::with_capacity(tasks),
            positions: Vec::with_capacity(tasks),
            inflows: Vec::with_capacity(transfers),
            outflows: Vec::with_capacity(transfers),
            scratch: Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

impl Pipeline {
    /// Takes over a call whose first `finished` tasks are done.
    #[inline(never)]
    pub fn new(
        plan: Arc<Plan>,
        job: Job,
        terms: Terms,
        mut progress: Progress,
        finished: usize,
        links: &Links,
    ) -> Self {
        let Progress { open, positions, inflows, outflows, scratch } = &mut progress;
        open.clear();
        open.extend(finished..plan.tasks.len());
        positions.clear();
        positions.extend((0..plan.tasks.len()).map(|task| if task < finished { END } else { 0 }));
        inflows.clear();
        outflows.clear();
        let (operation, Terms { channel, protocol, .. }) = (Operation { job: &job, terms: &terms }, terms);
        let window = |port: &Port| protocol.window(links, port.peer);
        for task in &plan.tasks {
            let (length, (read, written)) = (operation.job.block(task.extent).1, operation.widths(task));
            let (from, to) = (&plan.receives[task.receives.clone()], &plan.sends[task.sends.clone()]);
            inflows
                .extend(from.iter().map(|port| {
                    Inflow::new(port.peer, channel.lane(port.lane), length * read, window(port))
                }));
            outflows.extend(to.iter().map(|port| {
                Outflow::new(port.peer, channel.lane(port.lane), length * written, window(port))
            }));
        }
        let mut scratch_window = 0;
        if let Some(most_bytes) = MOST_SCRATCH_BYTES.checked_div(plan.scratch_blocks) {
            let width = job.data_type.accumulator_size(job.op);
            let bytes = (2 * protocol.longest_fragment()).min(most_bytes);
            scratch_window = (bytes / width).min(job.input.total).max(1).next_multiple_of(64);
            let lines = plan.scratch_blocks * scratch_window * width / size_of::<CacheLine>();
            scratch.resize(lines.max(scratch.len()), CacheLine([0; 64]));
        }
        Self { job, terms, plan, progress, scratch_window, is_starved: false, is_finished: false }
    }

    pub fn operation(&self) -> Operation<'_> {
        Operation { job: &self.job, terms: &self.terms }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn into_parts(self) -> (Job, Progress) {
        (self.job, self.progress)
    }

    /// Stops waiting for a free slot.
    pub fn starve(&mut self) {
        self.is_starved = true;
    }

    /// Gives each open task one turn. Returns whether any got further.
    pub fn sweep(&mut self, executor: &Executor, links: &mut Links) -> Result<bool> {
        let Self { job, terms, plan, progress, scratch_window, is_starved, is_finished } = self;
        let operation = Operation { job, terms };
        let mut turn =
            Turn { operation, plan, progress, scratch_window: *scratch_window, is_starved, links, executor };
        let (mut kept, mut moved) = (0, false);
        for index in 0..turn.progress.open.len() {
            let task = turn.progress.open[index];
            let outcome = turn.take(task)?;
            moved |= outcome != Outcome::Blocked;
            turn.progress.open[kept] = task;
            kept += usize::from(outcome != Outcome::Closed);
        }
        progress.open.truncate(kept);
        *is_finished = progress.open.is_empty();
        if *is_finished {
            operation.unsent(links, |_| *is_finished = false);
        }
        Ok(moved || *is_finished)
    }

    /// Passes the peers without which the call cannot finish, some more than once.
    pub fn awaited(&self, links: &Links, mut each: impl FnMut(Rank)) {
        self.awaited_by_tasks(links, &mut each);
        self.operation().unsent(links, each);
    }

    fn awaited_by_tasks(&self, links: &Links, mut each: impl FnMut(Rank)) {
        for task in self.progress.open.iter().map(|&task| &self.plan.tasks[task]) {
            let silent = task.receives.clone().filter(|&port| !self.progress.inflows[port].has_come(links));
            let ports =
                silent.map(|port| &self.plan.receives[port]).chain(&self.plan.sends[task.sends.clone()]);
            ports.for_each(|port| each(port.peer));
        }
    }

    /// Whether it awaits `peer`. One that `is_present` may yet confirm what the links have not seen leave.
    pub fn awaits(&self, links: &Links, peer: Rank, is_present: bool) -> bool {
        let mut awaits = false;
        let each = |other| awaits |= other == peer;
        if is_present {
            self.awaited_by_tasks(links, each)
        } else {
            self.awaited(links, each)
        }
        awaits
    }

    /// Unblocks the links that are full of other messages than the awaited ones. Returns whether any ring was.
    pub fn make_room(&self, links: &mut Links) -> bool {
        let mut made = false;
        let lanes = self.plan.receives.iter().map(|port| usize::from(port.lane) + 1).max().unwrap_or(0);
        for task in self.progress.open.iter().map(|&task| &self.plan.tasks[task]) {
            for port in task.receives.clone() {
                let peer = self.plan.receives[port].peer;
                made |= !self.progress.inflows[port].has_come(links)
                    && if lanes > LANES_WITH_SLOTS {
                        links.free_slots(peer, lanes * self.terms.protocol.window(links, peer))
                    } else {
                        links.make_room(peer)
                    };
            }
            for port in task.sends.clone() {
                let peer = self.plan.sends[port].peer;
                made |= (links.is_remote(peer) || self.progress.outflows[port].awaits_reply())
                    && links.make_room(peer);
            }
        }
        // A peer that is as stuck as this rank reads nothing until it has been read from.
        let mut blocked = Vec::new();
        self.operation().unsent(links, |peer| blocked.push(peer));
        blocked.into_iter().fold(made, |made, peer| links.make_room(peer) | made)
    }
}

//! A call of any length, as tasks that each move a piece whenever they can.

use super::operation::{Operation, PerSource, Terms};
use super::piece::{self, Piece};
use super::{Executor, watch};
use crate::job::Job;
use ccl_core::plan::{Plan, Task};
use ccl_core::schedule::Place;
use ccl_core::{Rank, Result, Stage};
use ccl_transport::{Arrival, INLINE_BYTES, Inflow, Label, Links, Outflow, WINDOW_FRAGMENTS};
use std::ptr::null_mut;
use std::sync::Arc;

/// The position of a task that has moved all its elements. It is past every element, even of an empty block.
const END: usize = usize::MAX;

/// A loan is read this many fragments at a time: enough to hide the system call.
const LOAN_FRAGMENTS: usize = 16;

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

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Blocked,
    Moved,
    Closed,
}

impl Pipeline {
    /// Takes over a call whose first `finished` tasks are done.
    #[inline(never)]
    pub fn new(plan: Arc<Plan>, job: Job, terms: Terms, mut progress: Progress, finished: usize) -> Self {
        let Progress { open, positions, inflows, outflows, scratch } = &mut progress;
        open.clear();
        open.extend(finished..plan.tasks.len());
        positions.clear();
        positions.extend((0..plan.tasks.len()).map(|task| if task < finished { END } else { 0 }));
        inflows.clear();
        outflows.clear();
        let (operation, Terms { channel, protocol, .. }) = (Operation { job: &job, terms: &terms }, terms);
        let window = protocol.fragment * WINDOW_FRAGMENTS;
        for task in &plan.tasks {
            let (length, (read, written)) = (operation.block(task.extent).1, operation.widths(task));
            let (from, to) = (&plan.receives[task.receives.clone()], &plan.sends[task.sends.clone()]);
            inflows.extend(
                from.iter()
                    .map(|port| Inflow::new(port.peer, channel.lane(port.lane), length * read, window)),
            );
            outflows.extend(
                to.iter()
                    .map(|port| Outflow::new(port.peer, channel.lane(port.lane), length * written, window)),
            );
        }
        let mut scratch_window = 0;
        if plan.scratch_blocks > 0 {
            let width = job.data_type.accumulator_size(job.op);
            scratch_window = (2 * protocol.fragment / width).min(job.input.total).max(1).next_multiple_of(64);
            let lines = plan.scratch_blocks * scratch_window * width / size_of::<CacheLine>();
            scratch.resize(lines.max(scratch.len()), CacheLine([0; 64]));
        }
        Self { job, terms, plan, progress, scratch_window, is_starved: false }
    }

    pub fn operation(&self) -> Operation<'_> {
        Operation { job: &self.job, terms: &self.terms }
    }

    pub fn is_finished(&self) -> bool {
        self.progress.open.is_empty()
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
        let Self { job, terms, plan, progress, scratch_window, is_starved } = self;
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
        Ok(moved)
    }

    /// The peers without which the call cannot finish, some more than once.
    pub fn awaited<'a>(&'a self, links: &'a Links) -> impl Iterator<Item = Rank> + 'a {
        self.progress.open.iter().map(|&task| &self.plan.tasks[task]).flat_map(move |task| {
            let silent =
                task.receives.clone().filter(|&port| self.progress.inflows[port].peek(links).is_none());
            let receivers = self.plan.sends[task.sends.clone()].iter().map(|port| port.peer);
            silent.map(|port| self.plan.receives[port].peer).chain(receivers)
        })
    }

    /// Unblocks the rings that are full of other messages than the awaited ones. Returns whether any was.
    pub fn make_room(&self, links: &mut Links) -> bool {
        let mut made = false;
        for task in self.progress.open.iter().map(|&task| &self.plan.tasks[task]) {
            for port in task.receives.clone() {
                made |= self.progress.inflows[port].peek(links).is_none()
                    && links.make_room(self.plan.receives[port].peer);
            }
            for port in task.sends.clone() {
                made |= self.progress.outflows[port].awaits_reply()
                    && links.make_room(self.plan.sends[port].peer);
            }
        }
        made
    }
}

/// A pipeline, borrowed for one sweep.
struct Turn<'a> {
    operation: Operation<'a>,
    plan: &'a Plan,
    progress: &'a mut Progress,
    scratch_window: usize,
    is_starved: &'a mut bool,
    links: &'a mut Links,
    executor: &'a Executor,
}

impl Turn<'_> {
    fn take(&mut self, index: usize) -> Result<Outcome> {
        let task = &self.plan.tasks[index];
        // A reply that found no room may be what the next message waits for.
        let has_replied = self.reply(task);
        if self.progress.positions[index] == END {
            return Ok(if has_replied { self.close(index, task) } else { Outcome::Blocked });
        }
        if !self.advance(index, task)? {
            return Ok(Outcome::Blocked);
        }
        let is_closed = self.progress.positions[index] == END
            && self.reply(task)
            && self.close(index, task) == Outcome::Closed;
        Ok(if is_closed { Outcome::Closed } else { Outcome::Moved })
    }

    fn reply(&mut self, task: &Task) -> bool {
        self.progress.inflows[task.receives.clone()]
            .iter_mut()
            .fold(true, |all, inflow| inflow.reply(self.links) & all)
    }

    /// Waits for a task's loan to come back, and reopens the task if the receiver could not read it all.
    fn close(&mut self, index: usize, task: &Task) -> Outcome {
        let [outflow] = &mut self.progress.outflows[task.sends.clone()] else { return Outcome::Closed };
        if !outflow.is_lent() {
            return Outcome::Closed;
        }
        match outflow.settle(self.links).map(|bytes| bytes / self.operation.job.data_type.size()) {
            None => Outcome::Blocked,
            Some(read) if read == self.operation.block(task.extent).1 => Outcome::Closed,
            Some(read) => {
                self.progress.positions[index] = read;
                Outcome::Moved
            }
        }
    }

    /// Moves a task's next piece, if everything that it needs is there.
    fn advance(&mut self, index: usize, task: &Task) -> Result<bool> {
        let (operation, at) = (self.operation, self.progress.positions[index]);
        let length = operation.block(task.extent).1;
        let ((read, written), label) = (operation.widths(task), operation.label(length));
        let Some(mut end) = self.reach(task, at, length) else { return Ok(false) };

        let mut arrivals = PerSource::new();
        for port in task.receives.clone() {
            let Some(arrival) = self.progress.inflows[port].peek(self.links) else { return Ok(false) };
            if arrival.signature() != label.signature {
                let theirs = (self.plan.receives[port].peer, arrival.signature());
                return Err(watch::mismatch(operation, (self.executor.rank, label.signature), theirs));
            }
            arrivals.push(arrival);
        }
        let mut ports = &self.plan.sends[task.sends.clone()];
        let mut most_bytes = operation.terms.protocol.fragment;
        if arrivals.first().is_some_and(Arrival::is_loan) {
            let end = end.min(at + most_bytes * LOAN_FRAGMENTS / read);
            if self.borrow(task, arrivals[0], at, end) {
                self.progress.positions[index] = if end == length { END } else { end };
            }
            return Ok(true);
        } else if self.lend(task, length * read, label) {
            (ports, most_bytes) =
                (&[], if task.target.is_some() { most_bytes * LOAN_FRAGMENTS } else { length * read });
        }
        end = end.min(at + (most_bytes >> read.max(written).ilog2()));
        end = arrivals.iter().fold(end, |end, arrival| end.min(at + (arrival.bytes() >> read.ilog2())));

        let mut outgoing = None;
        if !ports.is_empty() {
            let outflows = self.progress.outflows[task.sends.clone()].iter_mut();
            if !outflows.fold(true, |all, outflow| outflow.may_send(self.links, end * written) & all) {
                return Ok(false);
            }
            let reusable = arrivals.first_mut().filter(|_| task.fold == Some(Stage::Whole));
            let mut space = piece::reserve(self.links, ports, reusable, (end - at) * written);
            *self.is_starved &= space.is_none();
            if *self.is_starved {
                end = end.min(at + INLINE_BYTES / written);
                space = self.links.reserve(ports, (end - at) * written);
            }
            let Some(space) = space else { return Ok(false) };
            outgoing = Some((ports, space));
        }

        let mut arrived = arrivals.iter().map(Arrival::data);
        let mut source = |&place| match place {
            Place::Peer(_) => arrived.next().expect("each peer's message has come"),
            place => self.address(place, at, read),
        };
        let sources: PerSource<_> = task.sources.iter().map(&mut source).collect();
        let target = task.target.map_or(null_mut(), |place| self.address(place, at, written));
        let (Executor { kernels, topology, .. }, Job { data_type, op, .. }) = (self.executor, operation.job);
        let piece = Piece {
            count: end - at,
            bytes: (end - at) * written,
            ranks: topology.size(),
            fold: task.fold.map(|stage| kernels.fold(*data_type, *op, stage)),
            sources: &sources,
            target,
            streams: operation.terms.protocol.streams && matches!(task.target, Some(Place::Output(_))),
            outgoing,
        };
        // SAFETY: `end` is within the task's blocks, the scratch window, each arrival and the space.
        unsafe { piece.carry(*kernels, label, self.links) };
        for (inflow, arrival) in self.progress.inflows[task.receives.clone()].iter_mut().zip(arrivals) {
            inflow.take(self.links, arrival, (end - at) * read);
        }
        self.progress.positions[index] = if end == length { END } else { end };
        Ok(true)
    }

    /// How far the other tasks of this rank let a task go, if it may move at all.
    fn reach(&self, task: &Task, at: usize, length: usize) -> Option<usize> {
        let positions = &self.progress.positions;
        let mut limit = task.follows.iter().fold(END, |limit, &earlier| limit.min(positions[earlier]));
        if self.scratch_window > 0 {
            limit = limit.min((at + 1).next_multiple_of(self.scratch_window));
            limit = task
                .feeds
                .iter()
                .fold(limit, |limit, &later| limit.min(positions[later].saturating_add(self.scratch_window)));
        }
        (limit > at).then_some(limit.min(length))
    }

    fn address(&mut self, place: Place, at: usize, width: usize) -> *mut u8 {
        let Place::Scratch(block) = place else {
            return self.operation.address(place).wrapping_add(at * width);
        };
        let index = block * self.scratch_window + at % self.scratch_window;
        self.progress.scratch.as_mut_ptr().cast::<u8>().wrapping_add(index * width)
    }

    /// Lends a task's source if that is worth it, and returns whether it is lent.
    fn lend(&mut self, task: &Task, bytes: usize, label: Label) -> bool {
        if !task.lendable || bytes < self.operation.terms.protocol.lend_from {
            return false;
        }
        let source = self.operation.address(task.sources[0]);
        self.progress.outflows[task.sends.start].lend(self.links, label.signature, source)
    }

    /// Reads elements `at..end` of a loan into a task's target. Only collectives that just copy make loans.
    fn borrow(&mut self, task: &Task, loan: Arrival, at: usize, end: usize) -> bool {
        assert!(task.fold.is_none() && task.sends.is_empty());
        let width = self.operation.job.data_type.size();
        let target = self.address(task.target.expect("a task has a destination"), at, width);
        // SAFETY: `end` is within the target's block.
        unsafe {
            self.progress.inflows[task.receives.start].borrow(self.links, loan, target, (end - at) * width)
        }
    }
}

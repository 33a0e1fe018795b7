//! A call of any length, as tasks that each move a piece whenever they can.

mod custom;
mod invitations;
mod loans;
mod turn;

use super::Executor;
use super::operation::{Operation, Terms};
use crate::job::Job;
use crate::trace::Entry;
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
    /// For a [bundle](super::bundle), the counts of its calls.
    manifest: Vec<u16>,
    /// Whether it is a bundle that cannot go on as one.
    must_part: bool,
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
    /// Where a custom operation works.
    benches: Vec<CacheLine>,
    /// The addresses in peers' buffers that a piece is written to.
    places: Vec<usize>,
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
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

impl Pipeline {
    /// Takes over a call of which some tasks may be done.
    #[inline(never)]
    pub fn new(
        plan: Arc<Plan>,
        job: Job,
        terms: Terms,
        mut progress: Progress,
        is_done: impl Fn(usize) -> bool,
        links: &mut Links,
    ) -> Self {
        let Progress { open, positions, inflows, outflows, scratch, .. } = &mut progress;
        open.clear();
        open.extend((0..plan.tasks.len()).filter(|&task| !is_done(task)));
        positions.clear();
        positions.extend((0..plan.tasks.len()).map(|task| if is_done(task) { END } else { 0 }));
        inflows.clear();
        outflows.clear();
        let (operation, Terms { channel, protocol, .. }) = (Operation { job: &job, terms: &terms }, terms);
        if protocol.may_map() {
            [protocol.input_location, protocol.output_location]
                .iter()
                .flatten()
                .for_each(|it| links.offer(it));
            plan.receives.iter().for_each(|port| links.take_offers(port.peer));
        }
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
            let width = job.accumulator_width();
            let bytes = (2 * protocol.longest_fragment()).min(most_bytes);
            scratch_window = (bytes / width).min(job.input.total).max(1).next_multiple_of(64);
            let lines = plan.scratch_blocks * scratch_window * width / size_of::<CacheLine>();
            scratch.resize(lines.max(scratch.len()), CacheLine([0; 64]));
        }
        let (is_starved, manifest, must_part, is_finished) = Default::default();
        Self { job, terms, plan, progress, scratch_window, is_starved, manifest, must_part, is_finished }
    }

    /// Makes it a bundle's, unless `manifest` is empty. Each of its tasks must fit in one message.
    pub fn with_manifest(self, manifest: Vec<u16>) -> Self {
        Self { manifest, ..self }
    }

    pub fn must_part(&self) -> bool {
        self.must_part
    }

    /// The pipeline of a bundle's call whose elements begin at `start`, as far on as the bundle is.
    pub fn part(&self, job: Job, terms: Terms, start: usize, links: &mut Links) -> Self {
        let (width, count, is_done) =
            (job.accumulator_width(), job.count, |task| self.progress.positions[task] == END);
        let mut part = Self::new(self.plan.clone(), job, terms, Progress::default(), is_done, links);
        let from: &[u8] = bytemuck::cast_slice(&self.progress.scratch);
        let to: &mut [u8] = bytemuck::cast_slice_mut(&mut part.progress.scratch);
        for block in 0..self.plan.scratch_blocks {
            let accumulators = &from[(block * self.scratch_window + start) * width..][..count * width];
            to[block * part.scratch_window * width..][..count * width].copy_from_slice(accumulators);
        }
        part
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
        let Self { job, terms, plan, progress, scratch_window, is_starved, manifest, must_part, is_finished } =
            self;
        let (operation, scratch_window, manifest) =
            (Operation { job, terms }, *scratch_window, bytemuck::cast_slice(manifest));
        let mut turn = Turn {
            operation,
            plan,
            progress,
            scratch_window,
            is_starved,
            manifest,
            must_part,
            links,
            executor,
        };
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
            progress.outflows.iter().for_each(|outflow| outflow.close_invitation(links));
            operation.unsent(links, |_| *is_finished = false);
        }
        Ok(moved || *is_finished || *must_part)
    }

    /// Passes the peers without which the call cannot finish, as the links know them, and some more than once.
    pub fn awaited(&self, links: &Links, mut each: impl FnMut(Rank)) {
        self.awaited_by_tasks(links, &mut each);
        self.operation().unsent(links, each);
    }

    /// The rank on another host that it stands still for, unless there are such on several hosts.
    pub fn holdup(&self, links: &Links, executor: &Executor) -> Option<Rank> {
        let silent_in = |&task: &usize| {
            let ports = self.plan.tasks[task]
                .receives
                .clone()
                .filter(|&it| !self.progress.inflows[it].has_come(links));
            Vec::from_iter(
                ports.map(|port| self.plan.receives[port].peer).filter(|&peer| links.is_remote(peer)),
            )
        };
        // Later tasks' sources may only be waiting for the same rank.
        let mut peers =
            self.progress.open.iter().map(silent_in).find(|it| !it.is_empty()).unwrap_or_default();
        if peers.is_empty() {
            self.awaited(links, |peer| peers.extend(links.is_remote(peer).then_some(peer)));
        }
        let (first, topology) = (executor.peer_of(*peers.first()?), &executor.topology);
        peers
            .iter()
            .all(|&peer| topology.host_of(executor.peer_of(peer)) == topology.host_of(first))
            .then_some(first)
    }

    pub fn trace(&mut self) -> &mut Option<Box<Entry>> {
        &mut self.job.trace
    }

    fn awaited_by_tasks(&self, links: &Links, mut each: impl FnMut(Rank)) {
        let Progress { open, positions, inflows, outflows, .. } = &self.progress;
        for (task, has_ended) in open.iter().map(|&it| (&self.plan.tasks[it], positions[it] == END)) {
            // A task that has moved everything may still wait for some of its peers. The others may have gone on.
            let silent = task.receives.clone().filter(|&port| {
                if has_ended { inflows[port].owes_reply() } else { !inflows[port].has_come(links) }
            });
            let unserved = task.sends.clone().filter(|&port| !has_ended || !outflows[port].is_concluded());
            silent.for_each(|port| each(self.plan.receives[port].peer));
            unserved.for_each(|port| each(self.plan.sends[port].peer));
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
                    && if lanes > LANES_WITH_SLOTS { links.free_slots(peer) } else { links.make_room(peer) };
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

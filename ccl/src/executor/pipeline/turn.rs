//! One turn of one task: finding the piece that it can move now.

use super::{END, Progress};
use crate::executor::operation::{Operation, PerSource};
use crate::executor::piece::{self, Piece};
use crate::executor::{Executor, watch};
use crate::job::Job;
use ccl_core::plan::{Plan, Task};
use ccl_core::schedule::Place;
use ccl_core::{Result, Stage};
use ccl_transport::{Arrival, INLINE_BYTES, Label, Links};
use std::ptr::null_mut;

/// A loan is read this many fragments at a time: enough to hide the system call.
const LOAN_FRAGMENTS: usize = 16;

/// How a turn ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Blocked,
    Moved,
    Closed,
}

/// A pipeline, borrowed for one sweep.
pub struct Turn<'a> {
    pub operation: Operation<'a>,
    pub plan: &'a Plan,
    pub progress: &'a mut Progress,
    pub scratch_window: usize,
    pub is_starved: &'a mut bool,
    pub links: &'a mut Links,
    pub executor: &'a Executor,
}

impl Turn<'_> {
    /// Lets the task at `index` do what it can.
    pub fn take(&mut self, index: usize) -> Result<Outcome> {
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
            Some(read) if read == self.operation.job.block(task.extent).1 => Outcome::Closed,
            Some(read) => {
                self.progress.positions[index] = read;
                Outcome::Moved
            }
        }
    }

    /// Moves a task's next piece, if everything that it needs is there.
    fn advance(&mut self, index: usize, task: &Task) -> Result<bool> {
        let (operation, at) = (self.operation, self.progress.positions[index]);
        let length = operation.job.block(task.extent).1;
        let ((read, written), label) = (operation.widths(task), operation.label(length));
        let Some(mut end) = self.reach(task, at, length) else { return Ok(false) };

        let target = task.target.map_or(null_mut(), |place| self.address(place, at, written));
        let (mut arrivals, final_place) =
            (PerSource::new(), if task.fold.is_none() { target } else { null_mut() });
        for port in task.receives.clone() {
            let inflow = &self.progress.inflows[port];
            // SAFETY: the task may write its target up to `end`, and stays at `at` until the message has come.
            let fetched =
                unsafe { inflow.fetch(self.links, label.signature, final_place, (end - at) * read) };
            let Some(arrival) = fetched else { return Ok(false) };
            if arrival.signature() != label.signature {
                let theirs = (self.plan.receives[port].peer, arrival.signature());
                return Err(watch::mismatch(operation, (self.executor.rank, label.signature), theirs));
            }
            if at == 0 && !self.links.is_first(&arrival) {
                watch::check_strays(self.executor, self.links, self.plan.receives[port].peer)?;
            }
            arrivals.push(arrival);
        }
        let mut ports = &self.plan.sends[task.sends.clone()];
        let mut most_bytes = operation.terms.protocol.fragment(self.links, ports);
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
            let mut space = piece::reserve(self.links, ports, label.channel, reusable, (end - at) * written);
            *self.is_starved &= space.is_none();
            if *self.is_starved {
                end = end.min(at + INLINE_BYTES / written);
                space = self.links.reserve(ports, label.channel, (end - at) * written);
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
            return self.operation.job.address(place).wrapping_add(at * width);
        };
        let index = block * self.scratch_window + at % self.scratch_window;
        self.progress.scratch.as_mut_ptr().cast::<u8>().wrapping_add(index * width)
    }

    /// Lends a task's source if that is worth it, and returns whether it is lent.
    fn lend(&mut self, task: &Task, bytes: usize, label: Label) -> bool {
        if !task.lendable || task.sends.len() > 1 || bytes < self.operation.terms.protocol.lend_from {
            return false;
        }
        let source = self.operation.job.address(task.sources[0]);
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

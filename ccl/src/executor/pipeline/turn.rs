//! One turn of one task: finding the piece that it can move now.

use super::custom::Custom;
use super::invitations::Delivery;
use super::{END, Progress};
use crate::executor::operation::{Operation, PerSource};
use crate::executor::piece::{self, Copies, Piece};
use crate::executor::{Executor, bundle, faults};
use crate::reduction::Rule;
use ccl_core::plan::{Plan, Port, Task};
use ccl_core::schedule::Place;
use ccl_core::{Result, Stage};
use ccl_transport::{Arrival, INLINE_BYTES, Label, Links, Outflow, Space};
use std::ops::Range;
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
    /// What ends each message of a bundle.
    pub manifest: &'a [u8],
    pub must_part: &'a mut bool,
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

    /// Moves a task's next piece, if everything that it needs is there.
    fn advance(&mut self, index: usize, task: &Task) -> Result<bool> {
        let (operation, at) = (self.operation, self.progress.positions[index]);
        let length = operation.job.block(task.extent).1;
        let ((read, written), label) = (operation.widths(task), operation.label(length));
        let Some(mut end) = self.reach(task, at, length) else { return Ok(false) };

        let target = task.target.map_or(null_mut(), |place| self.address(place, at, written));
        let is_only_stored = task.fold.is_none() && self.manifest.is_empty() && !operation.job.is_widened();
        let (mut arrivals, final_place) =
            (PerSource::new(), if is_only_stored { target } else { null_mut() });
        for port in task.receives.clone() {
            let inflow = &mut self.progress.inflows[port];
            // SAFETY: the task may write its target up to `end`, and stays at `at` until the message has come.
            let fetched =
                unsafe { inflow.fetch(self.links, label.signature, final_place, (end - at) * read) };
            let (Some(arrival), port) = (fetched, self.plan.receives[port]) else { return Ok(false) };
            if arrival.signature() != label.signature
                || !self.manifest.is_empty() && !bundle::payload(&arrival).ends_with(self.manifest)
            {
                return self.meet_other(port, label, arrival).map(|()| true);
            }
            if at == 0 && !self.links.is_first(&arrival) {
                faults::check_strays(self.executor, self.links, self.executor.peer_of(port.peer))?;
            }
            if arrival.is_written() {
                self.links.consume(arrival);
                self.progress.positions[index] = END;
                return Ok(true);
            }
            arrivals.push(arrival.shorten(self.manifest.len()));
        }
        let mut ports = &self.plan.sends[task.sends.clone()];
        let mut most_bytes = operation.terms.protocol.fragment(self.links, ports);
        let delivery = self.delivery(task, label);
        if delivery == Delivery::Undecided {
            return Ok(false);
        } else if arrivals.first().is_some_and(Arrival::is_loan) {
            let end = end.min(at + most_bytes * LOAN_FRAGMENTS / read);
            if self.borrow(task, arrivals[0], target, (end - at) * read) {
                self.progress.positions[index] = if end == length { END } else { end };
            }
            return Ok(true);
        } else if delivery == Delivery::Sent && self.lend(task, length * read, label) {
            (ports, most_bytes) =
                (&[], if task.target.is_some() { most_bytes * LOAN_FRAGMENTS } else { length * read });
        } else if ports.is_empty() || delivery == Delivery::Written {
            (ports, most_bytes) = (&[], most_bytes * usize::from(self.executor.settings.work.workers.get()));
        }
        end = end.min(at + most_bytes / read.max(written));
        end = arrivals.iter().fold(end, |end, arrival| end.min(at + arrival.bytes() / read));

        let mut space = None;
        if !ports.is_empty() {
            space = self.reserve(task, label, at, &mut end, arrivals.first_mut());
            if space.is_none() {
                return Ok(false);
            }
        }
        self.carry(task, at..end, &arrivals, target, space, label)?;
        for (inflow, arrival) in self.progress.inflows[task.receives.clone()].iter_mut().zip(arrivals) {
            inflow.take(self.links, arrival, (end - at) * read);
        }
        self.progress.positions[index] = if end == length { END } else { end };
        Ok(true)
    }

    /// Deals with a message that is not the one expected.
    #[cold]
    fn meet_other(&mut self, port: Port, label: Label, arrival: Arrival) -> Result<()> {
        *self.must_part = !self.manifest.is_empty();
        if *self.must_part
            || bundle::unpack(self.links, port.peer, label.channel.lane(port.lane), arrival).is_some()
        {
            return Ok(());
        }
        Err(faults::mismatch(
            self.operation,
            (self.executor.rank, label.signature),
            (self.executor.peer_of(port.peer), arrival.signature()),
        ))
    }

    /// Room for a task's elements from `at` to `end`, or to an earlier end.
    fn reserve(
        &mut self,
        task: &Task,
        label: Label,
        at: usize,
        end: &mut usize,
        first: Option<&mut Arrival>,
    ) -> Option<Space> {
        let (ports, written) = (&self.plan.sends[task.sends.clone()], self.operation.widths(task).1);
        let outflows = self.progress.outflows[task.sends.clone()].iter_mut();
        outflows
            .fold(true, |all, outflow| outflow.may_send(self.links, *end * written) & all)
            .then_some(())?;
        let (reusable, bytes) = (first.filter(|_| task.fold == Some(Stage::Whole)), (*end - at) * written);
        let space = piece::reserve(self.links, ports, label.channel, reusable, bytes + self.manifest.len());
        *self.is_starved &= space.is_none();
        if !self.manifest.is_empty() {
            *self.must_part |= *self.is_starved;
            // SAFETY: it has just been reserved.
            return space.map(|space| unsafe { space.with_trailer(self.manifest) });
        }
        if *self.is_starved {
            *end = (*end).min(at + INLINE_BYTES / written);
            return self.links.reserve(ports, label.channel, (*end - at) * written);
        }
        space
    }

    /// Moves a piece that lies within the task's blocks, the scratch window, each arrival and the space.
    fn carry(
        &mut self,
        task: &Task,
        Range { start: at, end }: Range<usize>,
        arrivals: &[Arrival],
        place: *mut u8,
        space: Option<Space>,
        label: Label,
    ) -> Result<()> {
        let (Operation { job, terms }, executor, count) = (self.operation, self.executor, end - at);
        let (widths @ (read, written), mut arrived) =
            (self.operation.widths(task), arrivals.iter().map(Arrival::data));
        let mut source = |&place| match place {
            Place::Peer(_) => arrived.next().expect("each peer's message has come"),
            place => self.address(place, at, read),
        };
        let (mut sources, mut target): (PerSource<_>, _) =
            (task.sources.iter().map(&mut source).collect(), place);
        let custom = Custom { executor, job, task, at, count };
        if let Some(rule) = job.rule() {
            // SAFETY: the sources hold the piece.
            let left =
                unsafe { custom.prepare(rule, &mut sources, &mut target, &mut self.progress.benches) }?;
            sources.truncate(left);
        }
        let stage = task.fold.filter(|_| !matches!(job.rule(), Some(Rule::Function(_))));
        let (kernels, data_type, op) = (terms.kernels, job.wire_type(), job.op);
        let make_fold = || stage.map(|stage| kernels.fold(data_type, op, stage));
        let (fold, bytes, ranks) = (make_fold(), count * written, executor.topology.size());
        let is_written = self.progress.outflows[task.sends.clone()].first().is_some_and(Outflow::is_writing);
        let is_read_again = target != place || is_written && stage.is_some();
        let streams =
            terms.protocol.streams && matches!(task.target, Some(Place::Output(_))) && !is_read_again;
        let piece =
            Piece { count, bytes, ranks, fold: fold.as_ref(), sources: &sources, target, streams, space };
        let (ports, parts) = (&self.plan.sends[task.sends.clone()], executor.tuning.parts(bytes));
        // SAFETY: each place holds the piece.
        unsafe {
            if parts == 1 && !is_written && !arrivals.iter().any(Arrival::is_mapped) {
                piece.carry(kernels, ports, label, self.links);
            } else if parts == 1 && arrivals.is_empty() && stage.is_none() {
                self.write_to_peers(task, at, |addresses| {
                    piece.spread(kernels, Copies::new(addresses, terms.protocol.streams))
                })?;
                // They need not wait for the local copy.
                if end == job.block(task.extent).1 {
                    let flows = &mut self.progress.outflows[task.sends.clone()];
                    flows.iter_mut().for_each(|flow| _ = flow.conclude(self.links));
                }
                piece.keep(kernels);
            } else {
                let mut crew = (parts > 1).then(|| executor.crew()).transpose()?;
                let crew = crew.as_mut().and_then(|crew| crew.as_mut());
                let fill = |addresses: &[usize]| match crew {
                    Some(crew) => piece.share(
                        kernels,
                        Copies::new(addresses, terms.protocol.streams),
                        (crew, parts),
                        widths,
                        &make_fold,
                    ),
                    None => piece.fill(kernels, Copies::new(addresses, terms.protocol.streams)),
                };
                if is_written {
                    self.write_to_peers(task, at, fill)?
                } else {
                    fill(&[])
                }
                self.check_lenders(task, arrivals)?;
                piece.send(ports, label, self.links);
            }
            custom.finish(&piece, place);
        }
        Ok(())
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

    /// Where element `at` of a place lies. In scratch, elements have this `width`.
    fn address(&mut self, place: Place, at: usize, width: usize) -> *mut u8 {
        let Place::Scratch(block) = place else {
            return self.operation.job.address(place).wrapping_add(at * self.operation.job.width);
        };
        let index = block * self.scratch_window + at % self.scratch_window;
        self.progress.scratch.as_mut_ptr().cast::<u8>().wrapping_add(index * width)
    }
}

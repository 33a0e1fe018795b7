//! The ways in which calls enter an executor: alone, or as a group's batch.

use super::bundle::{Bundle, Candidate};
use super::queue::Work;
use super::recipes::Key;
use super::straight::Patience;
use super::{Executor, Start, State, Ticket, Until, drive};
use crate::job::Job;
use crate::trace::{Entry, Facts};
use crate::{ANY_RANK, Call};
use ccl_core::{Algorithm, Error, ErrorKind, Priority, Result};
use std::iter::once;

/// Whether a call's caller waits for it at once.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Blocking,
    Asynchronous,
}

/// A group's calls on one communicator.
#[derive(Default)]
pub struct Batch(Vec<Work>);

impl Batch {
    /// Checks a call and adds it.
    #[inline]
    pub fn add(&mut self, executor: &Executor, call: &Call) -> Result<()> {
        let fuses = executor.settings.work.fusion != Some(false);
        let Some(candidate) = Candidate::new(executor, call).filter(|_| fuses) else {
            return self.add_job(executor, call);
        };
        if let Some(Work::Bundle(bundle)) = self.0.last_mut()
            && bundle.add(executor, candidate)
        {
            return Ok(());
        }
        self.0.push(Work::Bundle(Bundle::new(candidate)));
        Ok(())
    }

    #[inline(never)]
    fn add_job(&mut self, executor: &Executor, call: &Call) -> Result<()> {
        self.0.push(Work::Job(executor.lock()?.check(executor, call)?));
        Ok(())
    }
}

impl Executor {
    /// Runs a call to its end.
    #[inline]
    pub fn run(&self, call: &Call) -> Result<()> {
        if self.tracer.is_on() {
            return self.run_traced(call);
        }
        self.submit_untraced(call, Mode::Blocking)?.map_or(Ok(()), |ticket| self.wait(ticket))
    }

    #[inline(never)]
    pub(super) fn wait(&self, ticket: Ticket) -> Result<()> {
        let outcome = drive(once((self, Some(ticket))), Until::Finished);
        self.release(ticket);
        outcome.map(drop)
    }

    /// Waits for every call that has been made.
    pub fn wait_for_all(&self) -> Result<()> {
        self.check_process()?;
        self.member.lock().queue.tickets.await_all();
        drive(once((self, None)), Until::Finished).map(drop)
    }

    /// Starts a call. Returns a ticket unless it has finished.
    #[inline]
    pub fn submit(&self, call: &Call, mode: Mode) -> Result<Option<Ticket>> {
        if self.tracer.is_on() { self.submit_traced(call, mode) } else { self.submit_untraced(call, mode) }
    }

    #[inline(never)]
    fn submit_untraced(&self, call: &Call, mode: Mode) -> Result<Option<Ticket>> {
        self.submit_as(call, mode, None)
    }

    /// It is compiled with an entry and without, so that tracing leaves no trace in the latter.
    #[inline(always)]
    pub(super) fn submit_as(&self, call: &Call, mode: Mode, entry: Option<Entry>) -> Result<Option<Ticket>> {
        if self.roster.has_bad_news() {
            self.check_news(call)?;
        }
        let mut state = self.lock()?;
        let State { recipes, counters, common, queue, .. } = &mut state;
        let (collective, peer) = (call.shape.collective, call.shape.root);
        let is_usual =
            queue.admits(collective, peer, 0) && (mode == Mode::Blocking || !self.holds_for_fusion());
        let Some((recipe, bases)) = recipes.find(&Key::new(call), call).filter(|_| is_usual) else {
            return self.submit_job(state, call, mode, Start::Called(call, mode), entry.map(Box::new));
        };
        let (number, channel) = counters.start(collective, peer, recipe.signature, &self.roster);
        // SAFETY: `find` compared the buffers with those that the recipe was compiled for.
        if let Some(finished) = unsafe { recipe.run(bases, channel, &mut common.links, self.patience(mode)) }
        {
            let start = Start::Stopped((number, channel), finished);
            return self.submit_job(state, call, mode, start, entry.map(Box::new));
        }
        if !collective.is_point_to_point() {
            counters.finish(number, 1, &self.roster);
        }
        if let Some(mut entry) = entry {
            let (bytes, algorithm) = (recipe.bytes, recipe.algorithm);
            self.trace_start(&mut entry, Facts { number, bytes, algorithm, peer, tag: 0 }, None);
            self.trace_end(&mut entry, true);
        }
        Ok(None)
    }

    /// A yield can last a time slice, for which a caller that has other work must not be kept.
    #[inline]
    pub(super) fn patience(&self, mode: Mode) -> Patience {
        if mode == Mode::Asynchronous && self.patience == Patience::Yield {
            Patience::None
        } else {
            self.patience
        }
    }

    #[inline]
    fn holds_for_fusion(&self) -> bool {
        self.settings.work.fusion == Some(true)
    }

    #[inline(never)]
    fn submit_job(
        &self,
        mut state: State,
        call: &Call,
        mode: Mode,
        start: Start,
        mut trace: Option<Box<Entry>>,
    ) -> Result<Option<Ticket>> {
        if mode == Mode::Asynchronous
            && self.holds_for_fusion()
            && let Some(candidate) = Candidate::new(self, call)
        {
            return Ok(Some(state.hold(self, candidate, trace.map(|entry| *entry))));
        }
        let job = state.check(self, call)?;
        let Some(direct) = self.direct.as_ref().filter(|it| mode == Mode::Blocking && it.takes(&job)) else {
            let priority = if mode == Mode::Asynchronous { self.priority(&state, &job, call) } else { 0 };
            return Ok(state.enter(self, Job { trace, ..job }, start, priority));
        };
        if job.is_listed {
            return Err(Error::argument("the algorithm direct takes no blocks that lie apart"));
        }
        let barrier = Job { is_direct: true, ..state.check(self, call)? };
        let facts = job.facts(Algorithm::Direct, state.counters.next_collective());
        trace.iter_mut().for_each(|entry| self.trace_start(entry, facts, None));
        let ticket = state.enter(self, barrier, start, 0);
        drop(state);
        let waited = ticket.into_iter().try_for_each(|ticket| self.wait(ticket));
        // SAFETY: that was its barrier.
        let outcome = waited.and_then(|()| unsafe { direct.run(&job) });
        trace.iter_mut().for_each(|entry| self.trace_end(entry, outcome.is_ok()));
        match outcome {
            Err(error) if error.kind() != ErrorKind::InvalidArgument => Err(self.fail(error)),
            outcome => outcome.map(|()| None),
        }
    }

    /// A root could send any amount ahead of a call that its peers wait for, so its call overtakes none.
    fn priority(&self, state: &State, job: &Job, call: &Call) -> u64 {
        match self.settings.work.priority {
            _ if job.collective.is_rooted() => 0,
            Priority::None => 0,
            Priority::Direct => call.priority.into(),
            Priority::Lifo => state.counters.next_collective() + 1,
        }
    }

    /// Queues a batch's calls in order, and starts none.
    pub fn submit_batch(&self, Batch(mut works): Batch) -> Result<Ticket> {
        if self.tracer.is_on() {
            self.trace_batch(&mut works);
        }
        let mut state = self.lock()?;
        let ticket = state.queue.tickets.issue();
        works.into_iter().for_each(|work| state.push(self, work, 0, ticket));
        Ok(ticket)
    }
}

impl State<'_> {
    /// Starts a job, or queues it if others come first.
    #[inline]
    fn enter(&mut self, executor: &Executor, job: Job, start: Start, priority: u64) -> Option<Ticket> {
        if job.root == ANY_RANK || !self.queue.admits(job.collective, job.root, job.tag) {
            let ticket = self.queue.tickets.issue();
            self.push(executor, Work::Job(job), priority, ticket);
            return Some(ticket);
        }
        let is_long = executor.tuning.is_long(&job);
        let pipeline = executor.start(self, job, start)?;
        let ticket = self.queue.tickets.issue();
        self.queue.tickets[ticket].is_long = is_long;
        self.queue.resume(pipeline, priority, ticket);
        Some(ticket)
    }

    fn push(&mut self, executor: &Executor, work: Work, priority: u64, ticket: Ticket) {
        self.queue.tickets[ticket].is_long |= matches!(&work, Work::Job(job) if executor.tuning.is_long(job));
        match work {
            Work::Job(job) if job.collective.is_point_to_point() => self.queue.push_message(job, ticket),
            _ => {
                let number = self.counters.reserve(work.calls());
                self.queue.push_collective(work, number, priority, ticket);
            }
        }
    }

    /// Queues a call in a bundle, which starts once any thread drives.
    fn hold(&mut self, executor: &Executor, candidate: Candidate, entry: Option<Entry>) -> Ticket {
        let ticket = self.queue.tickets.issue();
        self.queue.tickets[ticket].is_held = true;
        let bundle = self.queue.bundle_before(self.counters.next_collective());
        match bundle.and_then(|bundle| bundle.add(executor, candidate).then_some(bundle)) {
            Some(bundle) => {
                bundle.assign(bundle.len() - 1, ticket);
                bundle.trace_last(entry);
                self.counters.reserve(1);
                self.queue.tickets.add(ticket, 1);
            }
            None => {
                let mut bundle = Bundle::new(candidate);
                bundle.trace_last(entry);
                self.push(executor, Work::Bundle(bundle), 0, ticket);
            }
        }
        ticket
    }
}

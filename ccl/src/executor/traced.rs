//! Telling the tracer of an executor's calls. Nothing here runs unless that is on.

use super::drive::Awaited;
use super::queue::Work;
use super::{Executor, Mode, Ticket, Until};
use crate::Call;
use crate::job::Job;
use crate::trace::{Entry, Facts, Flags, Joining, Membership, Tracer, Visit, now};
use ccl_core::{Algorithm, Collective, Result};

impl Executor {
    pub fn start_tracing(&mut self, joining: Joining) {
        let network = self
            .member
            .lock()
            .common
            .links
            .network()
            .filter(|_| self.topology.hosts().len() > 1)
            .map(str::to_lowercase);
        let membership =
            Membership { rank: self.rank, topology: &self.topology, roster: &self.roster, network };
        self.tracer = Tracer::new(joining, membership, &self.settings, &self.log);
    }

    #[inline(never)]
    pub(super) fn run_traced(&self, call: &Call) -> Result<()> {
        let entry = Entry::new(call.shape.collective, Flags::empty(), self.tracer.pulse());
        let _within = (!entry.span.is_none()).then(|| entry.span.clone().entered());
        self.submit_as(call, Mode::Blocking, Some(entry))?.map_or(Ok(()), |ticket| self.wait(ticket))
    }

    #[inline(never)]
    pub(super) fn submit_traced(&self, call: &Call, mode: Mode) -> Result<Option<Ticket>> {
        let time = self.tracer.pulse();
        let visit = self.tracer.attention.start(time);
        let outcome =
            self.submit_as(call, mode, Some(Entry::new(call.shape.collective, Flags::QUEUED, time)));
        visit.end(true);
        outcome
    }

    #[cold]
    pub(super) fn trace_batch(&self, works: &mut [Work]) {
        let time = self.tracer.pulse();
        self.tracer.attention.start(time).end(true);
        let entry = |collective| Entry::new(collective, Flags::QUEUED, time);
        for work in works {
            match work {
                Work::Job(job) => job.trace = Some(Box::new(entry(job.collective))),
                Work::Bundle(it) => {
                    it.entries = (0..it.len()).map(|_| Some(entry(Collective::Allreduce))).collect()
                }
            }
        }
    }

    /// `time` is when it starts, if it has waited for its turn.
    #[inline(always)]
    pub fn trace_start(&self, entry: &mut Entry, facts: Facts, time: Option<u64>) {
        self.tracer.start(entry, facts, &self.topology, self.rank, time);
    }

    #[inline(always)]
    pub fn trace_end(&self, entry: &mut Entry, has_succeeded: bool) {
        if has_succeeded { self.tracer.finish(entry, &self.roster, now()) } else { self.tracer.fail(entry) }
    }

    /// Records the running calls as failed, also where it was another communicator of the family that failed.
    #[cold]
    pub(super) fn trace_failure(&self) {
        if self.tracer.is_on() && !self.roster.is_forked() {
            self.member.lock().queue.trace_failure(self);
        }
    }
}

/// Tells the tracers that are on that the program waits for calls, or tests them.
#[inline(always)]
pub fn visit<'a>(awaited: impl Awaited<'a>, until: Until) -> Vec<Visit<'a>> {
    let traced = awaited.filter(|(executor, _)| executor.tracer.is_on() && until != Until::Relieved);
    traced.filter_map(|(executor, _)| executor.tracer.attention.visit(until == Until::Polled)).collect()
}

impl Job {
    pub fn facts(&self, algorithm: Algorithm, number: u64) -> Facts {
        Facts { number, bytes: self.larger_bytes(), algorithm, peer: self.root, tag: self.tag }
    }
}

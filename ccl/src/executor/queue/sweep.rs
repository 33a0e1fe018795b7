//! Giving a queue's calls their turns.

use super::order::Place;
use super::{Running, Ticket, Waiting, Work, strand_of};
use crate::ANY_RANK;
use crate::executor::watch::{Findings, Watch};
use crate::executor::{Executor, Start, State};
use ccl_core::{Collective, Result};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// How many calls may start in one sweep. Others wait for the lock meanwhile.
const MOST_STARTS: usize = 64;

/// A queue that is never idle, or is only ever polled, looks at its calls that are stuck this often.
const PATROL: Duration = Duration::from_millis(2);
const SWEEPS_BETWEEN_CLOCKS: u32 = 16;

impl State<'_> {
    /// Starts the calls that can start, and gives each that runs one turn. Returns whether any got further.
    pub fn sweep(&mut self, executor: &Executor, is_stalled: bool) -> Result<bool> {
        self.common.links.poll();
        let mut moved = !self.queue.unmatched.is_empty() && self.match_receives(executor, is_stalled)?;
        moved |= self.start_waiting(executor);
        let (mut index, mut has_collective_moved, mut has_any_finished) = (0, false, false);
        while let Some(Running { pipeline, place, watch, .. }) = self.queue.running.get_mut(index) {
            // It gives way to one of a higher priority, which is no fault of its peers.
            if has_collective_moved && place.is_some() {
                *watch = Watch::default();
                index += 1;
                continue;
            }
            let links = &mut self.common.links;
            let has_moved = pipeline.sweep(executor, links)?
                || (is_stalled || watch.is_stalled()) && pipeline.make_room(links);
            let is_active = links.take_activity() || has_moved;
            // Where links are shared, the bytes may have been another communicator's.
            watch.note(has_moved || is_active && !executor.member.shares(), |silent| {
                silent.is_none_or(|it| pipeline.awaits(links, it.peer, it.is_present))
            })?;
            moved |= is_active;
            has_collective_moved |= has_moved && place.is_some();
            if pipeline.is_finished() || pipeline.must_part() {
                has_any_finished = true;
                self.follow_up(executor, index);
            } else {
                index += 1;
            }
        }
        if moved && !has_any_finished {
            self.common.links.wake_peers_if_asleep();
        } else {
            self.common.links.wake_peers();
        }
        Ok(moved || has_any_finished)
    }

    fn start_waiting(&mut self, executor: &Executor) -> bool {
        let mut starts = 0;
        while starts < MOST_STARTS
            && let Some((place, waiting)) =
                self.queue.collectives.pop(self.queue.running.iter().filter_map(|it| it.place))
        {
            self.start(executor, waiting, Some(place));
            starts += 1;
        }
        let mut messages = 0;
        while messages < MOST_STARTS
            && let Some(strand) = self.queue.ready.pop()
        {
            match self.queue.messages.get_mut(&strand).and_then(|line| line.pop_front()) {
                None => _ = self.queue.messages.remove(&strand),
                Some((job, ticket)) => {
                    if self.start(executor, Waiting { work: Work::Job(job), ticket }, None) {
                        self.vacate(strand);
                    }
                    messages += 1;
                }
            }
        }
        starts + messages > 0
    }

    /// Returns whether it has finished too.
    fn start(
        &mut self,
        executor: &Executor,
        Waiting { work, ticket }: Waiting,
        place: Option<Place>,
    ) -> bool {
        let number = place.map(|it| it.number);
        let (pipeline, bundle) = match work {
            Work::Job(job) => (executor.start(self, job, Start::Queued(number)), None),
            Work::Bundle(mut bundle) => {
                let progress = self.common.spare_progress.pop().unwrap_or_default();
                let number = number.expect("a bundle is of collectives");
                (
                    Some(bundle.start(executor, number, self.plans, progress, &mut self.common.links)),
                    Some(bundle),
                )
            }
        };
        let Some(pipeline) = pipeline else {
            self.queue.tickets.finish(ticket);
            return true;
        };
        self.queue.run(Running { pipeline, bundle, ticket, place, watch: Watch::default() });
        false
    }

    /// Lets a strand's next message start.
    fn vacate(&mut self, strand: super::Strand) {
        if self.queue.messages[&strand].is_empty() {
            self.queue.messages.remove(&strand);
        } else {
            self.queue.ready.push(strand);
        }
    }

    /// Deals with the call at `index`, whose pipeline has ended. What is there afterwards is due for a turn.
    fn follow_up(&mut self, executor: &Executor, index: usize) {
        let Running { pipeline, bundle, place, .. } = &mut self.queue.running[index];
        if let Some(bundle) = bundle {
            let (first, tickets) = (pipeline.operation().terms.number, &mut self.queue.tickets);
            let finished = bundle.deliver(executor, pipeline, |ticket| tickets.finish(ticket));
            self.counters.finish(first, finished, &executor.roster);
            if bundle.continue_in_parts(executor, pipeline, &mut self.common.links) {
                return place.iter_mut().for_each(|it| it.number += finished as u64);
            }
        }
        let Running { pipeline, bundle, ticket, place, .. } = self.queue.remove(index);
        let (number, (job, progress)) = (pipeline.operation().terms.number, pipeline.into_parts());
        self.common.spare_progress.push(progress);
        if bundle.is_none() {
            if place.is_none() {
                self.vacate(strand_of(&job));
            }
            self.queue.tickets.finish(ticket);
            self.retire(executor, job, number);
        }
    }

    /// Whether it is time to [`look`](Self::look), though nobody is about to sleep.
    pub fn is_patrol_due(&mut self) -> bool {
        let queue = &mut *self.queue;
        queue.sweeps = queue.sweeps.wrapping_add(1);
        let is_due =
            queue.sweeps.is_multiple_of(SWEEPS_BETWEEN_CLOCKS) && queue.last_patrol.elapsed() >= PATROL;
        if is_due {
            queue.last_patrol = Instant::now();
        }
        is_due
    }

    /// Finds out why the calls wait. A caller that is about to sleep says how long it has `waited`.
    pub fn look(&mut self, executor: &Executor, waited: Option<Duration>) -> Findings {
        if executor.tracer.is_on() {
            self.queue.trace_look(executor, &self.common.links);
        }
        let (mut findings, queue) = (Findings::new(waited.is_some()), &mut *self.queue);
        queue.last_patrol = Instant::now();
        let is_awaited = |ticket: Ticket| queue.tickets[ticket].is_awaited;
        for Running { pipeline, ticket, watch, .. } in &mut queue.running {
            // A receive may have been started long before it is needed, unless one that is needed stands behind it.
            let job = pipeline.operation().job;
            let is_excused = job.collective == Collective::Recv
                && !is_awaited(*ticket)
                && !queue.messages[&strand_of(job)].iter().any(|&(_, later)| is_awaited(later));
            if let Some(round) = watch.round(executor, waited, is_excused, &mut findings) {
                round.examine(&mut self.common.links, pipeline);
                pipeline.starve();
            }
        }
        let needed_tags: HashSet<_> =
            queue.unmatched.iter().filter(|it| is_awaited(it.ticket)).map(|it| it.job.tag).collect();
        let mut seen_tags = HashSet::new();
        for receive in
            queue.unmatched.iter_mut().filter(|it| seen_tags.insert(it.job.tag) && it.job.root == ANY_RANK)
        {
            let is_excused = !needed_tags.contains(&receive.job.tag);
            if let Some(round) = receive.watch.round(executor, waited, is_excused, &mut findings) {
                round.examine_any(&mut self.common.links, &receive.job);
            }
        }
        findings
    }
}

//! Advancing calls until they finish, and waiting while they can't.

use super::pipeline::Pipeline;
use super::straight::Patience;
use super::watch::Watch;
use super::{Executor, Start};
use crate::job::Job;
use ccl_core::{Error, ErrorKind, Result};
use ccl_transport::{Backoff, TICK};
use std::collections::VecDeque;
use std::time::Duration;

/// How long a thread sleeps on one communicator's bell while it also waits for another communicator.
const SHARED_TICK: Duration = Duration::from_millis(1);

/// Calls on one communicator that run one after another, which bounds the slots and scratch that they take.
pub struct Strand<'a> {
    executor: &'a Executor,
    running: Option<Pipeline>,
    queued: VecDeque<Job>,
    /// Why the running call cannot finish, unless its next sweep gets further.
    verdict: Option<Error>,
    failure: Option<Error>,
}

impl<'a> Strand<'a> {
    pub fn new(executor: &'a Executor) -> Self {
        Self { executor, running: None, queued: VecDeque::new(), verdict: None, failure: None }
    }

    pub(super) fn resume(executor: &'a Executor, pipeline: Pipeline) -> Self {
        let mut strand = Self::new(executor);
        strand.running = Some(pipeline);
        strand
    }

    pub fn push(&mut self, job: Job) {
        self.queued.push_back(job);
    }

    fn is_over(&self) -> bool {
        self.running.is_none() && self.queued.is_empty()
    }

    /// Returns whether anything happened, be it progress or failure.
    fn poll(&mut self, leads: bool, is_stalled: bool) -> bool {
        let verdict = self.verdict.take();
        let outcome = match (self.sweep(leads, is_stalled), verdict) {
            (Ok(false), Some(verdict)) => Err(verdict),
            (outcome, _) => outcome,
        };
        outcome.unwrap_or_else(|error| {
            self.failure = Some(self.executor.fail(error));
            self.running = None;
            self.queued.clear();
            true
        })
    }

    fn sweep(&mut self, leads: bool, is_stalled: bool) -> Result<bool> {
        let executor = self.executor;
        let state = &mut *executor.lock()?;
        if leads {
            state.links.poll();
        }
        let Some(pipeline) = &mut self.running else {
            self.running = self.queued.pop_front().and_then(|job| executor.start(state, job, Start::Queued));
            return Ok(true);
        };
        let moved =
            pipeline.sweep(executor, &mut state.links)? || is_stalled && pipeline.make_room(&mut state.links);
        let moved = state.links.take_activity() || moved;
        if moved && !pipeline.is_finished() {
            state.links.wake_peers_if_asleep();
        } else {
            state.links.wake_peers();
        }
        if let Some((job, progress)) =
            self.running.take_if(|pipeline| pipeline.is_finished()).map(Pipeline::into_parts)
        {
            state.retire(executor, job);
            state.spare_progress.push(progress);
        }
        Ok(moved)
    }
}

impl Drop for Strand<'_> {
    /// Only a panic leaves a call running. Peers must stop reading its buffers before the caller frees them.
    fn drop(&mut self) {
        if self.running.is_some() {
            let message = format_args!("rank {} panicked during a call", self.executor.rank);
            self.executor.fail(Error::new(ErrorKind::PeerLost, message));
        }
    }
}

/// Runs all strands until each has finished or failed.
#[inline(never)]
pub fn drive(strands: &mut [Strand]) -> Result<()> {
    let crowded = strands.iter().any(|strand| strand.executor.patience == Patience::Yield);
    let (mut backoff, mut watch) = (Backoff::new(crowded), Watch::default());
    while !strands.iter().all(Strand::is_over) {
        if poll(strands, backoff.is_stalled())
            || !backoff.pause() && sleep(strands, &mut watch, backoff.waited())
        {
            (backoff, watch) = (Backoff::new(crowded), Watch::default());
        }
    }
    strands.iter_mut().find_map(|strand| strand.failure.take()).map_or(Ok(()), Err)
}

/// The strands that are not over. The first of each run on one communicator *leads*: it does what is done once for all.
#[inline]
fn unfinished<'s, 'a>(strands: &'s mut [Strand<'a>]) -> impl Iterator<Item = (&'s mut Strand<'a>, bool)> {
    let mut last = std::ptr::null();
    strands.iter_mut().filter(|strand| !strand.is_over()).map(move |strand| {
        let leads = !std::ptr::eq(std::mem::replace(&mut last, strand.executor), strand.executor);
        (strand, leads)
    })
}

fn poll(strands: &mut [Strand], is_stalled: bool) -> bool {
    unfinished(strands).fold(false, |any, (strand, leads)| strand.poll(leads, is_stalled) | any)
}

/// Looks for failures, and sleeps unless one more poll gets further. Returns whether that poll did.
#[cold]
fn sleep(strands: &mut [Strand], watch: &mut Watch, waited: Duration) -> bool {
    let mut waiting = strands.iter().filter(|strand| !strand.is_over()).map(|strand| strand.executor);
    let Some(first) = waiting.next() else { return true };
    let mut tick = if waiting.all(|other| std::ptr::eq(other, first)) { TICK } else { SHARED_TICK };
    let ticket = first.roster.doorbell().arm();
    let round = watch.next_round(waited);
    for (strand, leads) in unfinished(strands) {
        if let Some(pipeline) = &mut strand.running {
            // A peer may send its last message and leave between a poll and this look. So the look comes first.
            match round.examine(strand.executor, pipeline, leads) {
                Ok(longest_sleep) => tick = tick.min(longest_sleep),
                Err(verdict) => strand.verdict = Some(verdict),
            }
            pipeline.starve();
        }
    }
    let moved = poll(strands, true);
    if !moved {
        first.roster.doorbell().sleep(ticket, tick);
    }
    moved
}

//! Advancing queues until some of their calls have finished, and waiting while they can't.

use super::straight::Patience;
use super::worker::NAP;
use super::{Executor, Ticket};
use ccl_core::{Error, ErrorKind, Result};
use ccl_transport::{Backoff, TICK};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a thread sleeps on one communicator's bell while it also waits for one that has another.
const SHARED_TICK: Duration = Duration::from_millis(1);

/// How many sweeps a caller makes under one lock, while each gets further.
const MOST_SWEEPS: usize = 8;

/// When to stop driving, if the calls have not finished by then.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Finished,
    Waited(Duration),
    /// After a few sweeps, or none if another thread drives.
    Polled,
    /// Once another thread drives, or the worker is wanted for another communicator.
    Relieved,
}

/// The calls to wait for: on each communicator those of one ticket, or all.
pub trait Awaited<'a>: Iterator<Item = (&'a Executor, Option<Ticket>)> + Clone {}
impl<'a, I: Iterator<Item = (&'a Executor, Option<Ticket>)> + Clone> Awaited<'a> for I {}

/// What a sweep of some queues has come to.
#[derive(Default)]
struct Sweep {
    moved: bool,
    is_unfinished: bool,
    failure: Option<Error>,
}

/// Returns whether the awaited calls have finished. It gives the first error once each has finished or failed.
pub fn drive<'a>(awaited: impl Awaited<'a>, until: Until) -> Result<bool> {
    let sweep = |wants: &dyn Fn(&Executor) -> bool, is_stalled| {
        let mut sweep = Sweep::default();
        awaited.clone().for_each(|(it, ticket)| it.poll(ticket, wants(it).then_some(is_stalled), &mut sweep));
        sweep
    };
    let is_crowded = || awaited.clone().any(|(it, _)| it.patience == Patience::Yield);
    let guard = FailOnPanic(awaited.clone(), PhantomData);
    let visits = super::traced::visit(awaited.clone(), until);
    let mut last = sweep(&|it| until != Until::Relieved && it.drivers.load(Relaxed) == 0, false);
    if last.is_unfinished && until != Until::Polled {
        let _driving = Driving::begin(awaited.clone(), until);
        let deadline = if let Until::Waited(time) = until { Instant::now().checked_add(time) } else { None };
        let time_left = || deadline.map_or(TICK, |it| it.saturating_duration_since(Instant::now()));
        let is_relieved = || {
            until == Until::Relieved
                && awaited.clone().any(|(it, _)| it.drivers.load(Relaxed) > 1 || it.recalls_worker())
        };
        let crowded = is_crowded();
        let (mut backoff, mut has_slept) = (Backoff::new(crowded), false);
        loop {
            last = sweep(&|_| true, backoff.is_stalled());
            if last.is_unfinished && !last.moved && !backoff.pause() {
                // The bell also rings for blocking calls, whose peers should not pay for waking a worker each time.
                if until == Until::Relieved && has_slept {
                    std::thread::park_timeout(NAP);
                }
                last = sleep(awaited.clone(), backoff.waited(), time_left(), || sweep(&|_| true, true));
                has_slept = true;
            }
            if !last.is_unfinished || time_left().is_zero() || is_relieved() {
                break;
            }
            if last.moved {
                (backoff, has_slept) = (Backoff::new(crowded), false);
            }
        }
    }
    // A caller that polls in a loop would keep the peer that it waits for off the core for a whole time slice.
    if until == Until::Polled && last.is_unfinished && !last.moved && is_crowded() {
        std::thread::yield_now();
    }
    std::mem::forget(guard);
    visits.into_iter().for_each(|visit| visit.end(!last.is_unfinished));
    last.failure.filter(|_| !last.is_unfinished).map_or(Ok(!last.is_unfinished), Err)
}

/// Looks for failures, and sleeps for at most `longest` unless one more sweep gets further.
#[cold]
fn sleep<'a>(
    awaited: impl Awaited<'a>,
    waited: Duration,
    longest: Duration,
    sweep: impl Fn() -> Sweep,
) -> Sweep {
    let mut busy = awaited.map(|(executor, _)| executor).filter(|executor| executor.has_work());
    let Some(first) = busy.next() else { return sweep() };
    let ticket = first.roster.doorbell().arm();
    // A peer may send its last message and leave between a sweep and this look. So the look comes first.
    let tick = busy.fold(first.look(Some(waited)), |tick, other| {
        let has_same_bell = std::ptr::eq(first.roster.doorbell(), other.roster.doorbell());
        tick.min(other.look(Some(waited))).min(if has_same_bell { TICK } else { SHARED_TICK })
    });
    let last = sweep();
    if last.is_unfinished && !last.moved {
        first.roster.doorbell().sleep(ticket, tick.min(longest));
    }
    last
}

impl Executor {
    /// Gives the queue one turn, so that its first messages are on their way. Its requests will find any error.
    pub fn begin(&self) {
        self.poll(None, Some(false), &mut Sweep::default());
    }

    /// Adds how a ticket's calls stand to `sweep`, after giving the queue a turn if it is told whether it `is_stalled`.
    fn poll(&self, ticket: Option<Ticket>, is_stalled: Option<bool>, sweep: &mut Sweep) {
        if let Err(error) = self.check_process() {
            sweep.failure.get_or_insert(error);
            return;
        }
        let mut state = self.member.lock_after_others();
        let (mut outcome, mut is_patrol_due) = (self.failure(&state).map_or(Ok(false), Err), false);
        if let Some(is_stalled) = is_stalled.filter(|_| outcome.is_ok() && !state.queue.is_empty()) {
            // Taking the lock again would wait until the last piece's stores had reached its receiver.
            for turn in 0..if ticket.is_some() { MOST_SWEEPS } else { 1 } {
                outcome = state.sweep(self, is_stalled && turn == 0);
                let has_moved = matches!(outcome, Ok(true));
                outcome = outcome.map(|moved| moved || turn > 0);
                if !has_moved
                    || state.queue.tickets.is_finished(ticket)
                    || self.member.family().common.is_wanted()
                {
                    break;
                }
            }
            is_patrol_due = state.is_patrol_due();
            self.tracer.tried(matches!(outcome, Ok(true)));
        }
        ticket.into_iter().for_each(|ticket| state.queue.tickets[ticket].is_awaited = true);
        let is_finished = state.queue.tickets.is_finished(ticket);
        drop(state);
        match outcome {
            Ok(moved) => {
                (sweep.moved, sweep.is_unfinished) =
                    (sweep.moved | moved, sweep.is_unfinished | !is_finished);
                // It may have finished, or made way for, a call that another thread sleeps on.
                if moved && self.roster.doorbell().seems_armed() {
                    self.roster.doorbell().ring();
                }
                if is_patrol_due {
                    self.look(None);
                }
            }
            Err(error) => {
                let error = self.fail(error);
                sweep.failure = sweep.failure.take().or((!is_finished).then_some(error));
            }
        }
    }
}

/// Counts this thread among the drivers of each queue, and leaves what is left of them to their workers.
struct Driving<'a, A: Awaited<'a>>(A, Until, PhantomData<&'a Executor>);

impl<'a, A: Awaited<'a>> Driving<'a, A> {
    fn begin(awaited: A, until: Until) -> Self {
        awaited.clone().for_each(|(executor, _)| _ = executor.drivers.fetch_add(1, Relaxed));
        Self(awaited, until, PhantomData)
    }
}

impl<'a, A: Awaited<'a>> Drop for Driving<'a, A> {
    fn drop(&mut self) {
        for (executor, _) in self.0.clone() {
            executor.drivers.fetch_sub(1, Relaxed);
            if self.1 != Until::Relieved && executor.worker().is_employed() && executor.has_work() {
                executor.remind_worker();
            }
        }
    }
}

/// Peers must stop reading a call's buffers before a panic frees them.
struct FailOnPanic<'a, A: Awaited<'a>>(A, PhantomData<&'a Executor>);

impl<'a, A: Awaited<'a>> Drop for FailOnPanic<'a, A> {
    fn drop(&mut self) {
        for (executor, _) in self.0.clone() {
            let message = format_args!("rank {} panicked during a call", executor.rank);
            executor.fail(Error::new(ErrorKind::PeerLost, message));
        }
    }
}

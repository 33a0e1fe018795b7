//! Finding out why a call waits. None of this runs until a call is about to sleep, or has been stuck for a while.

use super::faults::{Name, Tag, calls_differ, lost};
use super::operation::Terms;
use super::pipeline::Pipeline;
use super::{Executor, blame};
use crate::job::Job;
use ccl_core::{Error, ErrorKind, MAX_RANKS, Rank, Result};
use ccl_transport::{Links, PeerState, TICK, WARN_AFTER};
use std::fmt::Display;
use std::time::{Duration, Instant};

/// A broken link is blamed only after this long, in which news of its peer's death would have come.
const FAULT_AFTER: Duration = Duration::from_millis(500);

/// How long data may trail the news that its sender has since failed.
const TRAIL: Duration = Duration::from_secs(10);

/// The bounds of a sleep, after which the rank looks for dead neighbours. It is as long as the wait so far.
const ROLL_CALLS: [Duration; 2] = [Duration::from_millis(10), TICK];

/// The bounds of a sleep that nothing will end. It is a small part of the wait so far.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

/// What is known of one call's wait since it last got further.
#[derive(Default)]
pub struct Watch(Option<Wait>);

struct Wait {
    since: Instant,
    /// The part of it in which nobody wanted the call to finish.
    excused: Duration,
    last_thorough: Duration,
    has_warned: bool,
    /// How long it had lasted when a link was first found broken.
    first_fault: Option<Duration>,
    /// Why the call cannot finish, unless its next turn gets further.
    verdict: Option<Verdict>,
    is_stalled: bool,
}

struct Verdict {
    error: Error,
    silent: Option<Silent>,
}

/// A peer that will send no more, as the links know it. A verdict that rests on that holds while it is awaited.
#[derive(Clone, Copy)]
pub struct Silent {
    pub peer: Rank,
    pub is_present: bool,
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        Self { error, silent: None }
    }
}

/// What a look at all of a queue's calls has found.
pub struct Findings {
    will_sleep: bool,
    pub longest_sleep: Duration,
    /// The same if something may come that rings no bell.
    pub nap: Duration,
    /// Of calls that have waited too long together, only one is reported.
    pub late: Option<Lateness>,
}

pub struct Lateness {
    pub is_fatal: bool,
    waited: Duration,
    awaited: Vec<Rank>,
    call: Option<u64>,
    name: String,
}

/// One look at one call.
pub struct Round<'a> {
    executor: &'a Executor,
    wait: &'a mut Wait,
    findings: &'a mut Findings,
    waited: Duration,
    is_thorough: bool,
}

impl Findings {
    pub fn new(will_sleep: bool) -> Self {
        Self { will_sleep, longest_sleep: TICK, nap: NAPS[1], late: None }
    }
}

impl Lateness {
    /// It asks the other ranks, which takes a while.
    pub fn report(self, executor: &Executor) -> String {
        let (late, accounts) = blame::lateness(&executor.roster, self.awaited, self.call);
        format!("rank {} has waited {:.1?} for {late} in {}{accounts}", executor.rank, self.waited, self.name)
    }
}

impl Watch {
    /// Notes whether the call's turn `has_moved` it. Fails if not, and the last look found that it never will, for a
    /// reason that still `holds`.
    #[inline]
    pub fn note(&mut self, has_moved: bool, holds: impl FnOnce(Option<Silent>) -> bool) -> Result<()> {
        match &mut self.0 {
            Some(_) if has_moved => self.0 = None,
            Some(wait) => {
                return wait.verdict.take().filter(|it| holds(it.silent)).map_or(Ok(()), |it| Err(it.error));
            }
            None => {}
        }
        Ok(())
    }

    /// Whether every peer has had its chance, so that something may be in the way.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.0.as_ref().is_some_and(|wait| wait.is_stalled)
    }

    /// A caller that is about to sleep has `waited` for this call too. For any other, the first look starts the clock.
    pub fn round<'a>(
        &'a mut self,
        executor: &'a Executor,
        waited: Option<Duration>,
        is_excused: bool,
        findings: &'a mut Findings,
    ) -> Option<Round<'a>> {
        let (now, is_new) = (Instant::now(), self.0.is_none());
        let wait = self.0.get_or_insert_with(|| Wait {
            since: now - waited.unwrap_or_default().min(ROLL_CALLS[0]),
            excused: Duration::ZERO,
            last_thorough: Duration::ZERO,
            has_warned: false,
            first_fault: None,
            verdict: None,
            is_stalled: false,
        });
        if is_new && waited.is_none() {
            return None;
        }
        let waited = now - wait.since;
        let is_thorough = waited >= wait.last_thorough + TICK;
        wait.last_thorough = if is_thorough { waited } else { wait.last_thorough };
        wait.excused = if is_excused { waited } else { wait.excused };
        wait.is_stalled = true;
        Some(Round { executor, wait, findings, waited, is_thorough })
    }
}

impl Round<'_> {
    /// Finds out whether the call can never get what it now waits for, or has waited too long.
    pub fn examine(mut self, links: &mut Links, pipeline: &Pipeline) {
        let (operation, Executor { roster, rank, topology, .. }) = (pipeline.operation(), self.executor);
        let mut is_awaited = [false; MAX_RANKS];
        pipeline.awaited(links, |peer| is_awaited[peer] = true);
        let awaited = operation
            .peer()
            .map_or(0..topology.size(), |peer| peer..peer + 1)
            .filter(|&peer| is_awaited[roster.link_rank(peer)]);
        let call = operation.peer().is_none().then_some(operation.terms.number);
        // Calls that overtook it may have taken its place in the roster.
        call.into_iter().for_each(|number| roster.post_call(number, operation.terms.posted));
        self.begin(links, awaited.clone());
        let check = |call| {
            roster.failure_within(call).map_or(Ok(()), Err)?;
            roster.loss_within(call).map_or(Ok(()), |how| Err(lost(how, *rank, Name(operation))))
        };
        let verdict = call
            .map_or(Ok(()), check)
            .map_err(Verdict::from)
            .and_then(|()| awaited.clone().try_for_each(|peer| self.examine_peer(links, pipeline, peer)));
        self.end(verdict, awaited, call, Name(operation));
    }

    /// The same for a receive from any rank. It fails once a rank has been lost, or all others have left.
    pub fn examine_any(mut self, links: &mut Links, job: &Job) {
        let Executor { roster, rank, topology, .. } = self.executor;
        let name = format_args!("recv(count {}, {}{}) from any rank", job.count, job.data_type, Tag(job.tag));
        let others = (0..topology.size()).filter(|peer| peer != rank);
        self.begin(links, others.clone());
        // Where links are shared, a rank on another host that has left says so only when it is asked. One that is
        // still there is enough to go on waiting for.
        let is_present = |&peer: &Rank| matches!(roster.state(peer, false), PeerState::Present(_));
        let asked = others.clone().filter(|_| self.is_thorough && roster.context() != 0).find(is_present);
        let (mut left, asks) = (0, |peer| asked == Some(peer) || self.is_thorough && roster.is_gone(peer));
        let verdict = others.clone().try_for_each(|peer| match roster.state(peer, asks(peer)) {
            PeerState::Present(_) => Ok(()),
            _ if !links.has_all_from(roster.link_rank(peer), self.waited) => Ok(()),
            PeerState::Failed(error) => Err(error),
            PeerState::Gone(how) => {
                left += 1;
                if roster.has_left(peer) && left < topology.size() - 1 {
                    Ok(())
                } else {
                    Err(lost(how, *rank, name))
                }
            }
        });
        self.end(verdict.map_err(Verdict::from), others, None, name);
    }

    fn begin(&mut self, links: &mut Links, awaited: impl Iterator<Item = Rank> + Clone) {
        let (roster, findings) = (&self.executor.roster, &mut *self.findings);
        // A death is looked for soon, since survivors can regroup only once all have noticed it.
        let roll_call = self.waited.clamp(ROLL_CALLS[0], ROLL_CALLS[1]);
        findings.nap = findings.nap.min((self.waited / 16).max(NAPS[0]));
        let will_be_woken =
            findings.will_sleep && links.prepare_sleep(awaited.clone().map(|peer| roster.link_rank(peer)));
        findings.longest_sleep =
            findings.longest_sleep.min(if will_be_woken { roll_call } else { findings.nap });
        if self.wait.excused < self.waited {
            roster.post_wait(self.waited - self.wait.excused, awaited);
        }
        roster.call_roll(roll_call / 2);
    }

    fn end(
        self,
        verdict: std::result::Result<(), Verdict>,
        awaited: impl Iterator<Item = Rank>,
        call: Option<u64>,
        name: impl Display,
    ) {
        let waited = self.waited - self.wait.excused;
        let is_fatal = self.executor.timeout().is_some_and(|timeout| waited >= timeout);
        let warns = waited >= WARN_AFTER && !std::mem::replace(&mut self.wait.has_warned, true);
        let is_worse = self.findings.late.as_ref().is_none_or(|known| is_fatal && !known.is_fatal);
        if verdict.is_ok() && (is_fatal || warns) && is_worse {
            let (awaited, name) = (awaited.collect(), name.to_string());
            self.findings.late = Some(Lateness { is_fatal, waited, awaited, call, name });
        }
        self.wait.verdict = verdict.err();
    }

    fn examine_peer(
        &mut self,
        links: &mut Links,
        pipeline: &Pipeline,
        peer: Rank,
    ) -> std::result::Result<(), Verdict> {
        let (executor, operation, rank) = (self.executor, pipeline.operation(), self.executor.rank);
        let (&Terms { number, posted: signature, .. }, collective) =
            (operation.terms, operation.job.collective);
        let lost = |how| lost(how, rank, Name(operation));
        let (state, link_rank) =
            (executor.roster.state(peer, self.is_thorough), executor.roster.link_rank(peer));
        if let PeerState::Present(activity) = &state {
            let is_due =
                |_: &String| self.waited >= *self.wait.first_fault.get_or_insert(self.waited) + FAULT_AFTER;
            links.fault(link_rank, peer).filter(is_due).map_or(Ok(()), |how| Err(lost(how)))?;
            if collective.is_point_to_point() {
                return Ok(());
            }
            if let Some(theirs) = activity.call(number).filter(|&theirs| theirs != signature) {
                return Err(calls_differ(number, (rank, signature), (peer, theirs)).into());
            }
            if activity.finished <= number {
                let loss = executor.roster.loss_before(peer, number).filter(|_| !collective.is_rooted());
                return loss.map_or(Ok(()), |how| Err(lost(how).into()));
            }
        }
        // A rank that failed after it had finished this call has sent its part, which a lossy network may be repeating.
        let is_trailing = |error: &Error| error.kind() != ErrorKind::Mismatch && operation.peer().is_none();
        if matches!(&state, PeerState::Failed(error) if is_trailing(error))
            && links.is_remote(link_rank)
            && self.waited < TRAIL
        {
            return Ok(());
        }
        // Its message for a call that overtakes may be in a bundle, which only the oldest call takes apart.
        if operation.peer().is_none() && number > executor.roster.finished() {
            return Ok(());
        }
        // It will send no more. But its last message may be on its way, or here for a fold that awaits another.
        let is_present = matches!(state, PeerState::Present(_));
        if !(links.has_all_from(link_rank, self.waited) && pipeline.awaits(links, link_rank, is_present)) {
            return Ok(());
        }
        let error = match state {
            // Its error names the rank at fault, which the peer itself may not be.
            PeerState::Failed(error) => error,
            PeerState::Gone(how) => lost(how),
            PeerState::Present(_) => {
                let message = format_args!(
                    "rank {peer} made another call than rank {rank}'s {}, and has gone on",
                    Name(operation)
                );
                Error::new(ErrorKind::Mismatch, message)
            }
        };
        Err(Verdict { error, silent: Some(Silent { peer: link_rank, is_present }) })
    }
}

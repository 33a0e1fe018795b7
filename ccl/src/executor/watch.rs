//! Finding out why a call waits. None of this runs until a call is about to sleep.

use super::operation::{Operation, Terms};
use super::pipeline::Pipeline;
use super::{Executor, blame};
use ccl_core::{Collective, Error, ErrorKind, LogLevel, MAX_RANKS, Rank, Result, Signature};
use ccl_transport::fabric::mpi;
use ccl_transport::{Links, PeerState, TICK, WARN_AFTER};
use std::cell::OnceCell;
use std::time::Duration;

/// A broken link is blamed only after this long, in which news of its peer's death would have come.
const FAULT_AFTER: Duration = Duration::from_millis(500);

/// How long data may trail the news that its sender has since failed.
const TRAIL: Duration = Duration::from_secs(10);

/// The bounds of a sleep, after which the rank looks for dead neighbours. It is as long as the wait so far.
const ROLL_CALLS: [Duration; 2] = [Duration::from_millis(10), TICK];

/// The bounds of a sleep that nothing will end. It is a small part of the wait so far.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

/// What has been done so far about one wait.
#[derive(Default)]
pub struct Watch {
    last_thorough: Duration,
    has_warned: bool,
    first_fault: OnceCell<Duration>,
}

/// What to do about a wait now.
pub struct Round<'a> {
    /// How long the wait had lasted when a link was first found broken.
    first_fault: &'a OnceCell<Duration>,
    waited: Duration,
    is_thorough: bool,
    warns: bool,
}

impl Watch {
    pub fn next_round(&mut self, waited: Duration) -> Round<'_> {
        let is_thorough = waited >= self.last_thorough + TICK;
        if is_thorough {
            self.last_thorough = waited;
        }
        let warns = waited >= WARN_AFTER && !std::mem::replace(&mut self.has_warned, true);
        Round { first_fault: &self.first_fault, waited, is_thorough, warns }
    }
}

impl Round<'_> {
    /// Fails if the call can never get what it now waits for, or has waited too long. Otherwise it returns how
    /// long the rank may sleep. Of a communicator's calls that wait together, only the one that `leads` reports that.
    pub fn examine(&self, executor: &Executor, pipeline: &Pipeline, leads: bool) -> Result<Duration> {
        let (operation, roster) = (pipeline.operation(), &executor.roster);
        let mut is_awaited = [false; MAX_RANKS];
        let mut state = executor.lock()?;
        pipeline.awaited(&state.links, |peer| is_awaited[peer] = true);
        let awaited = operation
            .peer()
            .map_or(0..executor.topology.size(), |peer| peer..peer + 1)
            .filter(|&peer| is_awaited[peer]);
        let will_be_woken = state.links.prepare_sleep(awaited.clone());
        roster.post_wait(self.waited, awaited.clone());
        drop(state);
        // MPI's own collectives may have left work, and there is no telling.
        let is_mpi_busy = mpi::nudge(executor.direct.is_some()) || executor.direct.is_some();

        // A death is looked for soon, since survivors can regroup only once all have noticed it.
        let roll_call = self.waited.clamp(ROLL_CALLS[0], ROLL_CALLS[1]);
        roster.call_roll(roll_call / 2);
        let call = (!operation.job.collective.is_point_to_point()).then_some(operation.terms.number);
        if let Some(call) = call {
            roster.failure_within(call).map_or(Ok(()), Err)?;
            roster.loss_within(call).map_or(Ok(()), |how| Err(lost(how, executor.rank, Name(operation))))?;
        }
        awaited.clone().try_for_each(|peer| self.examine_peer(executor, pipeline, peer))?;

        let report = || {
            let (late, accounts) = blame::lateness(roster, awaited.clone().collect(), call);
            format!(
                "rank {} has waited {:.1?} for {late} in {}{accounts}",
                executor.rank,
                self.waited,
                Name(operation)
            )
        };
        if leads && executor.timeout().is_some_and(|timeout| self.waited >= timeout) {
            return Err(Error::new(ErrorKind::Timeout, report()));
        }
        if leads && self.warns {
            executor.log.write(LogLevel::Warn, report());
        }
        Ok(if will_be_woken && !is_mpi_busy { roll_call } else { (self.waited / 16).clamp(NAPS[0], NAPS[1]) })
    }

    fn examine_peer(&self, executor: &Executor, pipeline: &Pipeline, peer: Rank) -> Result<()> {
        let (operation, rank) = (pipeline.operation(), executor.rank);
        let (&Terms { number, signature, .. }, collective) = (operation.terms, operation.job.collective);
        let lost = |how| Err(lost(how, rank, Name(operation)));
        let state = executor.roster.state(peer, self.is_thorough);
        let links = &mut executor.lock()?.links;
        if let PeerState::Present(activity) = &state {
            let is_due =
                |_: &String| self.waited >= *self.first_fault.get_or_init(|| self.waited) + FAULT_AFTER;
            links.fault(peer).filter(is_due).map_or(Ok(()), lost)?;
            if collective.is_point_to_point() {
                return Ok(());
            }
            if let Some(theirs) = activity.call(number).filter(|&theirs| theirs != signature) {
                return Err(calls_differ(number, (rank, signature), (peer, theirs)));
            }
            if activity.finished <= number {
                let loss = executor.roster.loss_before(peer, number).filter(|_| !collective.is_rooted());
                return loss.map_or(Ok(()), lost);
            }
        }
        // A rank that failed after it had finished this call has sent its part, which a lossy network may be repeating.
        let is_trailing = |error: &Error| error.kind() != ErrorKind::Mismatch && operation.peer().is_none();
        if matches!(&state, PeerState::Failed(error) if is_trailing(error))
            && links.is_remote(peer)
            && self.waited < TRAIL
        {
            return Ok(());
        }
        // It will send no more. But its last message may be on its way, or here for a fold that awaits another.
        if !(links.has_all_from(peer, self.waited)
            && pipeline.awaits(links, peer, matches!(state, PeerState::Present(_))))
        {
            return Ok(());
        }
        match state {
            // Its error names the rank at fault, which the peer itself may not be.
            PeerState::Failed(error) => Err(error),
            PeerState::Gone(how) => lost(how),
            PeerState::Present(_) => {
                let message = format_args!(
                    "rank {peer} made another call than rank {rank}'s {}, and has gone on",
                    Name(operation)
                );
                Err(Error::new(ErrorKind::Mismatch, message))
            }
        }
    }
}

/// The error for a call that needs what has gone, given `how` that went.
pub fn lost(how: String, rank: Rank, call: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PeerLost, format_args!("{how} while rank {rank} needed it in {call}"))
}

/// Fails if `peer` sent data for a call that this rank finished without wanting any.
pub fn check_strays(executor: &Executor, links: &Links, peer: Rank) -> Result<()> {
    let Some((number, theirs)) = links.stray(peer, executor.roster.finished()) else { return Ok(()) };
    let (number, rank) = (number + 1, executor.rank);
    let message =
        format_args!("call {number} differs: rank {peer} called {theirs}, but rank {rank} made another call");
    Err(Error::new(ErrorKind::Mismatch, message))
}

/// The error for a message that is not the one expected.
#[cold]
pub fn mismatch(operation: Operation, own: (Rank, Signature), other: (Rank, Signature)) -> Error {
    if operation.job.collective != Collective::Recv {
        return calls_differ(operation.terms.number, own, other);
    }
    let (number, (rank, expected), (peer, sent)) = (operation.terms.number + 1, own, other);
    let message = format_args!(
        "message {number} differs: rank {peer} called {sent}, but rank {rank} expected {expected}"
    );
    Error::new(ErrorKind::Mismatch, message)
}

/// The error for two ranks that made different collective calls. It reads the same on both.
pub fn calls_differ(number: u64, own: (Rank, Signature), other: (Rank, Signature)) -> Error {
    let [(a, a_called), (b, b_called)] = if own.0 < other.0 { [own, other] } else { [other, own] };
    let message = format_args!(
        "call {} differs: rank {a} called {a_called}, but rank {b} called {b_called}",
        number + 1
    );
    Error::new(ErrorKind::Mismatch, message)
}

/// A call as the user would count and describe it.
struct Name<'a>(Operation<'a>);

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Operation { job, terms: Terms { number, signature, .. } } = self.0;
        match job.collective {
            Collective::Send | Collective::Recv => {
                write!(
                    f,
                    "message {}, {}(count {}, {})",
                    number + 1,
                    job.collective,
                    job.count,
                    job.data_type
                )
            }
            uneven if uneven.is_uneven() => write!(f, "call {}, {uneven}({})", number + 1, job.data_type),
            _ => write!(f, "call {}, {signature}", number + 1),
        }
    }
}

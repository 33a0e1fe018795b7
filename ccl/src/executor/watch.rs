//! Finding out why a call waits. None of this runs until a call is about to sleep.

use super::Executor;
use super::operation::{Operation, Terms};
use super::pipeline::Pipeline;
use ccl_core::{Collective, Error, ErrorKind, LogLevel, MAX_RANKS, Rank, RankList, Result, Signature};
use ccl_transport::fabric::mpi;
use ccl_transport::{Links, PeerState, TICK, WARN_AFTER};
use std::time::Duration;

/// How long the true cause has to become known before a broken link is blamed, or a peer that is itself waiting.
const NEWS_TIME: Duration = Duration::from_millis(500);

/// The bounds of a sleep that nothing will end. It is a small part of the wait so far.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

/// What has been done so far about one wait.
#[derive(Default)]
pub struct Watch {
    last_thorough: Duration,
    has_warned: bool,
}

/// What to do about a wait now.
pub struct Round {
    waited: Duration,
    is_thorough: bool,
    warns: bool,
}

impl Watch {
    pub fn next_round(&mut self, waited: Duration) -> Round {
        let is_thorough = waited >= self.last_thorough + TICK;
        if is_thorough {
            self.last_thorough = waited;
        }
        let warns = waited >= WARN_AFTER && !std::mem::replace(&mut self.has_warned, true);
        Round { waited, is_thorough, warns }
    }
}

impl Round {
    /// Fails if the call can never get what it now waits for, or has waited too long. Otherwise it returns how
    /// long the rank may sleep.
    pub fn examine(&self, executor: &Executor, pipeline: &Pipeline) -> Result<Duration> {
        let (operation, rank) = (pipeline.operation(), executor.rank);
        let is_collective = !operation.job.collective.is_point_to_point();
        let (mut is_awaited, mut is_in_call) = ([false; MAX_RANKS], [false; MAX_RANKS]);
        let mut state = executor.lock()?;
        if is_collective {
            executor.roster.failure_within(operation.terms.number).map_or(Ok(()), Err)?;
            executor.roster.post_waiting(operation.terms.number, operation.terms.signature);
        }
        pipeline.awaited(&state.links, |peer| is_awaited[peer] = true);
        let awaited = (0..executor.topology.size()).filter(|&peer| is_awaited[peer]);
        let will_be_woken = state.links.prepare_sleep(awaited.clone());
        drop(state);
        // MPI's own collectives may have left work, and there is no telling.
        let is_mpi_busy = mpi::nudge(executor.direct.is_some()) || executor.direct.is_some();

        let call = Name(operation);
        let lost = |message: String| Err(Error::new(ErrorKind::PeerLost, message));
        for peer in awaited.clone() {
            let state = executor.roster.state(peer, self.is_thorough);
            let is_done = match state {
                PeerState::Present { finished, .. } => is_collective && finished > operation.terms.number,
                _ => true,
            };
            let links = &mut executor.lock()?.links;
            if let Some(fault) = links.fault(peer).filter(|_| self.waited >= NEWS_TIME)
                && matches!(state, PeerState::Present { .. })
            {
                return lost(format!("{fault} while rank {rank} needed it in {call}"));
            }
            // It may have sent its last message since the look above, to a fold that still waits for another.
            if is_done && !(links.has_all_from(peer, self.waited) && pipeline.awaits(links, peer)) {
                continue;
            }
            match state {
                // Its error names the rank at fault, which the peer itself may not be.
                PeerState::Failed(error) => return Err(error),
                PeerState::Gone(how) => return lost(format!("{how} while rank {rank} needed it in {call}")),
                PeerState::Present { .. } if !is_collective => {}
                PeerState::Present { finished, slept_in } => {
                    let theirs = slept_in
                        .filter(|&(number, _)| number == operation.terms.number)
                        .map(|(_, theirs)| theirs);
                    if let Some(theirs) = theirs.filter(|&theirs| theirs != operation.terms.signature) {
                        return Err(mismatch(operation, (rank, operation.terms.signature), (peer, theirs)));
                    }
                    if finished > operation.terms.number {
                        let message = format_args!(
                            "rank {peer} made another call than rank {rank}'s {call}, and has gone on"
                        );
                        return Err(Error::new(ErrorKind::Mismatch, message));
                    }
                    is_in_call[peer] = theirs.is_some();
                }
            }
        }
        let report = || {
            // A peer that sleeps in this call is itself kept waiting, so it is blamed only for want of another.
            let late: Vec<_> = awaited.clone().filter(|&peer| !is_in_call[peer]).collect();
            let late = RankList(if late.is_empty() { awaited.clone().collect() } else { late });
            format!("rank {rank} has waited {:.1?} for {late} in {call}", self.waited)
        };
        let grace = if awaited.clone().all(|peer| is_in_call[peer]) { NEWS_TIME } else { Duration::ZERO };
        if executor.settings.timeout.is_some_and(|timeout| self.waited.saturating_sub(grace) >= timeout) {
            return Err(Error::new(ErrorKind::Timeout, report()));
        }
        if self.warns {
            executor.log.write(LogLevel::Warn, report());
        }
        Ok(if will_be_woken && !is_mpi_busy { TICK } else { (self.waited / 16).clamp(NAPS[0], NAPS[1]) })
    }
}

/// Fails if `peer` sent data for a call that this rank finished without wanting any.
pub fn check_strays(executor: &Executor, links: &Links, peer: Rank) -> Result<()> {
    let Some((number, theirs)) = links.stray(peer, executor.roster.finished()) else { return Ok(()) };
    let (number, rank) = (number + 1, executor.rank);
    let message =
        format_args!("call {number} differs: rank {peer} called {theirs}, but rank {rank} made another call");
    Err(Error::new(ErrorKind::Mismatch, message))
}

/// The error for two ranks that made different calls. It reads the same on both.
#[cold]
pub fn mismatch(operation: Operation, own: (Rank, Signature), other: (Rank, Signature)) -> Error {
    let [(a, a_called), (b, b_called)] = if own.0 < other.0 { [own, other] } else { [other, own] };
    let number = operation.terms.number + 1;
    let message = match operation.job.collective {
        Collective::Recv => {
            format!(
                "message {number} differs: rank {} called {}, but rank {} expected {}",
                other.0, other.1, own.0, own.1
            )
        }
        _ => format!("call {number} differs: rank {a} called {a_called}, but rank {b} called {b_called}"),
    };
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

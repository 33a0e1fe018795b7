//! Finding out why a call waits. None of this runs until a call is about to sleep.

use super::Executor;
use super::operation::Operation;
use super::pipeline::Pipeline;
use ccl_core::{Collective, Error, ErrorKind, LogLevel, Rank, RankList, Result, Signature};
use ccl_transport::{PeerState, TICK};
use std::time::Duration;

/// A live rank may be saving a checkpoint, so a wait this long is worth a warning and no more.
const WARN_AFTER: Duration = Duration::from_secs(60);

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
    /// Fails if the call can never get what it now waits for, or has waited too long.
    pub fn examine(&self, executor: &Executor, pipeline: &Pipeline) -> Result<()> {
        let (operation, rank) = (&pipeline.operation, executor.rank);
        let is_collective = !operation.job.collective.is_point_to_point();
        let mut awaited: Vec<Rank> = {
            let state = executor.lock()?;
            if is_collective {
                executor.roster.post_waiting(operation.number, operation.signature);
            }
            pipeline.awaited(&state.links).collect()
        };
        awaited.sort_unstable();
        awaited.dedup();

        let call = Name(operation);
        let lost = |message: String| Err(Error::new(ErrorKind::PeerLost, message));
        let mut late = Vec::new();
        for &peer in &awaited {
            match executor.roster.state(peer, self.is_thorough) {
                // Its error names the rank at fault, which the peer itself may not be.
                PeerState::Failed(error) => return Err(error),
                PeerState::Left => {
                    return lost(format!("rank {peer} left while rank {rank} needed it in {call}"));
                }
                PeerState::Ended(pid) => {
                    return lost(format!(
                        "rank {peer} (pid {pid}) died while rank {rank} needed it in {call}"
                    ));
                }
                PeerState::Present { slept_in: Some((number, theirs)), .. }
                    if is_collective && number == operation.number && theirs != operation.signature =>
                {
                    return Err(mismatch(operation, (rank, operation.signature), (peer, theirs)));
                }
                PeerState::Present { finished, .. } if is_collective && finished > operation.number => {
                    let message = format_args!(
                        "rank {peer} made another call than rank {rank}'s {call}, and has gone on"
                    );
                    return Err(Error::new(ErrorKind::Mismatch, message));
                }
                PeerState::Present { slept_in: Some((number, _)), .. }
                    if is_collective && number == operation.number => {}
                PeerState::Present { .. } => late.push(peer),
            }
        }
        let late = RankList(if late.is_empty() { awaited } else { late });
        let report = format_args!("rank {rank} has waited {:.1?} for {late} in {call}", self.waited);
        if executor.timeout.is_some_and(|timeout| self.waited >= timeout) {
            return Err(Error::new(ErrorKind::Timeout, report));
        }
        if self.warns {
            executor.log.write(LogLevel::Warn, report);
        }
        Ok(())
    }
}

/// The error for two ranks that made different calls. It reads the same on both.
#[cold]
pub fn mismatch(operation: &Operation, own: (Rank, Signature), other: (Rank, Signature)) -> Error {
    let [(a, a_called), (b, b_called)] = if own.0 < other.0 { [own, other] } else { [other, own] };
    let number = operation.number + 1;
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
struct Name<'a>(&'a Operation);

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Operation { job, number, signature, .. } = self.0;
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

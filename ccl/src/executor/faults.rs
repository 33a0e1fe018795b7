//! The errors for what a peer has done or left undone, in the user's words.

use super::Executor;
use super::operation::{Operation, Terms};
use crate::job::Job;
use ccl_core::{Collective, Error, ErrorKind, Rank, Result, Signature};
use ccl_transport::Links;
use std::fmt::{self, Display};

/// The error for a call that needs what has gone, given `how` that went.
pub fn lost(how: String, rank: Rank, call: impl Display) -> Error {
    Error::new(ErrorKind::PeerLost, format_args!("{how} while rank {rank} needed it in {call}"))
}

/// The error for a call that was reading the buffer of `peer` when that gave up.
#[cold]
pub fn given_up(executor: &Executor, operation: Operation, peer: Rank) -> Error {
    let lost = || lost(format!("rank {peer} gave up"), executor.rank, Name(operation));
    executor.roster.failure_of(peer).unwrap_or_else(lost)
}

/// Fails if `peer` sent data for a call that this rank finished without wanting any.
pub fn check_strays(executor: &Executor, links: &Links, peer: Rank) -> Result<()> {
    let roster = &executor.roster;
    let Some((number, theirs)) = links.stray(roster.link_rank(peer), roster.context(), roster.finished())
    else {
        return Ok(());
    };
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
pub struct Name<'a>(pub Operation<'a>);

/// Names a tag other than 0 among a call's arguments.
pub struct Tag(pub u32);

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { Ok(()) } else { write!(f, ", tag {}", self.0) }
    }
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operation { job, terms: Terms { number, posted: signature, .. } } = self.0;
        match job.collective {
            Collective::Send | Collective::Recv => {
                let Job { collective, count, data_type, tag, .. } = job;
                write!(f, "message {}, {collective}(count {count}, {data_type}{})", number + 1, Tag(*tag))
            }
            uneven if uneven.is_uneven() => write!(f, "call {}, {uneven}({})", number + 1, job.data_type),
            _ => write!(f, "call {}, {signature}", number + 1),
        }
    }
}

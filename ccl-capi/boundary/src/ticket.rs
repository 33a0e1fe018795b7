//! Calls that have been started, as C holds them.

use crate::{Failure, Result, Shelf};
use ccl::guest::PerProcess;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The source of a call that has none.
pub const NO_RANK: c_int = -1;

/// The low bit of `pending`, for a call that ends with its group. The rest is the call's or the group's number.
pub const GROUPED: u64 = 1;

/// Calls and groups that are under way, and as `None` groups that have not been started.
static PENDING: Shelf<Option<Arc<ccl::Request>>> = Shelf::of_kind(0);

/// The tickets of a group's calls may be forgotten, so only this many failures are kept for them.
const MOST_FAILURES: usize = 1024;

/// The latest failures of what was pending, by number.
#[derive(Default)]
struct Failures(BTreeMap<u64, Failure>);

impl Failures {
    fn lock() -> MutexGuard<'static, Self> {
        static FAILURES: PerProcess<Mutex<Failures>> = PerProcess::new();
        FAILURES.get().lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&mut self, number: u64, failure: Failure) {
        self.0.insert(number, failure);
        if self.0.len() > MOST_FAILURES {
            self.0.pop_first();
        }
    }

    /// Of a group that has ended.
    fn outcome(&self, number: u64) -> Result {
        if self.0.len() == MOST_FAILURES && self.0.range(..=number).next().is_none() {
            return Err(Failure::usage("the request's group ended too long ago for its outcome to be known"));
        }
        self.0.get(&number).cloned().map_or(Ok(()), Err)
    }
}

/// Ends what is pending. Its failure is noted first, so that no ticket takes its absence for success.
fn retire(number: u64, outcome: Result) -> Result {
    let outcome = outcome.inspect_err(|failure| Failures::lock().add(number, failure.clone()));
    PENDING.take(number);
    outcome
}

/// `onecclRequest_t`.
#[repr(C)]
pub struct Ticket {
    /// 0 once it has ended.
    pub pending: u64,
    /// The sender of a receive from any rank.
    pub source: c_int,
}

impl Ticket {
    /// Of a call that has ended, or was never started.
    pub const ENDED: Self = Self { pending: 0, source: NO_RANK };

    /// Follows a call that has just been started.
    #[inline]
    pub(crate) fn follow(&mut self, request: ccl::Request) -> Result {
        if request.is_pending() {
            self.pending = PENDING.put(Some(Arc::new(request))) << 1;
            return Ok(());
        }
        self.source = source_of(&request);
        Ok(request.wait()?)
    }

    /// Gives the call's outcome and ends the ticket, or is in progress.
    pub fn settle(&mut self, must_wait: bool) -> Result {
        let (number, is_grouped) = (self.pending >> 1, self.pending & GROUPED != 0);
        let outcome = match (self.pending != 0).then(|| PENDING.get(number)) {
            None => Ok(()),
            Some(Some(Some(request))) => {
                let outcome = advance(&request, must_wait).transpose().ok_or_else(Failure::in_progress)?;
                let outcome = outcome.map_err(Failure::from);
                if is_grouped {
                    outcome
                } else {
                    self.source = source_of(&request);
                    retire(number, outcome)
                }
            }
            Some(Some(None)) => return Err(Failure::in_progress()),
            Some(None) if is_grouped && PENDING.has_given(number) => Failures::lock().outcome(number),
            Some(None) => {
                return Err(Failure::argument(format_args!(
                    "request ({:#x}) has ended already, or is not one of this process",
                    self.pending
                )));
            }
        };
        self.pending = 0;
        outcome
    }
}

/// Gives `None` if the call goes on.
fn advance(request: &ccl::Request, must_wait: bool) -> ccl::Result<Option<()>> {
    if !must_wait {
        return Ok(request.test()?.then_some(()));
    }
    while !request.wait_timeout(Duration::from_secs(3600))? {}
    Ok(Some(()))
}

fn source_of(request: &ccl::Request) -> c_int {
    request.source().map_or(NO_RANK, |rank| rank as c_int)
}

/// What the tickets of a group's calls name. Dropping it fails them.
pub(crate) struct Stub(u64);

impl Stub {
    pub fn new() -> Self {
        Self(PENDING.put(None))
    }

    /// Makes `ticket` one of the group's calls.
    #[inline]
    pub fn issue(&self, ticket: &mut Ticket) {
        ticket.pending = self.0 << 1 | GROUPED;
    }

    /// Ends the tickets with the group's outcome, and gives it back.
    pub fn end(self, outcome: Result) -> Result {
        retire(ManuallyDrop::new(self).0, outcome)
    }

    /// Makes `ticket` the group's own, now that it has been started.
    pub fn hand_over(self, started: ccl::Result<ccl::Request>, ticket: &mut Ticket) -> Result {
        match started {
            Ok(request) if request.is_pending() => {
                let number = ManuallyDrop::new(self).0;
                PENDING.replace(number, Some(Arc::new(request)));
                ticket.pending = number << 1;
                Ok(())
            }
            ended => self.end(ended.and_then(ccl::Request::wait).map_err(Failure::from)),
        }
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        _ = retire(self.0, Err(Failure::usage("the request's group was never ended")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_that_has_given_way_is_not_a_success() {
        let mut failures = Failures::default();
        let last = 2 * MOST_FAILURES as u64;
        (0..=last).step_by(2).for_each(|number| failures.add(number, Failure::usage("failed")));
        assert_eq!(failures.0.len(), MOST_FAILURES);
        let has_failed = [0, 2, 3, last, last + 1].map(|number| failures.outcome(number).is_err());
        assert_eq!(has_failed, [true, true, false, true, false]);
    }
}

//! Calls that have been started, as C holds them.

use crate::{Failure, Result, Shelf};
use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

/// The source of a call that has none.
pub const NO_RANK: c_int = -1;

/// The low bit of `pending`, for a call that ends with its group. The rest is the call's or the group's number.
pub const GROUPED: u64 = 1;

/// Calls and groups that are under way, and as `None` groups that have not been started.
static PENDING: Shelf<Option<Arc<ccl::Request>>> = Shelf::of_kind(0);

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
                if !is_grouped {
                    self.source = source_of(&request);
                    PENDING.take(number);
                }
                outcome.map_err(Failure::from)
            }
            Some(Some(None)) => return Err(Failure::in_progress()),
            Some(None) if is_grouped && PENDING.has_given(number) => Ok(()),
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

/// What the tickets of a group's calls name. Dropping it ends them.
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

    /// Makes `ticket` the group's own, now that it has been started.
    pub fn hand_over(self, request: ccl::Request, ticket: &mut Ticket) -> Result {
        if !request.is_pending() {
            return Ok(request.wait()?);
        }
        PENDING.replace(self.0, Some(Arc::new(request)));
        ticket.pending = self.0 << 1;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        PENDING.take(self.0);
    }
}

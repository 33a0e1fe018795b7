//! Calls that go on while their caller does something else.

use crate::executor::{self, Executor, Lease, Mode, Ticket, Until};
use crate::{Call, Communicator};
use ccl_core::{Rank, Result};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A call, or a [group](crate::Group::start) of calls, that has started. It owns their buffers, `B`.
///
/// Whoever waits for a request moves the data. While nobody does, a worker thread carries on. Dropping a request
/// waits for it, and leaking one leaks its buffers.
#[must_use = "dropping a request waits for it, and loses its error"]
pub struct Request<B = ()> {
    /// Declared first, so that it waits before the buffers are dropped.
    calls: Calls,
    buffers: Pinned<B>,
}

/// What had not finished when it was started: a ticket on each communicator.
#[derive(Default)]
pub(crate) struct Calls {
    tickets: Vec<(Arc<Lease>, Ticket)>,
    started: Option<Instant>,
}

/// A box that may be moved while pointers lead into it.
struct Pinned<B>(NonNull<B>);

// SAFETY: it owns a `B`.
unsafe impl<B: Send> Send for Pinned<B> {}
// SAFETY: a shared reference gives no access to the `B`.
unsafe impl<B> Sync for Pinned<B> {}

impl<B> Pinned<B> {
    #[inline]
    fn new(value: B) -> Self {
        Self(NonNull::from(Box::leak(Box::new(value))))
    }

    #[inline]
    fn into_inner(self) -> B {
        // SAFETY: it came from a box, which `drop` now never frees.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<B> Drop for Pinned<B> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Communicator {
    /// Starts the call that `call` makes on `buffers`, which [`Request::wait`] gives back.
    ///
    /// Calls run in the order that they were made, blocking ones too, unless one has a
    /// [priority](Call::with_priority). Other ranks may make the same call in either way.
    ///
    /// ```
    /// use ccl::{Call, Op};
    ///
    /// # ccl::Communicator::run_threads(2, |world| {
    /// let request = world.start(vec![1.0f32; 1 << 20], |gradients| Call::allreduce(gradients, Op::Sum))?;
    /// // Compute something else here.
    /// assert_eq!(request.wait()?[0], 2.0);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn start<B: Send + 'static>(
        &self,
        buffers: B,
        call: impl for<'a> FnOnce(&'a mut B) -> Call<'a>,
    ) -> Result<Request<B>> {
        let mut buffers = Pinned::new(buffers);
        // SAFETY: the call borrows only from the box, or for ever. The box is left alone until the call has ended,
        // and is leaked if the request is.
        let calls = unsafe { self.start_calls(&call(buffers.0.as_mut())) }?;
        Ok(Request { calls, buffers })
    }

    /// [`start`](Self::start) for buffers that stay the caller's.
    ///
    /// # Safety
    /// The call's buffers must stay borrowed until the request has finished or failed, or has been dropped.
    #[inline]
    pub unsafe fn start_borrowed(&self, call: Call) -> Result<Request> {
        // SAFETY: this function has the same terms.
        unsafe { self.start_calls(&call) }.map(Request::from)
    }

    /// # Safety
    /// As for [`start_borrowed`](Self::start_borrowed).
    #[inline]
    unsafe fn start_calls(&self, call: &Call) -> Result<Calls> {
        match self.executor.submit(call, Mode::Asynchronous)? {
            None => Ok(Calls::default()),
            Some(ticket) => Calls::new(vec![(self.lease.clone(), ticket)]),
        }
    }
}

impl Calls {
    /// Leaves the calls to the workers.
    #[inline(never)]
    pub fn new(tickets: Vec<(Arc<Lease>, Ticket)>) -> Result<Self> {
        let mut calls = Self { tickets, started: None };
        calls.tickets.iter().try_for_each(|(lease, ticket)| lease.employ(*ticket))?;
        calls.started = Some(Instant::now());
        Ok(calls)
    }

    fn tickets(&self) -> impl Iterator<Item = (&Executor, Option<Ticket>)> + Clone {
        self.tickets.iter().map(|(lease, ticket)| (lease.executor(), Some(*ticket)))
    }

    #[inline]
    fn drive(&self, until: Until) -> Result<bool> {
        let Some(started) = self.started else { return Ok(true) };
        self.drive_from(started, until)
    }

    #[inline(never)]
    fn drive_from(&self, started: Instant, until: Until) -> Result<bool> {
        if until != Until::Polled {
            self.tickets.iter().for_each(|(lease, ticket)| lease.note_return(*ticket, started.elapsed()));
        }
        executor::drive(self.tickets(), until)
    }

    #[inline(never)]
    fn close(&mut self) {
        _ = self.drive_from(self.started.unwrap_or_else(Instant::now), Until::Finished);
        self.tickets.iter().for_each(|(lease, ticket)| lease.executor().release(*ticket));
    }
}

impl Drop for Calls {
    #[inline]
    fn drop(&mut self) {
        if !self.tickets.is_empty() {
            self.close();
        }
    }
}

impl From<Calls> for Request {
    #[inline]
    fn from(calls: Calls) -> Self {
        Self { calls, buffers: Pinned::new(()) }
    }
}

impl<B> Request<B> {
    /// Waits for it to finish, and gives the buffers back.
    #[inline]
    pub fn wait(self) -> Result<B> {
        let Self { calls, buffers } = self;
        calls.drive(Until::Finished)?;
        Ok(buffers.into_inner())
    }

    /// Waits for at most about `timeout`, and returns whether it has finished. After a failure it gives the error,
    /// each time.
    #[inline]
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        self.calls.drive(Until::Waited(timeout))
    }

    /// The same without waiting. It moves some data if no other thread is doing so.
    #[inline]
    pub fn test(&self) -> Result<bool> {
        self.calls.drive(Until::Polled)
    }

    /// False if it finished within the call that started it, as a short one usually does. It then holds nothing, and
    /// [`wait`](Self::wait) succeeds at once.
    #[inline]
    pub fn is_pending(&self) -> bool {
        !self.calls.tickets.is_empty()
    }

    /// Whose message a receive from [`ANY_RANK`](crate::ANY_RANK) took, once it has finished. For a group with
    /// several such receives, it is that of the last to be matched.
    pub fn source(&self) -> Option<Rank> {
        self.calls.tickets.iter().find_map(|(lease, ticket)| lease.executor().source(*ticket))
    }
}

impl<B> std::fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

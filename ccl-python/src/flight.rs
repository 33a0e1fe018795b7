//! Calls that are under way, and the memory that must outlive them.

use crate::call::Prepared;
use crate::error::Result;
use crate::interrupt::SLICE;
use ccl::{Collective, Rank, Request};
use pyo3::prelude::*;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

pub type Calls = SmallVec<Prepared, 1>;

/// Gives the caller its results.
///
/// # Safety
/// The calls must have succeeded.
pub unsafe fn deliver(calls: &mut Calls) {
    // SAFETY: this function has the same terms.
    calls.iter_mut().for_each(|call| unsafe { call.deliver() });
}

/// Any number of threads may wait for it. The first to see it end delivers it, and lets go of all that it held.
pub struct Flight {
    /// The request comes first, since dropping it is what waits for the library to be done with the memory.
    under_way: Mutex<Option<(Arc<Request>, Calls)>>,
    /// With the sender of a receive from any rank.
    outcome: OnceLock<ccl::Result<Option<Rank>>>,
    pub is_receive: bool,
    /// Whether a result is in a copy until it lands.
    is_staged: bool,
}

impl Flight {
    /// # Safety
    /// The request must be that of these calls.
    pub unsafe fn new(request: Request, calls: Calls) -> Self {
        let is_receive = calls.iter().any(|call| call.collective == Collective::Recv);
        let is_staged = calls.iter().any(|call| call.staged_output().is_some());
        let under_way = Mutex::new(Some((Arc::new(request), calls)));
        Self { under_way, outcome: OnceLock::new(), is_receive, is_staged }
    }

    pub fn source(&self) -> Option<Rank> {
        *self.outcome.get()?.as_ref().ok()?
    }

    /// Drives the calls until they end or the time is up, and says whether they have ended.
    pub fn wait(&self, py: Python, timeout: Option<Duration>) -> Result<bool> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let left = deadline.map_or(SLICE, |deadline| deadline.saturating_duration_since(Instant::now()));
            match self.advance(py, left.min(SLICE)) {
                Some(outcome) => return Ok(outcome.clone().map(|_| true)?),
                None if left < SLICE => return Ok(false),
                None => py.check_signals()?,
            }
        }
    }

    fn advance(&self, py: Python, patience: Duration) -> Option<&ccl::Result<Option<Rank>>> {
        if self.outcome.get().is_none() {
            // The arrays are dropped here, with the GIL and without the lock.
            drop(py.detach(|| self.land_within(patience)));
        }
        self.outcome.get()
    }

    fn land_within(&self, patience: Duration) -> Option<Calls> {
        let request = lock(&self.under_way).as_ref()?.0.clone();
        let outcome = if patience.is_zero() { request.test() } else { request.wait_timeout(patience) };
        if outcome == Ok(false) {
            return None;
        }
        let mut under_way = lock(&self.under_way);
        let (_, mut calls) = under_way.take()?;
        if outcome.is_ok() {
            // SAFETY: they have succeeded.
            unsafe { deliver(&mut calls) };
        }
        self.outcome.get_or_init(|| outcome.map(|_| request.source()));
        Some(calls)
    }
}

/// A communicator's flights. It keeps them whether or not the caller does, so dropping a request never waits.
///
/// It is locked only with the GIL held, and so never across a fork.
#[derive(Default)]
pub struct Fleet(Mutex<Roll>);

#[derive(Default)]
struct Roll {
    flights: Vec<Arc<Flight>>,
    /// The collectives among them whose results are in copies, oldest first.
    staged: VecDeque<Arc<Flight>>,
    /// Calls until it is next tidied. It grows with the flights, which keeps the cost of a call constant.
    countdown: usize,
}

impl Fleet {
    pub fn add(&self, flight: Flight) -> Arc<Flight> {
        let flight = Arc::new(flight);
        let mut roll = lock(&self.0);
        roll.flights.push(flight.clone());
        if flight.is_staged && !flight.is_receive {
            roll.staged.push_back(flight.clone());
        }
        flight
    }

    /// Once a collective has ended, the results of all earlier ones must be in place, whether or not they were copies.
    #[inline]
    pub fn catch_up(&self, py: Python) {
        let oldest = || lock(&self.0).staged.front().cloned();
        while let Some(landed) = oldest().filter(|flight| flight.advance(py, Duration::ZERO).is_some()) {
            // Another thread may have come first.
            lock(&self.0).staged.pop_front_if(|flight| Arc::ptr_eq(flight, &landed));
        }
    }

    /// Lands those that have ended, and returns the rest.
    pub fn under_way(&self, py: Python) -> Vec<Arc<Flight>> {
        let mut flights = lock(&self.0).flights.clone();
        flights.retain(|flight| flight.advance(py, Duration::ZERO).is_none());
        flights
    }

    /// Forgets those that have landed, and lands those that the caller has dropped. Their failures have ended the
    /// communicator, whose next call reports them.
    #[inline]
    pub fn tidy(&self, py: Python) {
        let mut roll = lock(&self.0);
        roll.countdown = roll.countdown.saturating_sub(1);
        if roll.countdown > 0 || roll.flights.is_empty() {
            return;
        }
        roll.flights.retain(|flight| flight.outcome.get().is_none());
        roll.countdown = roll.flights.len() / 16;
        let dropped = Vec::from_iter(roll.flights.iter().filter(|it| Arc::strong_count(it) == 1).cloned());
        drop(roll);
        for flight in dropped {
            flight.advance(py, Duration::ZERO);
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

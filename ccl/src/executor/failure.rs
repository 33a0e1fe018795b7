//! How a communicator ends, and how a rank that is not waiting learns of it.

use super::watch::Findings;
use super::{Executor, blame, faults};
use crate::Call;
use ccl_core::{Error, ErrorKind, LogLevel, Result, Signature};
use ccl_transport::fabric::mpi;
use ccl_transport::{PeerState, TICK};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

/// How long a rank that is finishing waits for the others to make its last call.
const LAST_CALL_PATIENCE: Duration = Duration::from_secs(1);

impl Executor {
    #[inline(always)]
    pub fn check_process(&self) -> Result<()> {
        if self.roster.is_forked() {
            return Err(Error::new(
                ErrorKind::InvalidUsage,
                "a forked child cannot use its parent's communicator",
            ));
        }
        Ok(())
    }

    pub fn timeout(&self) -> Option<Duration> {
        *self.timeout.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) {
        *self.timeout.lock().unwrap_or_else(PoisonError::into_inner) = timeout;
    }

    pub fn status(&self) -> Result<()> {
        let mut state = self.lock()?;
        self.roster.failure_within(u64::MAX).map_or(Ok(()), Err)?;
        state.common.links.take_in_all();
        let strays = (0..self.topology.size())
            .try_for_each(|peer| faults::check_strays(self, &state.common.links, peer));
        drop(state);
        strays.map_err(|error| self.fail(error))
    }

    /// The error that ended the communicator on this rank, if one has.
    pub fn check_failure(&self) -> Result<()> {
        self.lock().map(drop)
    }

    pub fn has_failed(&self) -> bool {
        self.check_failure().is_err()
    }

    /// Fails a collective that some rank will never make, even if this one would only send.
    #[cold]
    pub(super) fn check_news(&self, call: &Call) -> Result<()> {
        let mut state = self.lock()?;
        let (job, number) = (state.check(self, call)?, state.counters.next_collective());
        drop(state);
        if job.collective.is_point_to_point() {
            return Ok(());
        }
        let lost =
            |how| faults::lost(how, self.rank, format_args!("call {}, {}", number + 1, job.collective));
        let error = self.roster.failure_within(number).or_else(|| self.roster.loss_within(number).map(lost));
        error.map_or(Ok(()), |error| Err(self.fail(error)))
    }

    /// Fails if a rank has failed or gone, or if something other than a call has `waited` too long `during` it.
    pub fn check_all_present(&self, during: &str, waited: Duration) -> Result<()> {
        self.roster.call_roll(TICK / 2);
        self.status()?;
        self.roster.loss_within(u64::MAX).map_or(Ok(()), |how| Err(faults::lost(how, self.rank, during)))?;
        if self.timeout().is_some_and(|timeout| waited >= timeout) {
            let message = format_args!("rank {} has waited {waited:.1?} in {during}", self.rank);
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(())
    }

    /// Finds out why the queue's calls wait, and reports any that has waited too long. A caller that is about to
    /// sleep says how long it has `waited`, and learns how long it may sleep.
    #[cold]
    pub(super) fn look(&self, waited: Option<Duration>) -> Duration {
        let Ok(Findings { longest_sleep, nap, late, .. }) =
            self.lock().map(|mut state| state.look(self, waited))
        else {
            return Duration::ZERO;
        };
        match late.map(|late| (late.is_fatal, late.report(self))) {
            Some((true, report)) => _ = self.fail(Error::new(ErrorKind::Timeout, report)),
            Some((false, report)) => self.log.write(LogLevel::Warn, report),
            None => {}
        }
        // MPI's own collectives may have left work, and there is no telling.
        let is_mpi_busy = waited.is_some() && (mpi::nudge(self.direct.is_some()) || self.direct.is_some());
        if is_mpi_busy { nap } else { longest_sleep }
    }

    /// Compares a last call that has a root with that of the ranks on this host, and of the next rank wherever it is.
    /// If any two ranks differ, some rank thus finds it.
    pub fn compare_last_call(&self) -> Result<()> {
        let (roster, started) = (&self.roster, Instant::now());
        self.check_failure()?;
        let PeerState::Present(own) = roster.state(self.rank, false) else { return Ok(()) };
        let last = own.started().checked_sub(1).and_then(|number| Some((number, own.call(number)?)));
        let Some((number, signature)) = last.filter(|&(_, it)| Signature::is_rooted(it)) else {
            return Ok(());
        };
        let host = &self.topology.hosts()[self.topology.host_of(self.rank)];
        for peer in host.iter().copied().chain([(self.rank + 1) % self.topology.size()]) {
            while matches!(roster.state(peer, true), PeerState::Present(it) if it.started() <= number)
                && started.elapsed() < LAST_CALL_PATIENCE
            {
                roster.call_roll(TICK / 2);
                std::thread::sleep((started.elapsed() / 8).max(Duration::from_micros(50)));
            }
            if let Some(theirs) = roster.activity(peer).call(number).filter(|&theirs| theirs != signature) {
                return Err(self.fail(faults::calls_differ(number, (self.rank, signature), (peer, theirs))));
            }
        }
        Ok(())
    }

    /// Ends the communicator and its family, and tells the peers, who then stop reading this rank's buffers. Returns the first
    /// error that ended it.
    #[cold]
    pub fn fail(&self, mut error: Error) -> Error {
        if error.kind() == ErrorKind::Mismatch && !self.has_failed() {
            // Another rank may have told the whole story already, or does so while this one looks.
            let told = || self.roster.failure_within(u64::MAX).filter(|it| it.kind() == ErrorKind::Mismatch);
            let found = told().or_else(|| blame::mismatch(&self.roster, self.rank));
            error = told().or(found).unwrap_or(error);
        }
        self.end_with(error, |error| self.log.write(LogLevel::Error, error))
    }

    /// The same, with nothing logged.
    pub fn end(&self, reason: Error) {
        self.end_with(reason, |_| {});
    }

    /// Ends the communicator as a rank that has left, which is no failure to the others. It must share no links.
    pub fn leave(&self, reason: Error) {
        let Ok(mut state) = self.lock() else { return };
        self.roster.leave();
        state.common.links.withdraw_invitations(|| self.roster.call_roll(TICK / 20));
        state.common.failure = Some((reason, self.roster.context()));
        self.roster.doorbell().ring();
    }

    /// Whether other communicators use its links.
    pub fn shares(&self) -> bool {
        self.member.shares()
    }

    fn end_with(&self, error: Error, report: impl FnOnce(&Error)) -> Error {
        self.trace_failure();
        match self.lock() {
            Ok(mut state) => {
                self.roster.post_failure(&error);
                state.common.links.withdraw_invitations(|| self.roster.call_roll(TICK / 20));
                report(&error);
                state.common.failure = Some((error.clone(), self.roster.context()));
                error
            }
            Err(earlier) => earlier,
        }
    }
}

//! What a rank learns of the others.

use super::activity::{Activity, clock_ms};
use super::{PeerState, Roster};
use crate::machine::host_name;
use crate::process;
use crate::service::{Fate, Service};
use ccl_core::{Error, Rank};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

impl Roster {
    /// The service, if only it knows of `peer`.
    pub(super) fn service_for(&self, peer: Rank) -> Option<&Service> {
        self.service.as_deref().filter(|_| self.neighbours.binary_search(&peer).is_err())
    }

    /// Whether any rank is known to have failed or gone. It costs one load.
    #[inline(always)]
    pub fn has_bad_news(&self) -> bool {
        self.lobby.header().has_bad_news.load(Acquire) // Pairs with the release in `Lobby::note_bad_news`.
    }

    /// Looks for neighbours whose processes have ended, unless some rank has done so within `period`.
    pub fn call_roll(&self, period: Duration) {
        let (last, now) = (&self.lobby.header().roll_called_ms, clock_ms());
        let is_due = |then: u64| (now.abs_diff(then) >= period.as_millis() as u64).then_some(now);
        if last.fetch_update(Relaxed, Relaxed, is_due).is_err() {
            return;
        }
        for &peer in self.neighbours.iter().filter(|&&peer| peer != self.rank) {
            let record = &self.lobby.records()[peer];
            let by_process = || record.arrival.get().is_some_and(|it| it.process.has_ended(&self.process));
            let has_ended =
                || self.beacon.as_ref().and_then(|it| it.is_out(peer, record)).unwrap_or_else(by_process);
            if !record.is_gone() && has_ended() {
                record.has_ended.store(true, Release);
                self.lobby.note_bad_news();
                self.ring_neighbours();
            }
        }
    }

    /// The error of a rank that failed before it had finished collective call number `call`, if there is one.
    pub fn failure_within(&self, call: u64) -> Option<Error> {
        let failure = |&peer: &Rank| {
            let record = &self.lobby.records()[peer];
            record.failure.get().filter(|_| record.progress.finished.load(Relaxed) <= call).map(Error::from)
        };
        self.has_bad_news().then_some(())?;
        self.neighbours.iter().find_map(failure).or_else(|| self.service.as_ref()?.failure_within(call))
    }

    /// How a rank went that is known not to have finished collective call number `call`, if there is one.
    pub fn loss_within(&self, call: u64) -> Option<String> {
        let loss = |&peer: &Rank| {
            let record = &self.lobby.records()[peer];
            (record.is_gone() && record.progress.finished.load(Relaxed) <= call).then(|| self.farewell(peer))
        };
        self.has_bad_news().then_some(())?;
        self.neighbours.iter().find_map(loss).or_else(|| self.service.as_ref()?.loss_within(call))
    }

    /// How a rank on another host was lost before `witness` had started collective call number `call`, if one was.
    ///
    /// Nobody knows how far such a rank had got. But it can't have finished a call that needs `witness`.
    pub fn loss_before(&self, witness: Rank, call: u64) -> Option<String> {
        let service = self.service.as_ref().filter(|_| self.has_bad_news())?;
        let (how, known_since) = service.first_loss()?;
        let activity = match self.service_for(witness) {
            Some(service) => service.activity_since(witness, Some(known_since))?,
            None => self.lobby.records()[witness].progress.activity(),
        };
        (activity.started() <= call).then_some(how)
    }

    /// How `peer` is. What it sent before it reached that state may be on its way still, as
    /// [`Links::has_all_from`](crate::Links::has_all_from) tells.
    ///
    /// With `asks`, a rank on another host is asked for newer word, which rings the bell when it comes. A neighbour's
    /// death shows only after [`call_roll`](Self::call_roll).
    pub fn state(&self, peer: Rank, asks: bool) -> PeerState {
        if let Some(service) = self.service_for(peer) {
            return service.state(peer, asks);
        }
        let record = &self.lobby.records()[peer];
        let is_gone = record.is_gone();
        match record.failure.get() {
            Some(failure) => PeerState::Failed(failure.into()),
            None if is_gone => PeerState::Gone(self.farewell(peer)),
            None => PeerState::Present(record.progress.activity()),
        }
    }

    /// What `peer` has been doing. Of a rank on another host, it is what that last said.
    pub fn activity(&self, peer: Rank) -> Activity {
        let own_host = || self.lobby.records()[peer].progress.activity();
        self.service_for(peer)
            .map_or_else(own_host, |service| service.activity_since(peer, None).unwrap_or_default())
    }

    /// Whether `peer` has left or died. One that has only failed has not.
    pub fn is_gone(&self, peer: Rank) -> bool {
        self.service_for(peer)
            .map_or_else(|| self.lobby.records()[peer].is_gone(), |service| service.is_gone(peer))
    }

    /// Whether `peer` has left in good order, without having failed.
    pub fn has_left(&self, peer: Rank) -> bool {
        let record = &self.lobby.records()[peer];
        let own_host = || record.has_left.load(Acquire) && record.failure.get().is_none();
        self.service_for(peer)
            .map_or_else(own_host, |it| matches!(it.fate(peer), Some((Fate::Left { .. }, _))))
    }

    /// What each rank has been doing. Those on other hosts are asked, and have `patience` to answer.
    pub fn census(&self, patience: Duration) -> Vec<Option<Activity>> {
        let size = self.lobby.records().len();
        let mut all =
            self.service.as_ref().map_or_else(|| vec![None; size], |service| service.survey(patience));
        self.neighbours
            .iter()
            .for_each(|&peer| all[peer] = Some(self.lobby.records()[peer].progress.activity()));
        all
    }

    /// A rank with its process and host, as in "rank 3 (pid 4711 on node7)".
    pub fn describe(&self, peer: Rank) -> String {
        if let Some(service) = self.service_for(peer) {
            return service.directory().describe(peer);
        }
        let pid = self.lobby.records()[peer].arrival.get().map_or(0, |it| it.process.pid);
        process::describe(peer, pid, &host_name())
    }

    /// Whether `peer` is seen to be stopped, by a signal or a debugger.
    pub fn is_stopped(&self, peer: Rank) -> bool {
        self.lobby.records()[peer].arrival.get().is_some_and(|it| it.process.is_stopped(&self.process))
    }

    fn farewell(&self, peer: Rank) -> String {
        let has_left = self.lobby.records()[peer].has_left.load(Acquire);
        if has_left { format!("rank {peer} left") } else { format!("{} died", self.describe(peer)) }
    }
}

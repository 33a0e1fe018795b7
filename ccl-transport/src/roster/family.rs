//! What the communicators that share links have in common.

use super::activity::clock_ms;
use super::beacon::Beacon;
use crate::fork::Origin;
use crate::process::Process;
use crate::service::{Fate, Service};
use crate::shm::lobby::Record;
use crate::shm::{Doorbell, Lobby};
use ccl_core::{Error, Rank};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

/// One rank's part in a family. Ranks have the joined communicator's numbers here.
pub struct Family {
    pub lobby: Arc<Lobby>,
    /// The ranks that this one shares memory with, itself too, in rising order.
    pub neighbours: Vec<Rank>,
    pub service: Option<Arc<Service>>,
    pub rank: Rank,
    pub process: Process,
    pub beacon: Option<Beacon>,
    pub origin: Origin,
    pub _token: Box<u64>,
}

impl Family {
    #[inline(always)]
    pub fn own(&self) -> &Record {
        &self.lobby.records()[self.rank]
    }

    /// The service, if only it knows of `peer`.
    pub fn service_for(&self, peer: Rank) -> Option<&Service> {
        self.service.as_deref().filter(|_| self.neighbours.binary_search(&peer).is_err())
    }

    /// See [`Roster::call_roll`](super::Roster::call_roll).
    pub fn call_roll(&self, period: Duration) {
        let (last, now) = (&self.lobby.header().roll_called_ms, clock_ms());
        let is_due = |then: u64| (now.abs_diff(then) >= period.as_millis() as u64).then_some(now);
        if last.try_update(Relaxed, Relaxed, is_due).is_err() {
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

    /// Gives up because of an error in the communicator of `context`, having `finished` so many calls there.
    pub fn fail(&self, error: &Error, context: u16, finished: u64) {
        self.own().post_failure(error, context);
        self.lobby.note_bad_news();
        self.announce(Fate::Failed { reason: error.into(), context, finished });
    }

    /// The rank must have left each of its communicators.
    pub fn leave(&self) {
        // Pairs with the acquire in `Record::is_gone`.
        if self.origin.is_here() && !self.own().has_left.swap(true, Release) {
            self.announce(Fate::Left { finished: self.own().presence.progress.finished.load(Relaxed) });
        }
    }

    fn announce(&self, fate: Fate) {
        self.ring_neighbours();
        self.service.iter().for_each(|service| service.announce(fate.clone()));
    }

    fn ring_neighbours(&self) {
        Doorbell::ring_all(self.neighbours.iter().map(|&peer| &self.lobby.records()[peer].doorbell));
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.leave();
    }
}

//! How the ranks are, for each other to read while they wait.
//!
//! Ranks that share memory read each other's records in the lobby. Of the others, the service has the news.

use crate::fork::Origin;
use crate::machine::host_name;
use crate::process::Process;
use crate::service::{Fate, Service};
use crate::shm::lobby::Record;
use crate::shm::{Doorbell, Lobby};
use ccl_core::{Error, Rank, Signature};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How a peer is.
#[derive(Debug)]
pub enum PeerState {
    /// Alive, as far as can be told.
    Present {
        /// How many collective calls it has finished.
        finished: u64,
        /// The last collective call in which it slept, by number.
        slept_in: Option<(u64, Signature)>,
    },
    /// It gave up on the communicator because of this.
    Failed(Error),
    /// It has gone. The words name it and say how, as in "rank 3 left".
    Gone(String),
}

/// One rank's access to the roster. Dropping it tells the others that the rank has left.
pub struct Roster {
    pub(crate) lobby: Arc<Lobby>,
    /// The ranks that this one shares memory with, itself too, in rising order.
    pub(crate) neighbours: Vec<Rank>,
    pub(crate) service: Option<Arc<Service>>,
    pub(crate) rank: Rank,
    pub(crate) process: Process,
    pub(crate) origin: Origin,
    pub(crate) _token: Box<u64>,
}

impl Roster {
    #[inline]
    fn own(&self) -> &Record {
        &self.lobby.records()[self.rank]
    }

    /// Whether the caller is a forked child of the process that joined, and so must leave the links alone.
    #[inline]
    pub fn is_forked(&self) -> bool {
        !self.origin.is_here()
    }

    /// The bell that rings when peers have sent to this rank, made room for it, or given up.
    pub fn doorbell(&self) -> &Doorbell {
        &self.own().doorbell
    }

    /// Posts that this rank has sent all it will for the collective calls before number `calls`.
    #[inline]
    pub fn post_finished(&self, calls: u64) {
        self.own().progress.finished.store(calls, Release); // Pairs with the acquire in `state`.
    }

    /// What this rank last gave to [`post_finished`](Self::post_finished).
    pub fn finished(&self) -> u64 {
        self.own().progress.finished.load(Relaxed)
    }

    /// Posts the collective call that this rank waits in. Only one thread may do so at a time.
    pub fn post_waiting(&self, call: u64, signature: Signature) {
        self.own().progress.post_waiting(call, signature);
    }

    /// Posts that this rank has given up, and ends its loans. It must not use its links afterwards.
    pub fn post_failure(&self, error: &Error) {
        self.own().failure.post(error.into());
        self.lobby.header().has_failure.store(true, Release); // Pairs with the acquire in `failure_within`.
        self.announce(Fate::Failed { reason: error.into(), finished: self.finished() });
    }

    /// The error of a rank that failed before it had finished collective call number `call`, if there is one.
    pub fn failure_within(&self, call: u64) -> Option<Error> {
        let suspects = if self.lobby.header().has_failure.load(Acquire) { &self.neighbours[..] } else { &[] };
        let failure = |&peer: &Rank| {
            let record = &self.lobby.records()[peer];
            record.failure.get().filter(|_| record.progress.finished.load(Relaxed) <= call).map(Error::from)
        };
        suspects.iter().find_map(failure).or_else(|| self.service.as_ref()?.failure_within(call))
    }

    /// Posts that this rank will send no more.
    pub fn leave(&self) {
        // Pairs with the acquire in `state`.
        if !self.is_forked() && !self.own().has_left.swap(true, Release) {
            self.announce(Fate::Left);
        }
    }

    /// How `peer` is. What it sent before it reached that state may be on its way still, as
    /// [`Links::has_all_from`](crate::Links::has_all_from) tells.
    ///
    /// Only a `thorough` look, which takes system calls, finds a process that has ended, or asks another host.
    pub fn state(&self, peer: Rank, thorough: bool) -> PeerState {
        if let Some(service) = self.service.as_ref().filter(|_| self.neighbours.binary_search(&peer).is_err())
        {
            return service.state(peer, thorough);
        }
        let record = &self.lobby.records()[peer];
        // Asked first, so that a rank that leaves and then exits is never taken for dead.
        let process = record.arrival.get().map(|arrival| arrival.process);
        let ended = process.filter(|it| thorough && it.has_ended(&self.process));
        let has_left = record.has_left.load(Acquire);
        match (record.failure.get(), ended) {
            (Some(failure), _) => PeerState::Failed(failure.into()),
            _ if has_left => PeerState::Gone(format!("rank {peer} left")),
            (_, Some(Process { pid, .. })) => {
                PeerState::Gone(format!("rank {peer} (pid {pid} on {}) died", host_name()))
            }
            // A process in another PID namespace is out of sight, but its connections are not.
            _ => self.service.as_ref().and_then(|service| service.loss(peer)).unwrap_or_else(|| {
                let slept_in = record.progress.slept_in();
                PeerState::Present { finished: record.progress.finished.load(Acquire), slept_in }
            }),
        }
    }

    fn announce(&self, fate: Fate) {
        Doorbell::ring_all(self.neighbours.iter().map(|&peer| &self.lobby.records()[peer].doorbell));
        if let Some(service) = &self.service {
            service.announce(fate);
        }
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        self.leave();
    }
}

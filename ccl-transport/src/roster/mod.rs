//! How the ranks are, for each other to read while they wait.
//!
//! Ranks that share memory read each other's records in the lobby. Of the others, the service has the news.

pub mod activity;
pub mod beacon;
mod others;
mod regroup;

pub use regroup::Posting;

use crate::fork::Origin;
use crate::key::Key;
use crate::process::Process;
use crate::service::{Fate, Service};
use crate::shm::lobby::Record;
use crate::shm::{Doorbell, Lobby};
use activity::{Activity, Progress};
use beacon::Beacon;
use ccl_core::{Error, Rank, Signature};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

/// How a peer is.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a wait allocates nothing")]
pub enum PeerState {
    /// Alive, as far as can be told. For a rank on another host, this is what it last said.
    Present(Activity),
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
    pub(crate) beacon: Option<Beacon>,
    /// This communicator's own, even if its id is used again.
    pub(crate) key: Key,
    pub(crate) origin: Origin,
    pub(crate) _token: Box<u64>,
}

/// What a rank posts about itself. Only the holder of the links may.
impl Roster {
    #[inline(always)]
    fn own(&self) -> &Record {
        &self.lobby.records()[self.rank]
    }

    #[inline(always)]
    fn progress(&self) -> &Progress {
        &self.own().progress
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

    /// Posts that this rank has started the collective call of this number.
    #[inline(always)]
    pub fn post_call(&self, number: u64, signature: Signature) {
        self.progress().post_call(number, signature);
    }

    /// Posts that this rank has started a send or a receive.
    #[inline(always)]
    pub fn post_message(&self, number: u64, signature: Signature, peer: Rank, is_receive: bool) {
        self.progress().post_message(number, signature, peer, is_receive);
    }

    /// Posts for whom this rank waits, which holds for a few ticks.
    pub fn post_wait(&self, waited: Duration, awaited: impl Iterator<Item = Rank>) {
        self.progress().post_wait(waited, awaited);
    }

    /// Posts that this rank has sent all it will for the collective calls before number `calls`.
    #[inline(always)]
    pub fn post_finished(&self, calls: u64) {
        self.progress().finished.store(calls, Release); // Pairs with the acquire in `Progress::activity`.
    }

    /// What this rank last gave to [`post_finished`](Self::post_finished).
    pub fn finished(&self) -> u64 {
        self.progress().finished.load(Relaxed)
    }

    /// Posts that this rank has given up, and ends its loans. It must not use its links afterwards.
    pub fn post_failure(&self, error: &Error) {
        self.own().failure.post(error.into());
        self.announce(Fate::Failed { reason: error.into(), finished: self.finished() });
    }

    /// Posts that this rank will send no more.
    pub fn leave(&self) {
        // Pairs with the acquire in `Record::is_gone`.
        if !self.is_forked() && !self.own().has_left.swap(true, Release) {
            self.announce(Fate::Left { finished: self.finished() });
        }
    }

    fn announce(&self, fate: Fate) {
        self.lobby.note_bad_news();
        self.ring_neighbours();
        if let Some(service) = &self.service {
            service.announce(fate);
        }
    }

    fn ring_neighbours(&self) {
        Doorbell::ring_all(self.neighbours.iter().map(|&peer| &self.lobby.records()[peer].doorbell));
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        self.leave();
    }
}

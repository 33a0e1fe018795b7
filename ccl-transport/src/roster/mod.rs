//! How the ranks are, for each other to read while they wait.
//!
//! Ranks that share memory read each other's records in the lobby. Of the others, the service has the news.
//!
//! A *family* is a communicator that has joined, and those that were split from it on the same links. Each has a
//! *context*: a number that no rank uses twice, and 0 for the one that joined. A rank fails or dies for its whole
//! family, but it makes calls in each communicator, and leaves each, apart from the others.

pub mod activity;
pub mod beacon;
mod family;
mod members;
mod others;
mod presence;
mod regroup;

pub use family::Family;
pub use others::retell;
pub use presence::{Enrolment, Presence};
pub use regroup::Posting;

use crate::Channel;
use crate::fork::Origin;
use crate::key::Key;
use crate::shm::Doorbell;
use crate::shm::lobby::Record;
use activity::{Activity, Progress, clock};
use ccl_core::{Error, Rank, Result, Signature};
use members::Members;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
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

/// One rank's access to the roster of one communicator, in whose numbers it takes and names all ranks. Dropping it
/// tells the others that the rank has left.
pub struct Roster {
    family: Arc<Family>,
    /// What every call uses, so that it follows no further pointer. Both lie in the family's mappings.
    own: NonNull<Presence>,
    has_bad_news: NonNull<AtomicBool>,
    origin: Origin,
    context: u16,
    /// That of a communicator which the user takes for part of this one.
    twin: OnceLock<u16>,
    rank: Rank,
    members: Members,
    neighbours: Vec<Rank>,
    /// This communicator's own, even if its id is used again.
    key: Key,
}

// SAFETY: the pointers lead to atomics that the family keeps mapped.
unsafe impl Send for Roster {}
// SAFETY: likewise.
unsafe impl Sync for Roster {}

/// Making communicators, and telling their ranks from the family's.
impl Roster {
    /// For the communicator that has joined.
    pub(crate) fn new(family: Family, key: Key) -> Self {
        let members = Members::new(0..family.lobby.records().len());
        Self::within(Arc::new(family), 0, members, key)
    }

    fn within(family: Arc<Family>, context: u16, members: Members, key: Key) -> Self {
        let mut neighbours = Vec::from_iter(family.neighbours.iter().filter_map(|&it| members.rank_of(it)));
        neighbours.sort_unstable();
        Self {
            own: family.lobby.presence(family.rank, context).expect("its memory is mapped").into(),
            has_bad_news: (&family.lobby.header().has_bad_news).into(),
            origin: family.origin,
            rank: members.rank_of(family.rank).expect("a rank is in its own communicator"),
            family,
            context,
            twin: OnceLock::new(),
            members,
            neighbours,
            key,
        }
    }

    /// Takes the first context from `least` on that this rank has never taken, unless none is left.
    pub fn take_context(&self, least: usize) -> Option<u16> {
        let after = |last: u16| {
            Some(least.max(usize::from(last) + 1)).filter(|&it| it < Channel::CONTEXTS).map(|it| it as u16)
        };
        self.family.own().last_context.try_update(Relaxed, Relaxed, after).ok().and_then(after)
    }

    /// The roster of a communicator of `members` on the same links. Each of them must have taken `context` for it.
    pub fn child(&self, context: u16, members: &[Rank]) -> Result<Self> {
        self.family.lobby.open_annex()?;
        let members = Members::new(members.iter().map(|&member| self.link_rank(member)));
        let (size, first) = (members.size() as u16, members.link_rank(0) as u32);
        let key = self.key.derive(&[b"child", &context.to_le_bytes(), &first.to_le_bytes()]);
        let child = Self::within(self.family.clone(), context, members, key);
        let made = clock().as_nanos() as u64;
        child.own().enrolment.post(Enrolment { made, rank: child.rank as u16, size, first });
        Ok(child)
    }

    /// What tells this communicator's channels from the others' on the same links.
    #[inline(always)]
    pub fn context(&self) -> u16 {
        self.context
    }

    /// The number by which the links know `peer`.
    #[inline(always)]
    pub fn link_rank(&self, peer: Rank) -> Rank {
        self.members.link_rank(peer)
    }

    /// The rank that the links know by this number, if it is in this communicator.
    pub fn peer_of(&self, link_rank: Rank) -> Option<Rank> {
        self.members.rank_of(link_rank)
    }

    /// The ranks that this one shares memory with, itself too, in rising order.
    pub fn neighbours(&self) -> &[Rank] {
        &self.neighbours
    }

    fn record(&self, peer: Rank) -> &Record {
        &self.family.lobby.records()[self.link_rank(peer)]
    }

    /// What a neighbour has posted.
    fn presence(&self, peer: Rank) -> &Presence {
        self.family.lobby.presence(self.link_rank(peer), self.context).expect("it is on this host")
    }
}

/// What a rank posts about itself. Only the holder of the links may.
impl Roster {
    #[inline(always)]
    fn own(&self) -> &Presence {
        // SAFETY: the family keeps it mapped.
        unsafe { self.own.as_ref() }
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

    /// Whether any rank may have failed or gone. It costs two loads.
    #[inline(always)]
    pub fn has_bad_news(&self) -> bool {
        // SAFETY: the family keeps it mapped. The acquire pairs with the release in `Lobby::note_bad_news`.
        unsafe { self.has_bad_news.as_ref() }.load(Acquire) | self.own().has_lost_peer()
    }

    /// The bell that rings when peers have sent to this rank, made room for it, or given up. A family has one.
    pub fn doorbell(&self) -> &Doorbell {
        &self.family.own().doorbell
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

    /// Posts that this rank has given up on the whole family, and ends its loans. It must not use its links afterwards.
    pub fn post_failure(&self, error: &Error) {
        self.family.fail(error, self.context, self.finished());
    }

    /// Posts that this rank will send no more in this communicator.
    pub fn leave(&self) {
        if self.is_forked() || !self.own().leave() {
            return;
        }
        self.neighbours.iter().for_each(|&peer| self.presence(peer).note_lost_peer());
        if Arc::strong_count(&self.family) == 1 {
            return self.family.leave();
        }
        Doorbell::ring_all(self.neighbours.iter().map(|&peer| &self.record(peer).doorbell));
        self.family.service.iter().for_each(|service| service.withdraw(self.context));
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        self.leave();
    }
}

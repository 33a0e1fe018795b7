//! What a rank learns of the others.

use super::activity::Activity;
use super::{PeerState, Roster};
use crate::machine::host_name;
use crate::net::TRAIL_OF_FAILED;
use crate::process;
use crate::service::{ClockReading, Fate, Service, Word};
use ccl_core::{Error, Rank};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// Goes before an error that was another communicator's.
const ELSEWHERE: &str = " failed in another communicator on the same links, which numbers its ranks apart: ";

/// The error with which `peer` gave up in the communicator of context `origin`, as that of `context` tells it.
pub fn retell(error: Error, peer: Rank, origin: u16, context: u16) -> Error {
    if origin == context {
        return error;
    }
    let text = error.to_string();
    let cause = text.split_once(ELSEWHERE).map_or(&*text, |(_, cause)| cause);
    Error::new(error.kind(), format_args!("rank {peer}{ELSEWHERE}{cause}"))
}

impl Roster {
    /// What the clocks of a few ranks on other hosts have shown since this was last called. It asks them again,
    /// and never waits.
    pub fn read_clocks(&self) -> Vec<ClockReading> {
        self.family.service.as_ref().map_or_else(Vec::new, |service| service.read_clocks())
    }

    /// The service, if only it knows of `peer`, and its number for that.
    pub(super) fn service_for(&self, peer: Rank) -> Option<(&Service, Rank)> {
        let link_rank = self.link_rank(peer);
        self.family.service_for(link_rank).map(|service| (service, link_rank))
    }

    /// The error with which `peer` gave up in the communicator of context `origin`, as this one tells it.
    #[cold]
    pub fn retell(&self, error: Error, peer: Rank, origin: u16) -> Error {
        if self.twin.get() == Some(&origin) { error } else { retell(error, peer, origin, self.context) }
    }

    /// Has each of two communicators of the same ranks tell the other's errors as its own, if they share links.
    pub fn pair_with(&self, other: &Self) {
        if std::sync::Arc::ptr_eq(&self.family, &other.family) {
            _ = (self.twin.set(other.context), other.twin.set(self.context));
        }
    }

    /// Looks for neighbours whose processes have ended, unless some rank has done so within `period`.
    pub fn call_roll(&self, period: Duration) {
        self.family.call_roll(period);
    }

    /// The error of a rank that failed before it had finished collective call number `call`, if there is one.
    ///
    /// A rank on another host says only how far it had got where it failed. In the family's other communicators it
    /// counts as having finished nothing, once its last data has had time to come.
    pub fn failure_within(&self, call: u64) -> Option<Error> {
        self.has_bad_news().then_some(())?;
        let near = |&peer: &Rank| self.failure_of(peer).filter(|_| self.finished_by(peer) <= call);
        self.neighbours.iter().find_map(near).or_else(|| {
            let bulletin = self.family.service.as_ref()?.bulletin();
            let counts = |(link_rank, (fate, since)): (&Rank, &(Fate, std::time::Instant))| {
                let &Fate::Failed { context, finished, .. } = fate else { return None };
                let is_here = context == self.context;
                let is_within = if is_here {
                    finished <= call
                } else {
                    call == u64::MAX || since.elapsed() >= TRAIL_OF_FAILED
                };
                Some((!is_here, finished, *since, self.peer_of(*link_rank).filter(|_| is_within)?))
            };
            let (.., peer) = bulletin.failures.iter().filter_map(counts).min()?;
            let (error, origin) = bulletin.failure(self.link_rank(peer))?;
            Some(self.retell(error, peer, origin))
        })
    }

    /// The error with which a neighbour, or this rank, has given up.
    pub fn failure_of(&self, peer: Rank) -> Option<Error> {
        self.record(peer).failure().map(|(error, origin)| self.retell(error, peer, origin))
    }

    fn finished_by(&self, neighbour: Rank) -> u64 {
        self.presence(neighbour).progress.finished.load(Relaxed)
    }

    /// How a rank went that is known not to have finished collective call number `call`, if there is one.
    pub fn loss_within(&self, call: u64) -> Option<String> {
        self.has_bad_news().then_some(())?;
        let near =
            |&peer: &Rank| self.end_of(peer).filter(|_| self.finished_by(peer) <= call).map(|it| (peer, it));
        let far = || {
            let bulletin = self.family.service.as_ref()?.bulletin();
            let leavers = bulletin.section(self.context)?.leavers.iter().filter(|(_, it)| it.0 <= call);
            let (finished, peer) =
                leavers.filter_map(|(&rank, it)| Some((it.0, self.peer_of(rank)?))).min()?;
            Some((peer, Fate::Left { finished }))
        };
        self.neighbours.iter().find_map(near).or_else(far).map(|(peer, end)| self.farewell(peer, &end))
    }

    /// How a neighbour has gone, if it has.
    fn end_of(&self, peer: Rank) -> Option<Fate> {
        let record = self.record(peer);
        let is_gone = record.is_gone();
        if self.presence(peer).has_left() || record.has_left.load(Acquire) {
            return Some(Fate::Left { finished: self.finished_by(peer) });
        }
        is_gone.then_some(Fate::Died)
    }

    /// How a rank on another host was lost before `witness` had started collective call number `call`, if one was.
    ///
    /// Nobody knows how far such a rank had got. But it can't have finished a call that needs `witness`.
    pub fn loss_before(&self, witness: Rank, call: u64) -> Option<String> {
        let bulletin = self.family.service.as_ref().filter(|_| self.has_bad_news())?.bulletin();
        let (peer, (end, known_since)) =
            bulletin.losses().find_map(|(link_rank, end)| Some((self.peer_of(link_rank)?, end)))?;
        let activity = match self.service_for(witness) {
            Some((_, witness)) => {
                bulletin.standing(witness, self.context).filter(|it| it.asked > *known_since)?.activity
            }
            None => self.presence(witness).progress.activity(),
        };
        (activity.started() <= call).then(|| self.farewell(peer, end))
    }

    /// How `peer` is. What it sent before it reached that state may be on its way still, as
    /// [`Links::has_all_from`](crate::Links::has_all_from) tells.
    ///
    /// With `asks`, a rank on another host is asked for newer word, which rings the bell when it comes. A neighbour's
    /// death shows only after [`call_roll`](Self::call_roll).
    pub fn state(&self, peer: Rank, asks: bool) -> PeerState {
        let word = match self.service_for(peer) {
            Some((service, link_rank)) => service.word_of(link_rank, self.context, asks),
            None => match (self.end_of(peer), self.record(peer).failure()) {
                (_, Some((error, origin))) => Word::Failed(error, origin),
                (Some(end), None) => Word::Gone(end),
                (None, None) => Word::Present(self.presence(peer).progress.activity()),
            },
        };
        match word {
            Word::Present(activity) => PeerState::Present(activity),
            Word::Failed(error, origin) => PeerState::Failed(self.retell(error, peer, origin)),
            Word::Gone(end) => PeerState::Gone(self.farewell(peer, &end)),
        }
    }

    /// What `peer` has been doing. Of a rank on another host, it is what that last said.
    pub fn activity(&self, peer: Rank) -> Activity {
        let Some((service, peer)) = self.service_for(peer) else {
            return self.presence(peer).progress.activity();
        };
        service.bulletin().standing(peer, self.context).map(|it| it.activity).unwrap_or_default()
    }

    /// Whether `peer` has left or died. One that has only failed has not.
    pub fn is_gone(&self, peer: Rank) -> bool {
        let Some((service, peer)) = self.service_for(peer) else { return self.end_of(peer).is_some() };
        let bulletin = service.bulletin();
        bulletin.is_gone(peer) || bulletin.left_since(peer, self.context).is_some()
    }

    /// Whether `peer` has left in good order, without having failed.
    pub fn has_left(&self, peer: Rank) -> bool {
        let Some((service, peer)) = self.service_for(peer) else {
            return matches!(self.end_of(peer), Some(Fate::Left { .. })) && self.failure_of(peer).is_none();
        };
        let bulletin = service.bulletin();
        match bulletin.fate(peer) {
            Some((fate, _)) => matches!(fate, Fate::Left { .. }),
            None => bulletin.left_since(peer, self.context).is_some(),
        }
    }

    /// What each rank has been doing. Those on other hosts are asked, and have `patience` to answer.
    pub fn census(&self, patience: Duration) -> Vec<Option<Activity>> {
        let size = self.members.size();
        let link_ranks = Vec::from_iter((0..size).map(|peer| self.link_rank(peer)));
        let mut all = match self.family.service.as_ref().filter(|_| self.neighbours.len() < size) {
            Some(service) => service.survey(self.context, &link_ranks, patience),
            None => vec![None; size],
        };
        self.neighbours.iter().for_each(|&peer| all[peer] = Some(self.presence(peer).progress.activity()));
        all
    }

    /// A rank with its process and host, as in "rank 3 (pid 4711 on node7)".
    pub fn describe(&self, peer: Rank) -> String {
        if let Some((service, link_rank)) = self.service_for(peer) {
            return service.directory().describe_as(link_rank, peer);
        }
        let pid = self.record(peer).arrival.get().map_or(0, |it| it.process.pid);
        process::describe(peer, pid, &host_name())
    }

    /// Whether `peer` is seen to be stopped, by a signal or a debugger.
    pub fn is_stopped(&self, peer: Rank) -> bool {
        self.record(peer).arrival.get().is_some_and(|it| it.process.is_stopped(&self.family.process))
    }

    fn farewell(&self, peer: Rank, end: &Fate) -> String {
        end.farewell(peer, || self.describe(peer))
    }
}

//! What ranks post while they move from one communicator to its successor. They need no link for it, so it works
//! however many have failed.

use super::Roster;
use crate::id::{Addresses, UniqueId, Venue};
use crate::join::point;
use crate::key::Key;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Rank, Result};

/// How far a rank has got in moving. Successors are known by their [marks](Roster::mark), and 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Posting {
    /// The latest successor that it has joined.
    pub joined: u64,
    /// The successor that it has settled on.
    pub chosen: u64,
    /// Whom it awaits from other hosts, as a hash, and where.
    invited: u32,
    port: u16,
    is_shrinking: u16,
}

impl Posting {
    /// Whether it will join nothing but the survivors.
    pub fn is_shrinking(&self) -> bool {
        self.is_shrinking != 0
    }
}

fn mark_of(key: &Key) -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&key.name()[..8]) | 1
}

impl Roster {
    /// Tells this communicator from all others. It is the same on all its ranks, and never 0.
    pub fn mark(&self) -> u64 {
        mark_of(&self.key)
    }

    /// What `peer` has posted.
    pub fn posting(&self, peer: Rank) -> Posting {
        let Some((service, peer)) = self.service_for(peer) else { return self.presence(peer).posting.get() };
        let bulletin = service.bulletin();
        bulletin
            .section(self.context)
            .and_then(|it| it.postings.get(&peer))
            .map(|it| it.1)
            .unwrap_or_default()
    }

    /// Changes this rank's posting. Only one thread may at a time.
    pub fn post(&self, change: impl FnOnce(&mut Posting)) {
        let (before, mut posting) = (self.posting(self.rank), self.posting(self.rank));
        change(&mut posting);
        if posting != before {
            self.own().posting.set(posting);
            self.family.service.iter().for_each(|service| service.post(self.context, posting));
        }
    }

    /// Posts that this rank will join nothing but the survivors.
    pub fn post_shrinking(&self) {
        self.post(|posting| posting.is_shrinking = 1);
    }

    /// If this rank is the first of `members` and they span hosts, it opens the point at which they will meet.
    pub fn invite(&self, members: &[Rank]) -> Result<()> {
        if members[0] == self.rank && self.spans_hosts(members) {
            let key = self.key_of(members);
            let port = point::expect(key)?;
            self.post(|posting| (posting.invited, posting.port) = (mark_of(&key) as u32, port));
        }
        Ok(())
    }

    /// The id with which `members` join. Ranks that name other members get another. `None` until they are invited.
    pub fn successor_id(&self, members: &[Rank]) -> Option<UniqueId> {
        let key = self.key_of(members);
        let venue = match self.family.service.as_ref().filter(|_| self.spans_hosts(members)) {
            None => Venue::OneHost,
            Some(service) => {
                // A port that was opened for other members may be closed, and trying it would spoil this attempt.
                let Posting { invited, port, .. } = self.posting(members[0]);
                (invited == mark_of(&key) as u32).then_some(())?;
                let addresses = service.directory().addresses(self.link_rank(members[0]));
                Venue::Maker(Addresses::new(addresses.iter().copied(), port))
            }
        };
        Some(UniqueId { key, venue })
    }

    fn key_of(&self, members: &[Rank]) -> Key {
        self.key.derive(&[b"successor", bytemuck::cast_slice(members)])
    }

    fn spans_hosts(&self, members: &[Rank]) -> bool {
        let is_here = |&member: &Rank| self.record(member).arrival.get().is_some();
        !members.iter().all(is_here)
    }
}

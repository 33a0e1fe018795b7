//! Matching a receive from any rank with a sender. From then on it is a receive like any other.

use super::{Strand, Ticket};
use crate::ANY_RANK;
use crate::executor::watch::Watch;
use crate::executor::{Executor, State};
use crate::job::Job;
use ccl_core::{Collective, Rank, Result};
use ccl_transport::PeerState;
use std::collections::HashSet;

pub struct Unmatched {
    pub job: Job,
    pub ticket: Ticket,
    pub watch: Watch,
}

impl State<'_> {
    /// Returns whether anything changed.
    pub(super) fn match_receives(&mut self, executor: &Executor, is_stalled: bool) -> Result<bool> {
        self.common.links.take_in_all();
        let (mut index, mut moved, mut claimed_tags) = (0, false, HashSet::new());
        while let Some(&Unmatched { job: Job { root, tag, .. }, .. }) = self.queue.unmatched.get(index) {
            let is_first = !claimed_tags.contains(&tag);
            let peer = if root == ANY_RANK && is_first {
                self.sender(executor, tag)
            } else {
                is_first.then_some(root)
            };
            if let Some(peer) = peer {
                let Unmatched { job, ticket, .. } = self.queue.unmatched.remove(index).expect("it is there");
                if root == ANY_RANK {
                    self.queue.tickets[ticket].source = Some(peer);
                }
                self.queue.line_up(Job { root: peer, ..job }, ticket);
                moved = true;
                continue;
            }
            let watch = &mut self.queue.unmatched[index].watch;
            if is_first {
                let made_room = (is_stalled || watch.is_stalled())
                    && (0..executor.topology.size()).fold(false, |made, peer| {
                        self.common.links.make_room(executor.roster.link_rank(peer)) | made
                    });
                moved |= made_room;
                // The last message of a rank that has gone may be behind one for an earlier receive.
                let is_hidden = |&(kind, peer, its): &Strand| {
                    (kind, its) == (Collective::Recv, tag)
                        && !matches!(executor.roster.state(peer, false), PeerState::Present(_))
                };
                watch.note(false, |_| !made_room && !self.queue.messages.keys().any(is_hidden))?;
                claimed_tags.insert(tag);
            }
            index += 1;
        }
        Ok(moved)
    }

    /// A peer whose next message with `tag` has come, and is meant for no earlier receive. Peers take turns.
    fn sender(&self, executor: &Executor, tag: u32) -> Option<Rank> {
        let (size, roster) = (executor.topology.size(), &executor.roster);
        let first = self.queue.sweeps as usize % size;
        (first..size).chain(0..first).find(|&peer| {
            self.common
                .links
                .peek(roster.link_rank(peer), self.counters.next_from(peer, tag, roster))
                .is_some()
                && !self.queue.messages.contains_key(&(Collective::Recv, peer, tag))
        })
    }
}

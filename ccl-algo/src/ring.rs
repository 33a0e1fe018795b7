//! Rings: two peers for each rank.
//!
//! The ring passes through all of a host's ranks before it goes on to the next host. A block is folded in the
//! ring's order, starting after its owner, which is not the communicator's order.

use crate::View;
use crate::draft::{Draft, Hop, Operand};
use ccl_core::Rank;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;

pub fn allreduce(view: View) -> Schedule {
    let (mut draft, ring) = (Draft::new(view, view.size(), view.size()), Ring::new(view));
    ring.reduce(&mut draft, ring.hop(0).destinations(Output(view.rank)));
    ring.gather(draft, None)
}

pub fn reduce_scatter(view: View) -> Schedule {
    let mut draft = Draft::new(view, view.size(), 1);
    Ring::new(view).reduce(&mut draft, vec![Output(0)]);
    draft.schedule
}

pub fn allgather(view: View) -> Schedule {
    Ring::new(view).gather(Draft::new(view, 1, view.size()), Some(Input(0)))
}

/// A chain that starts with the root's host, so that it never comes back to it.
pub fn broadcast(view: View) -> Schedule {
    let View { topology, rank, root } = view;
    let mut chain = topology.groups().concat();
    chain.sort_by_key(|&member| (member != root, topology.host_of(member) != topology.host_of(root)));
    let ring = Ring::through(chain, rank);
    let mut draft = Draft::new(view, 1, 1);
    draft.spread(0, &ring.hop(ring.position), Some(Input(0)));
    draft.schedule
}

struct Ring {
    ranks: Vec<Rank>,
    /// This rank's.
    position: usize,
}

impl Ring {
    fn new(view: View) -> Self {
        Self::through(view.topology.groups().concat(), view.rank)
    }

    fn through(ranks: Vec<Rank>, rank: Rank) -> Self {
        Self { position: ranks.iter().take_while(|&&member| member != rank).count(), ranks }
    }

    fn behind(&self, distance: usize) -> Rank {
        self.ranks[(self.position + self.ranks.len() - distance) % self.ranks.len()]
    }

    fn next(&self) -> Rank {
        self.behind(self.ranks.len() - 1)
    }

    /// This rank's hop for a result that starts `depth` ranks behind it.
    fn hop(&self, depth: usize) -> Hop {
        let to = Vec::from_iter((depth + 1 < self.ranks.len()).then(|| self.next()));
        Hop { from: (depth > 0).then(|| self.behind(1)), to, depth }
    }

    /// Ends with the reduction of this rank's own block.
    fn reduce(&self, draft: &mut Draft, destinations: Vec<Place>) {
        let last = self.ranks.len();
        for inputs in 1..=last {
            let block = self.behind(inputs);
            let earlier = Operand { place: Peer(self.behind(1)), is_partial: inputs > 2 };
            let operands = [earlier, Operand { place: Input(block), is_partial: false }];
            match inputs {
                _ if inputs == last => {
                    draft.fold(block, &operands[usize::from(last == 1)..], true, destinations.clone())
                }
                1 => draft.schedule.copy(Input(block), Input(block), [Peer(self.next())]),
                _ => draft.fold(block, &operands, false, vec![Peer(self.next())]),
            }
        }
    }

    fn gather(&self, mut draft: Draft, own: Option<Place>) -> Schedule {
        for depth in 0..self.ranks.len() {
            draft.spread(self.behind(depth), &self.hop(depth), own);
        }
        draft.schedule
    }
}

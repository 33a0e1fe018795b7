//! What ranks tell each other outside their calls.

use crate::PeerState;
use crate::directory::Directory;
use crate::session::{Message, Reason, as_bytes};
use ccl_core::{Error, Rank, Signature};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::time::Instant;

/// How a rank's part in a communicator has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fate {
    /// It gave up, having finished so many collective calls.
    Failed {
        reason: Reason,
        finished: u64,
    },
    Left,
    /// Its connections closed, and it had said nothing.
    Died,
    /// It has not answered, for this cause.
    Unreachable(String),
}

impl Fate {
    /// A rank's own word outweighs what others conclude.
    fn is_own_word(&self) -> bool {
        matches!(self, Self::Failed { .. } | Self::Left)
    }
}

/// How far a rank has got.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Standing {
    pub finished: u64,
    pub slept_in: Option<(u64, Called)>,
    /// The packets that it has sent to the rank that asked.
    pub sent: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Called(#[serde(with = "as_bytes")] pub Signature);

/// A message on a line for news.
#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    /// Passed on by everyone to whom it is new.
    Fate(Rank, Fate),
    Question,
    Answer(Standing),
}

impl Message for Note {}

/// All the news that a rank has had.
#[derive(Default)]
pub struct Bulletin {
    fates: HashMap<Rank, (Fate, Instant)>,
    standings: HashMap<Rank, Standing>,
    /// Of the ranks that failed, the one that had finished the fewest calls.
    earliest_failure: Option<(u64, Reason)>,
}

impl Bulletin {
    /// Returns whether it is news.
    pub fn learn(&mut self, rank: Rank, fate: &Fate) -> bool {
        if self.fate(rank).is_some_and(|(known, _)| known.is_own_word() || !fate.is_own_word()) {
            return false;
        }
        if let Fate::Failed { reason, finished } = fate
            && self.earliest_failure.as_ref().is_none_or(|(earliest, _)| finished < earliest)
        {
            self.earliest_failure = Some((*finished, reason.clone()));
        }
        self.fates.insert(rank, (fate.clone(), Instant::now()));
        true
    }

    pub fn learn_standing(&mut self, rank: Rank, standing: Standing) {
        self.standings.insert(rank, standing);
    }

    pub fn fate(&self, rank: Rank) -> Option<&(Fate, Instant)> {
        self.fates.get(&rank)
    }

    pub fn standing(&self, rank: Rank) -> Option<&Standing> {
        self.standings.get(&rank)
    }

    pub fn failure_within(&self, call: u64) -> Option<Error> {
        self.earliest_failure
            .clone()
            .filter(|&(finished, _)| finished <= call)
            .map(|(_, reason)| reason.into())
    }

    pub fn state(&self, rank: Rank, directory: &Directory) -> PeerState {
        match self.fate(rank).map(|(fate, _)| fate) {
            Some(Fate::Failed { reason, .. }) => PeerState::Failed(reason.clone().into()),
            Some(Fate::Left) => PeerState::Gone(format!("rank {rank} left")),
            Some(Fate::Died) => PeerState::Gone(format!("{} died", directory.describe(rank))),
            Some(Fate::Unreachable(cause)) => {
                PeerState::Gone(format!("{} went out of reach ({cause})", directory.describe(rank)))
            }
            None => PeerState::Present {
                finished: self.standing(rank).map_or(0, |it| it.finished),
                slept_in: self
                    .standing(rank)
                    .and_then(|it| it.slept_in)
                    .map(|(call, Called(signature))| (call, signature)),
            },
        }
    }
}

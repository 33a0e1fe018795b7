//! What ranks tell each other outside their calls.

use crate::directory::Directory;
use crate::session::{Message, Reason, as_bytes};
use crate::{Activity, PeerState, Posting};
use ccl_core::{Error, Rank};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::time::Instant;

/// How a rank's part in a communicator has ended. A rank that has failed can still leave or die.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fate {
    /// It gave up, having finished so many collective calls.
    Failed {
        reason: Reason,
        finished: u64,
    },
    Left {
        finished: u64,
    },
    /// Its connections closed, and it had said nothing.
    Died,
    /// It has not answered, for this cause.
    Unreachable(String),
}

/// What every rank hears of, because each passes on what is new to it.
#[derive(Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "news is rare, and soon written")]
pub enum News {
    Fate(Fate),
    /// Its answer to the survey of this number, to which all who hear of it add their own.
    Surveyed(u32, #[serde(with = "as_bytes")] Activity),
    /// Its latest posting, numbered.
    Posted(u32, #[serde(with = "as_bytes")] Posting),
}

/// A message on a line for news.
#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    News(Rank, News),
    /// Some more news has been read.
    Heard,
    Question,
    /// What the rank is doing, and how many packets it has sent to the one that asked.
    Answer(#[serde(with = "as_bytes")] Activity, u32),
}

impl Message for Note {}

/// A rank's answer to a question.
#[derive(Clone, Copy)]
pub struct Standing {
    pub activity: Activity,
    pub sent: u32,
    pub asked: Instant,
}

/// All the news that a rank has had.
#[derive(Default)]
pub struct Bulletin {
    failures: HashMap<Rank, (Fate, Instant)>,
    ends: HashMap<Rank, (Fate, Instant)>,
    pub standings: HashMap<Rank, Standing>,
    pub surveyed: HashMap<Rank, (u32, Activity)>,
    pub postings: HashMap<Rank, (u32, Posting)>,
    /// The number of the latest survey, and when this rank heard of it.
    pub survey: Option<(u32, Instant)>,
    /// Of the ranks that failed, and of those that left, the one that had finished the fewest calls.
    earliest_failure: Option<(u64, Reason)>,
    earliest_leaver: Option<(u64, Rank)>,
    first_loss: Option<Rank>,
}

impl Bulletin {
    /// Returns whether it is new.
    pub fn learn(&mut self, rank: Rank, news: &News) -> bool {
        fn update<T: Copy>(known: &mut HashMap<Rank, (u32, T)>, rank: Rank, latest: (u32, T)) -> bool {
            let is_new = known.get(&rank).is_none_or(|&(number, _)| number < latest.0);
            known.extend(is_new.then_some((rank, latest)));
            is_new
        }
        match *news {
            News::Fate(ref fate) => self.learn_fate(rank, fate),
            News::Surveyed(number, activity) => update(&mut self.surveyed, rank, (number, activity)),
            News::Posted(number, posting) => update(&mut self.postings, rank, (number, posting)),
        }
    }

    fn learn_fate(&mut self, rank: Rank, fate: &Fate) -> bool {
        let known = if let Fate::Failed { .. } = fate { &mut self.failures } else { &mut self.ends };
        // A rank's own word outweighs what others concluded.
        let is_corrected =
            |known: &Fate| matches!((known, fate), (Fate::Died | Fate::Unreachable(_), Fate::Left { .. }));
        if known.get(&rank).is_some_and(|(known, _)| !is_corrected(known)) {
            return false;
        }
        known.insert(rank, (fate.clone(), Instant::now()));
        match *fate {
            Fate::Failed { ref reason, finished }
                if self.earliest_failure.as_ref().is_none_or(|it| finished < it.0) =>
            {
                self.earliest_failure = Some((finished, reason.clone()));
            }
            Fate::Failed { .. } => {}
            Fate::Left { finished } => {
                self.earliest_leaver = self.earliest_leaver.into_iter().chain([(finished, rank)]).min();
                self.first_loss.take_if(|lost| *lost == rank);
            }
            Fate::Died | Fate::Unreachable(_) => _ = self.first_loss.get_or_insert(rank),
        }
        true
    }

    /// All that a rank which has been cut off may have missed. A rank's end comes after its own words.
    pub fn digest(&self) -> impl Iterator<Item = Note> {
        let postings =
            self.postings.iter().map(|(&rank, &(number, it))| Note::News(rank, News::Posted(number, it)));
        let fates = self.failures.iter().chain(&self.ends);
        postings.chain(fates.map(|(&rank, (fate, _))| Note::News(rank, News::Fate(fate.clone()))))
    }

    pub fn fate(&self, rank: Rank) -> Option<&(Fate, Instant)> {
        self.failures.get(&rank).or_else(|| self.ends.get(&rank))
    }

    pub fn is_gone(&self, rank: Rank) -> bool {
        self.ends.contains_key(&rank)
    }

    /// Whether all are not just finishing in good order.
    pub fn is_troubled(&self) -> bool {
        self.first_loss.is_some() || self.earliest_failure.is_some()
    }

    pub fn failure_within(&self, call: u64) -> Option<Error> {
        self.earliest_failure.as_ref().filter(|it| it.0 <= call).map(|(_, reason)| reason.clone().into())
    }

    pub fn leaver_within(&self, call: u64) -> Option<Rank> {
        self.earliest_leaver.filter(|&(finished, _)| finished <= call).map(|(_, rank)| rank)
    }

    /// The first rank that died or went out of reach, and when that became known.
    pub fn first_loss(&self) -> Option<(Rank, Instant)> {
        self.first_loss.map(|rank| (rank, self.ends[&rank].1))
    }

    /// How a rank went that is gone.
    pub fn farewell(&self, rank: Rank, directory: &Directory) -> String {
        match self.ends.get(&rank) {
            Some((Fate::Left { .. }, _)) => format!("rank {rank} left"),
            Some((Fate::Unreachable(cause), _)) => {
                format!("{} went out of reach ({cause})", directory.describe(rank))
            }
            _ => format!("{} died", directory.describe(rank)),
        }
    }

    pub fn state(&self, rank: Rank, directory: &Directory) -> PeerState {
        match self.fate(rank) {
            Some((Fate::Failed { reason, .. }, _)) => PeerState::Failed(reason.clone().into()),
            Some(_) => PeerState::Gone(self.farewell(rank, directory)),
            None => PeerState::Present(self.standings.get(&rank).map(|it| it.activity).unwrap_or_default()),
        }
    }
}

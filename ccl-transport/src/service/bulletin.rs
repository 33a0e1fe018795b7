//! All the news that a rank has had. Ranks have their family's numbers here.

use super::news::{Fate, Item, News, Note};
use crate::{Activity, Posting};
use ccl_core::{Error, Rank};
use std::collections::HashMap;
use std::time::Instant;

/// Each fate comes with the time at which it became known here.
#[derive(Default)]
pub struct Bulletin {
    pub failures: HashMap<Rank, (Fate, Instant)>,
    ends: HashMap<Rank, (Fate, Instant)>,
    /// The ranks that died or went out of reach, the earliest first.
    losses: Vec<Rank>,
    /// How many packets each had sent here when it last answered.
    pub claims: HashMap<Rank, u32>,
    /// By context. A communicator in which nothing has been amiss has none.
    sections: HashMap<u16, Section>,
}

/// What is known of the communicators of one context.
#[derive(Default)]
pub struct Section {
    pub standings: HashMap<Rank, Standing>,
    pub surveyed: HashMap<Rank, (u32, Activity)>,
    pub postings: HashMap<Rank, (u32, Posting)>,
    /// The ranks that have left, the calls that each had finished, and when that became known.
    pub leavers: HashMap<Rank, (u64, Instant)>,
    /// The number of the latest survey, and when this rank heard of it.
    pub survey: Option<(u32, Instant)>,
}

/// A rank's answer to a question.
#[derive(Clone, Copy)]
pub struct Standing {
    pub activity: Activity,
    pub asked: Instant,
}

/// How a rank is in one communicator.
pub enum Word {
    Present(Activity),
    /// With the context in which it did.
    Failed(Error, u16),
    Gone(Fate),
}

impl Bulletin {
    /// Returns whether it is new.
    pub fn learn(&mut self, rank: Rank, news: &News) -> bool {
        match news {
            News::Fate(fate) => self.learn_fate(rank, fate),
            News::Within(context, item) => self.section_mut(*context).learn(rank, item),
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
            Fate::Failed { .. } => {}
            Fate::Left { finished } => {
                self.section_mut(0).learn(rank, &Item::Left { finished });
                self.losses.retain(|&lost| lost != rank);
            }
            Fate::Died | Fate::Unreachable(_) => self.losses.push(rank),
        }
        true
    }

    pub fn section(&self, context: u16) -> Option<&Section> {
        self.sections.get(&context)
    }

    pub fn section_mut(&mut self, context: u16) -> &mut Section {
        self.sections.entry(context).or_default()
    }

    /// All that a rank which has been cut off may have missed. A rank's end comes after its own words.
    pub fn digest(&self) -> impl Iterator<Item = Note> {
        let items = self.sections.iter().flat_map(|(&context, section)| {
            let postings = section.postings.iter().map(|(&rank, it)| (rank, Item::Posted(it.0, it.1)));
            let leavers = section.leavers.iter().map(|(&rank, it)| (rank, Item::Left { finished: it.0 }));
            postings.chain(leavers).map(move |(rank, item)| Note::News(rank, News::Within(context, item)))
        });
        let fates = self.failures.iter().chain(&self.ends);
        items.chain(fates.map(|(&rank, (fate, _))| Note::News(rank, News::Fate(fate.clone()))))
    }

    pub fn fate(&self, rank: Rank) -> Option<&(Fate, Instant)> {
        self.failures.get(&rank).or_else(|| self.ends.get(&rank))
    }

    /// The error with which a rank gave up, and the context in which it did.
    pub fn failure(&self, rank: Rank) -> Option<(Error, u16)> {
        let (Fate::Failed { reason, context, .. }, _) = self.failures.get(&rank)? else { return None };
        Some((reason.clone().into(), *context))
    }

    /// Whether a rank has gone from the whole family.
    pub fn is_gone(&self, rank: Rank) -> bool {
        self.ends.contains_key(&rank)
    }

    /// Whether all are not just finishing in good order.
    pub fn is_troubled(&self) -> bool {
        !self.losses.is_empty() || !self.failures.is_empty()
    }

    pub fn losses(&self) -> impl Iterator<Item = (Rank, &(Fate, Instant))> {
        self.losses.iter().map(|&rank| (rank, &self.ends[&rank]))
    }

    pub fn standing(&self, rank: Rank, context: u16) -> Option<&Standing> {
        self.section(context)?.standings.get(&rank)
    }

    /// Since when a rank is known to have left the communicator of `context`, and the calls that it had finished.
    pub fn left_since(&self, rank: Rank, context: u16) -> Option<(u64, Instant)> {
        self.section(context)?.leavers.get(&rank).copied()
    }

    pub fn word_of(&self, rank: Rank, context: u16) -> Word {
        if let Some((error, origin)) = self.failure(rank) {
            return Word::Failed(error, origin);
        }
        match (self.ends.get(&rank), self.left_since(rank, context), self.standing(rank, context)) {
            (Some((end, _)), ..) => Word::Gone(end.clone()),
            // Its connections stay, so only its count of packets can tell when the last of them has come.
            (_, Some((finished, since)), Some(it)) if it.asked > since => Word::Gone(Fate::Left { finished }),
            (.., standing) => Word::Present(standing.map(|it| it.activity).unwrap_or_default()),
        }
    }
}

impl Section {
    fn learn(&mut self, rank: Rank, item: &Item) -> bool {
        fn update<T: Copy>(known: &mut HashMap<Rank, (u32, T)>, rank: Rank, latest: (u32, T)) -> bool {
            let is_new = known.get(&rank).is_none_or(|&(number, _)| number < latest.0);
            known.extend(is_new.then_some((rank, latest)));
            is_new
        }
        match *item {
            Item::Surveyed(number, activity) => update(&mut self.surveyed, rank, (number, activity)),
            Item::Posted(number, posting) => update(&mut self.postings, rank, (number, posting)),
            Item::Left { finished } => {
                let is_new = !self.leavers.contains_key(&rank);
                self.leavers.extend(is_new.then(|| (rank, (finished, Instant::now()))));
                is_new
            }
        }
    }
}

//! What ranks tell each other outside their calls.

use crate::session::{Message, Reason, as_bytes};
use crate::{Activity, Posting};
use ccl_core::Rank;
use serde::{Deserialize, Serialize};

/// How a rank's part in a family has ended. A rank that has failed can still leave or die.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fate {
    /// It gave up in the communicator of this context, having finished so many collective calls there.
    Failed { reason: Reason, context: u16, finished: u64 },
    /// It had finished so many in the communicator that joined.
    Left { finished: u64 },
    /// Its connections closed, and it had said nothing.
    Died,
    /// It has not answered, for this cause.
    Unreachable(String),
}

impl Fate {
    /// How a rank went that is gone. `describe` names it with its process.
    pub fn farewell(&self, rank: Rank, describe: impl Fn() -> String) -> String {
        match self {
            Self::Left { .. } => format!("rank {rank} left"),
            Self::Unreachable(cause) => format!("{} went out of reach ({cause})", describe()),
            Self::Died | Self::Failed { .. } => format!("{} died", describe()),
        }
    }
}

/// What every rank hears of, because each passes on what is new to it.
#[derive(Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "news is rare, and soon written")]
pub enum News {
    Fate(Fate),
    /// It concerns only the communicator of this context.
    Within(u16, Item),
}

#[derive(Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "news is rare, and soon written")]
pub enum Item {
    /// Its answer to the survey of this number, to which all who hear of it add their own.
    Surveyed(u32, #[serde(with = "as_bytes")] Activity),
    /// Its latest posting, numbered.
    Posted(u32, #[serde(with = "as_bytes")] Posting),
    /// It has left, and goes on in others. News costs the whole family, so of a child this is told only on demand.
    Left { finished: u64 },
}

/// A message on a line for news.
#[derive(Clone, Serialize, Deserialize)]
pub enum Note {
    News(Rank, News),
    /// Some more news has been read.
    Heard,
    /// About the communicator of this context.
    Question(u16),
    /// What the rank is doing there, and how many packets it has sent in all to the one that asked.
    Answer(u16, #[serde(with = "as_bytes")] Activity, u32),
    TimeWanted,
    /// What the rank's monotonic clock shows.
    Time(u64),
}

impl Message for Note {}

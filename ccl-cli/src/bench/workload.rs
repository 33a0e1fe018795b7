//! What is timed, and how its sizes and bandwidth are counted.

use ccl::{Collective, DataType, Op, Rank};
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workload {
    Collective(Collective),
    /// Each rank sends to the next and receives from the one before.
    SendRecv,
}

impl Workload {
    pub fn all() -> impl Iterator<Item = Self> {
        let collectives = Collective::ALL.iter().filter(|collective| !collective.is_point_to_point());
        collectives.copied().map(Self::Collective).chain([Self::SendRecv])
    }

    pub fn collective(self) -> Option<Collective> {
        match self {
            Self::Collective(collective) => Some(collective),
            Self::SendRecv => None,
        }
    }

    pub fn is(self, collective: Collective) -> bool {
        self == Self::Collective(collective)
    }

    pub fn reduces(self) -> bool {
        self.collective().is_some_and(Collective::reduces)
    }

    pub fn is_rooted(self) -> bool {
        self.collective().is_some_and(Collective::is_rooted)
    }

    pub fn works_in_place(self) -> bool {
        self != Self::SendRecv && !self.is(Collective::Barrier)
    }

    /// How many blocks the larger buffer has.
    pub fn blocks(self, ranks: usize) -> usize {
        use Collective::*;
        match self.collective().map(Collective::even) {
            Some(Allgather | ReduceScatter | Alltoall | Gather | Scatter) => ranks,
            _ => 1,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective(collective) => collective.fmt(f),
            Self::SendRecv => f.write_str("sendrecv"),
        }
    }
}

impl FromStr for Workload {
    type Err = String;

    /// Also takes the names of nccl-tests' programs, such as `all_reduce_perf`.
    fn from_str(text: &str) -> Result<Self, String> {
        let letters = |name: &str| name.to_lowercase().trim_end_matches("_perf").replace(['_', '-'], "");
        Self::all().find(|workload| letters(&workload.to_string()) == letters(text)).ok_or_else(|| {
            format!(
                "expected one of {}",
                Vec::from_iter(Self::all().map(|known| known.to_string())).join(", ")
            )
        })
    }
}

/// One row of the table. It is the same on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub workload: Workload,
    pub data_type: DataType,
    pub op: Op,
    pub root: Rank,
    /// The elements in a block, or their mean where blocks are uneven.
    pub count: usize,
    pub ranks: usize,
}

impl Case {
    /// The elements in the larger buffer.
    pub fn total(&self) -> usize {
        self.count * self.workload.blocks(self.ranks)
    }

    pub fn bytes(&self) -> usize {
        self.total() * self.data_type.size()
    }

    /// The length of each block of `rank`'s larger buffer. Uneven ones are long and short by turns.
    pub fn block_counts(&self, rank: Rank) -> Vec<usize> {
        let uneven = self.workload.collective().is_some_and(Collective::is_uneven);
        let skew = if uneven { self.count.div_ceil(2) } else { 0 };
        // Two ranks send each other equal counts, as alltoallv in place requires.
        let shift = if self.workload.is(Collective::Alltoallv) { rank } else { 0 };
        let length = |block: usize| match (block + shift) % self.ranks {
            odd if odd % 2 == 1 => self.count - skew,
            unpaired if unpaired + 1 == self.ranks => self.count,
            _ => self.count + skew,
        };
        (0..self.workload.blocks(self.ranks)).map(length).collect()
    }

    /// The bus bandwidth over the algorithm bandwidth: how much of the size must cross a rank's link.
    pub fn bus_factor(&self) -> f64 {
        use Collective::*;
        let ranks = self.ranks as f64;
        let sent_by = |rank: Rank| 1.0 - self.block_counts(rank)[rank] as f64 / self.total().max(1) as f64;
        match self.workload.collective().map(Collective::even) {
            Some(Allreduce) => 2.0 * (ranks - 1.0) / ranks,
            Some(Allgather | ReduceScatter | Alltoall) => (0..self.ranks).map(sent_by).sum::<f64>() / ranks,
            Some(Gather | Scatter) => sent_by(self.root),
            _ => 1.0,
        }
    }
}

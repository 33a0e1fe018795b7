//! What is said while joining.

use super::table::{Host, Table};
use crate::session::{Message, Reason, as_bytes};
use crate::shm::lobby::Introduction;
use ccl_core::{Error, ErrorKind, MAX_RANKS, Rank, RankList, Result};
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind::*};
use std::net::IpAddr;
use std::time::Duration;

/// Who a rank says it is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub rank: Rank,
    pub size: usize,
    pub is_isolated: bool,
    /// Whether the meeting point runs in its process.
    pub keeps_point: bool,
}

/// From a rank to its host's leader.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hello {
    pub claim: Claim,
    /// How long it waits for the others.
    pub timeout: Duration,
    #[serde(with = "as_bytes")]
    pub introduction: Introduction,
}

impl Message for Hello {}

/// From a leader to the meeting point.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A rank has come to this host. The first is the leader itself.
    Arrived(Claim),
    /// Asks for [`Notice::Absent`].
    WhoIsAbsent,
    /// How this host's ranks are reached.
    Entry(Box<Host>),
    Refused(Reason),
    Done,
}

impl Message for Report {
    const MOST_BYTES: usize = Table::MOST_BYTES;
}

/// From the meeting point to a leader.
#[derive(Clone, Serialize, Deserialize)]
pub enum Notice {
    /// The point runs in this rank's process.
    KeptBy(Rank),
    Absent(Vec<Rank>),
    /// All have come. The point knows the leader's host by this address.
    Complete(Option<IpAddr>),
    /// The table is on its way, through other leaders if not from here.
    Coming,
    Table(Table),
    Refused(Reason),
}

impl Message for Notice {
    const MOST_BYTES: usize = Table::MOST_BYTES;
}

/// Which ranks have come.
#[derive(Default)]
pub struct Roll {
    first: Option<Claim>,
    is_present: Vec<bool>,
    count: usize,
}

impl Roll {
    /// Fails if the claim contradicts an earlier one.
    pub fn admit(&mut self, claim: Claim) -> Result<()> {
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidUsage, message));
        let Claim { rank, size, is_isolated, .. } = claim;
        if rank >= size || size > MAX_RANKS {
            return invalid(format!("rank {rank} joined as one of {size} ranks"));
        }
        let first = *self.first.get_or_insert(claim);
        self.is_present.resize(first.size, false);
        if first.size != size {
            return invalid(format!(
                "rank {rank} joined as one of {size} ranks, and rank {} as one of {}",
                first.rank, first.size
            ));
        }
        if first.is_isolated != is_isolated {
            return invalid(format!("CCL_ATL_SHM differs between rank {} and rank {rank}", first.rank));
        }
        if std::mem::replace(&mut self.is_present[rank], true) {
            return invalid(format!("rank {rank} joined twice"));
        }
        self.count += 1;
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.count > 0 && self.count == self.is_present.len()
    }

    pub fn absent(&self) -> RankList {
        RankList((0..self.is_present.len()).filter(|&rank| !self.is_present[rank]).collect())
    }
}

pub fn died(rank: Rank) -> Error {
    Error::new(ErrorKind::PeerLost, format_args!("rank {rank} died while joining"))
}

/// What it means that a connection to `rank` has ended for this cause.
pub fn lost(rank: Rank, cause: &io::Error) -> Error {
    match cause.kind() {
        UnexpectedEof | ConnectionReset | BrokenPipe => died(rank),
        _ => Error::new(
            ErrorKind::PeerLost,
            format_args!("rank {rank} went out of reach while joining: {cause}"),
        ),
    }
}

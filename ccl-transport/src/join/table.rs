//! What every rank of a communicator that spans hosts learns about all others.

use crate::key::Key;
use crate::machine::Placement;
use crate::net::interfaces::Route;
use crate::session::{Message, as_bytes};
use ccl_core::{MAX_RANKS, Rank};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use std::ops::Range;

/// How to reach one rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub rank: Rank,
    pub pid: u32,
    /// The NUMA node that it is confined to.
    pub node: Option<u32>,
    /// Where its service listens, on all its host's addresses.
    pub port: u16,
    /// The addresses through which it sends TCP data, nearest first, and the connections through each.
    pub routes: Vec<Route>,
    pub connections: u8,
    pub offer: Offer,
    /// The speed of the NICs that the offer is for, or 0 if that is unknown.
    pub bits_per_second: u64,
    /// Whether the user named the transport, so that no other may take its place.
    pub insists: bool,
}

impl Message for Card {
    const MOST_BYTES: usize = 8 << 10;
}

/// How a rank would carry data between hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Offer {
    Tcp,
    Ofi { provider: String, is_rdma: bool, addresses: Vec<Vec<u8>> },
    Mpi { world_rank: Rank },
}

impl Offer {
    /// Ranks can use their offers if these are equal.
    pub fn name(&self) -> String {
        match self {
            Self::Tcp => "TCP".into(),
            Self::Ofi { provider, .. } => format!("libfabric's {provider}"),
            Self::Mpi { .. } => crate::fabric::mpi::NETWORK.into(),
        }
    }
}

/// The ranks that found each other through one abstract Unix socket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub boot_id: String,
    /// Of its ranks together.
    #[serde(with = "as_bytes")]
    pub placement: Placement,
    /// The likeliest first.
    pub addresses: Vec<IpAddr>,
    /// Where its leader awaits the table.
    pub table_port: u16,
    /// In rank order.
    pub cards: Vec<Card>,
}

impl Host {
    pub fn first_rank(&self) -> Rank {
        self.cards.first().map_or(0, |card| card.rank)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    /// Drawn for this communicator, so that its keys are new even if its id is not.
    pub salt: Key,
    /// In the order of their lowest ranks.
    pub hosts: Vec<Host>,
}

impl Message for Table {
    const MOST_BYTES: usize = MAX_RANKS * Card::MOST_BYTES;
}

impl Table {
    /// The hosts to which `host`, or with `None` the meeting point, passes the table on. None sends it more than twice.
    pub fn heirs(&self, host: Option<usize>) -> Range<usize> {
        let first = host.map_or(0, |host| 2 * host + 2);
        first.min(self.hosts.len())..(first + 2).min(self.hosts.len())
    }
}

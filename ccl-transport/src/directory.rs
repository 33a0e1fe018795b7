//! One rank's view of the table of all hosts: who is where, and how to get there.

use crate::join::table::{Card, Host, Offer, Table};
use crate::key::Key;
use crate::machine::{Machine, Placement};
use crate::net::dial::{self, Path};
use crate::net::interfaces::{self, Interface, Route};
use crate::process;
use ccl_core::{Error, ErrorKind, Network, Rank, Result, Seat, Topology};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// The most TCP connections between two ranks.
const MOST_RAILS: usize = 32;

pub struct Directory {
    rank: Rank,
    key: Key,
    hosts: Vec<Host>,
    /// For each rank, its host and its place among that host's cards.
    places: Vec<(usize, usize)>,
    interfaces: Vec<Interface>,
}

impl Directory {
    /// Fails unless the table has one usable card for each rank, all in order.
    pub fn new(Table { salt, hosts }: Table, rank: Rank, size: usize, id_key: &Key) -> Result<Self> {
        let mut places = BTreeMap::new();
        let cards = hosts
            .iter()
            .enumerate()
            .flat_map(|(h, host)| host.cards.iter().enumerate().map(move |(c, card)| (card, (h, c))));
        let is_sound = cards.into_iter().all(|(card, place)| {
            card.rank < size
                && !card.routes.is_empty()
                && card.connections > 0
                && places.insert(card.rank, place).is_none()
        });
        let is_ordered = hosts.is_sorted_by_key(Host::first_rank)
            && hosts
                .iter()
                .all(|host| !host.cards.is_empty() && host.cards.is_sorted_by_key(|card| card.rank));
        if !is_sound || !is_ordered || places.len() != size {
            return Err(Error::new(ErrorKind::InvalidUsage, "the hosts disagree on which ranks have joined"));
        }
        let key = id_key.derive(&[b"links", &salt.name()]);
        Ok(Self { rank, key, hosts, places: places.into_values().collect(), interfaces: interfaces::all()? })
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.places.len()
    }

    pub fn card(&self, rank: Rank) -> &Card {
        &self.host(rank).cards[self.places[rank].1]
    }

    pub fn own_card(&self) -> &Card {
        self.card(self.rank)
    }

    /// In rank order.
    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        (0..self.size()).map(|rank| self.card(rank))
    }

    fn host(&self, rank: Rank) -> &Host {
        &self.hosts[self.places[rank].0]
    }

    /// The addresses of a rank's host.
    pub fn addresses(&self, rank: Rank) -> &[IpAddr] {
        &self.host(rank).addresses
    }

    /// The ranks on a rank's host.
    pub fn host_mates(&self, rank: Rank) -> impl Iterator<Item = Rank> {
        self.host(rank).cards.iter().map(|card| card.rank)
    }

    /// A rank, as errors name it.
    pub fn describe(&self, rank: Rank) -> String {
        self.describe_as(rank, rank)
    }

    /// The same in a communicator that knows it as `name`.
    pub fn describe_as(&self, rank: Rank, name: Rank) -> String {
        process::describe(name, self.card(rank).pid.into(), &self.host(rank).name)
    }

    /// What a caller must prove to `rank`. Each has its own, so an address that leads to another gives no connection.
    pub fn key_of(&self, rank: Rank) -> Key {
        self.key.derive(&[b"rank", &rank.to_le_bytes()])
    }

    /// A secret of this communicator alone, for its roster.
    pub fn roster_key(&self) -> Key {
        self.key.derive(&[b"roster"])
    }

    /// Tells the communicator's packets from all others on a fabric.
    pub fn tag(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.key.derive(&[b"tag"]).name()[..8])
    }

    pub fn world_ranks(&self) -> Result<Vec<Rank>> {
        let of_card =
            |card: &Card| if let Offer::Mpi { world_rank } = card.offer { Some(world_rank) } else { None };
        let ranks: Vec<_> = self.cards().filter_map(of_card).collect();
        if BTreeSet::from_iter(&ranks).len() != self.size() {
            return Err(Error::new(
                ErrorKind::InvalidUsage,
                "CCL_ATL_TRANSPORT is mpi, but the ranks are not separate processes of one MPI job",
            ));
        }
        Ok(ranks)
    }

    /// The ranks that this one passes news to and gets it from: at most six.
    ///
    /// A ring keeps the graph whole when some die, and de Bruijn's edges keep its paths to the logarithm of the ranks.
    pub fn neighbours(&self) -> BTreeSet<Rank> {
        let (own, size) = (self.rank, self.size());
        let all = [own + 1, own + size - 1, 2 * own, 2 * own + 1, own / 2, (own + size) / 2];
        all.into_iter().map(|peer| peer % size).filter(|&peer| peer != own).collect()
    }

    /// How many TCP connections carry data between this rank and `peer`. Both get the same number.
    pub fn rails(&self, peer: Rank) -> usize {
        let (own, other) = (self.own_card(), self.card(peer));
        (own.routes.len().max(other.routes.len()) * usize::from(own.connections.max(other.connections)))
            .min(MOST_RAILS)
    }

    /// The ways to `peer`'s service: first between the two NICs of a rail, if one is given, and then any that may work.
    pub fn paths(&self, peer: Rank, rail: Option<usize>) -> Vec<Path> {
        let (port, host) = (self.card(peer).port, self.host(peer));
        if self.places[peer].0 == self.places[self.rank].0 {
            return vec![Path { from: None, to: (Route::LOOPBACK.address, port).into() }];
        }
        let ends = rail.map(|rail| self.rail_ends(peer, rail));
        let addresses = ends.map(|(_, to)| to).into_iter().chain(host.addresses.iter().copied());
        let mut paths = dial::paths(addresses, port, &self.interfaces);
        if let (Some((from, to)), Some(&first)) = (ends, paths.first())
            && self.own_card().routes.len() > 1
            && first.to.ip() == to
        {
            paths.insert(0, Path { from: Some(from), ..first });
        }
        paths
    }

    /// This rank's address on a rail, and the peer's. The lower rank's NICs take turns, each with its match.
    fn rail_ends(&self, peer: Rank, rail: usize) -> (IpAddr, IpAddr) {
        let (lower, higher) = (self.rank.min(peer), self.rank.max(peer));
        let in_turn = |rank| {
            let routes = &self.card(rank).routes;
            routes.iter().cycle().skip(rail % routes.len()).take(routes.len())
        };
        let near = in_turn(lower).next().expect("a card has a route");
        let mut candidates =
            in_turn(higher).map(|route| route.address).chain(self.host(higher).addresses.iter().copied());
        let far =
            candidates.clone().find(|&address| near.covers(address)).or(candidates.next()).expect("likewise");
        if self.rank == lower { (near.address, far) } else { (far, near.address) }
    }

    /// The speed of the slowest host's NICs together, if all are known.
    pub fn host_bits_per_second(&self) -> Option<u64> {
        let of_host = |host: &Host| host.cards.iter().map(|card| card.bits_per_second).max();
        self.hosts.iter().filter_map(of_host).min().filter(|&bits| bits >= 8)
    }

    /// Hosts that are containers on one kernel share its cores.
    fn machines(&self) -> BTreeMap<&str, Machine> {
        let mut by_kernel = BTreeMap::<_, (usize, Vec<Placement>)>::new();
        for host in &self.hosts {
            let (ranks, placements) = by_kernel.entry(&*host.boot_id).or_default();
            *ranks += host.cards.len();
            placements.push(host.placement);
        }
        by_kernel
            .into_iter()
            .map(|(kernel, (ranks, placements))| (kernel, Machine::new(ranks, &placements)))
            .collect()
    }

    pub fn machine(&self) -> Machine {
        self.machines()[&*self.host(self.rank).boot_id]
    }

    /// With `is_isolated`, each rank counts as a host.
    pub fn topology(&self, is_isolated: bool, network: Network) -> Topology {
        let seat = |card: &Card| Seat {
            host: if is_isolated { card.rank } else { self.places[card.rank].0 } as u32,
            node: card.node,
        };
        let seats: Vec<_> = self.cards().map(seat).collect();
        let cores = self.machines().values().map(|machine| machine.cores.min(machine.ranks)).sum();
        let placements: Vec<_> = self.hosts.iter().map(|host| host.placement).collect();
        Topology::across(&seats, cores, Placement::merged(&placements).caches(), network)
    }
}

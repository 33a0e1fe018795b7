//! What all ranks of a communicator know, identically, about where they run.

use crate::Rank;
use std::collections::BTreeMap;
use std::time::Duration;

/// The sizes, in bytes, of the data caches that one core uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Caches {
    /// The first level.
    pub l1: usize,
    /// The second level.
    pub l2: usize,
    /// The last level, which cores share.
    pub last: usize,
    /// How many CPUs share the last level.
    pub sharers: usize,
}

/// Where a rank runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Its host. Hosts are numbered from 0, in the order of their lowest ranks.
    pub host: u32,
    /// Its NUMA node, or `None` where it may run on several.
    pub node: Option<u32>,
}

/// What messages between hosts cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// How long a short message is on its way.
    pub latency: Duration,
    /// The CPU time that it takes to send a message, or to receive one.
    pub overhead: Duration,
    /// What one host's NICs carry together, in each direction.
    pub bytes_per_second: u64,
}

impl Network {
    /// Typical of the kernel's TCP on 25 Gbit/s Ethernet.
    pub const TCP: Self = Self {
        latency: Duration::from_micros(15),
        overhead: Duration::from_micros(3),
        bytes_per_second: 3_125_000_000,
    };

    /// Typical of TCP between containers on one machine.
    pub const LOOPBACK: Self = Self {
        latency: Duration::from_micros(1),
        overhead: Duration::from_micros(2),
        bytes_per_second: 10_000_000_000,
    };

    /// Typical of a 200 Gbit/s RDMA fabric.
    pub const RDMA: Self = Self {
        latency: Duration::from_nanos(1500),
        overhead: Duration::from_nanos(250),
        bytes_per_second: 25_000_000_000,
    };
}

/// The ranks of a communicator, and the machines under them.
///
/// Groups and hosts fix the order of every reduction: see [`groups`](Self::groups).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    hosts: Vec<Vec<Rank>>,
    /// By rank.
    seats: Vec<Seat>,
    groups: Vec<Vec<Rank>>,
    /// Where each host's groups start, and where the last one's end.
    first_groups: Vec<usize>,
    cores: usize,
    caches: Caches,
    network: Network,
}

impl Topology {
    /// The most ranks in a group: as many as one pass of a kernel reads at full speed.
    pub const MAX_GROUP: usize = 8;

    /// Ranks on one host. `nodes` has each rank's NUMA node, or `None` where it may run on several. `cores` is
    /// how many the ranks can use together.
    pub fn new(nodes: &[Option<u32>], cores: usize, caches: Caches) -> Self {
        let seats: Vec<_> = nodes.iter().map(|&node| Seat { host: 0, node }).collect();
        Self::across(&seats, cores, caches, Network::TCP)
    }

    /// Ranks on any number of hosts, one for each seat. `cores` is how many all ranks can use together.
    ///
    /// # Panics
    /// If the hosts are not numbered in the order of their lowest ranks.
    pub fn across(seats: &[Seat], cores: usize, caches: Caches, network: Network) -> Self {
        let mut hosts = Vec::<Vec<Rank>>::new();
        for (rank, host) in seats.iter().map(|seat| seat.host as usize).enumerate() {
            assert!(host <= hosts.len(), "hosts are numbered in the order of their lowest ranks");
            hosts.resize(hosts.len().max(host + 1), Vec::new());
            hosts[host].push(rank);
        }
        let (mut groups, mut first_groups) = (Vec::new(), vec![0]);
        for ranks in &hosts {
            groups.extend(form_groups(ranks, seats));
            first_groups.push(groups.len());
        }
        Self { hosts, seats: seats.to_vec(), groups, first_groups, cores, caches, network }
    }

    /// That of some of the ranks, numbered in the order given. They keep their share of the cores.
    pub fn among(&self, ranks: &[Rank]) -> Self {
        let mut hosts = BTreeMap::new();
        let seat = |&rank: &Rank| {
            let (seat, next) = (self.seats[rank], hosts.len() as u32);
            Seat { host: *hosts.entry(seat.host).or_insert(next), ..seat }
        };
        let (seats, cores) = (Vec::from_iter(ranks.iter().map(seat)), self.cores * ranks.len() / self.size());
        Self::across(&seats, cores.max(1), self.caches, self.network)
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.seats.len()
    }

    /// Each host's ranks, in rising order.
    pub fn hosts(&self) -> &[Vec<Rank>] {
        &self.hosts
    }

    /// The host that `rank` runs on.
    #[inline]
    pub fn host_of(&self, rank: Rank) -> usize {
        self.seats[rank].host as usize
    }

    /// The groups, host after host. Each has ranks that share a NUMA node, in rising order, or all of a host's
    /// ranks if they fit one group.
    ///
    /// A reduction folds each group from left to right. It then folds the results of each host's groups in
    /// adjacent pairs, level by level, and an odd one out moves up a level unchanged. It folds the hosts' results
    /// in the same way.
    pub fn groups(&self) -> &[Vec<Rank>] {
        &self.groups
    }

    /// The groups of one host.
    pub fn groups_on(&self, host: usize) -> &[Vec<Rank>] {
        &self.groups[self.first_groups[host]..self.first_groups[host + 1]]
    }

    /// Whether ranks outnumber the cores that they can use, so that a waiting rank holds another up.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.size() > self.cores
    }

    /// The cores that the ranks can use together.
    pub fn cores(&self) -> usize {
        self.cores
    }

    /// The smallest caches that any rank has.
    pub fn caches(&self) -> Caches {
        self.caches
    }

    /// What messages between hosts cost. It means nothing where there is one host.
    pub fn network(&self) -> Network {
        self.network
    }
}

/// The groups of the host that has `ranks`.
fn form_groups(ranks: &[Rank], seats: &[Seat]) -> Vec<Vec<Rank>> {
    let mut by_node = BTreeMap::<_, Vec<Rank>>::new();
    for &rank in ranks {
        // Ranks that fit one group gain more from one hop than from staying on their nodes.
        by_node.entry(seats[rank].node.filter(|_| ranks.len() > Topology::MAX_GROUP)).or_default().push(rank);
    }
    let even_groups = |ranks: &Vec<Rank>| {
        let count = ranks.len().div_ceil(Topology::MAX_GROUP);
        let start = |group: usize| group * ranks.len() / count;
        (0..count).map(|group| ranks[start(group)..start(group + 1)].to_vec()).collect::<Vec<_>>()
    };
    by_node.values().flat_map(even_groups).collect()
}

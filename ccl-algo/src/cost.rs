//! How long a call takes, in closed form.
//!
//! Every transfer of a schedule moves one block, so a few counts describe an algorithm: the hops on the longest
//! way of a block, and the blocks that the busiest link and the busiest rank must handle. The first fragment takes
//! that whole way, and the rest follow as fast as the busiest part allows.

use crate::hierarchy::block_count;
use crate::route::FEW_HOSTS;
use ccl_core::{Algorithm, Collective, Network, Topology};
use std::time::Duration;

/// What a message through shared memory costs. Its rate is that of one core, and holds for every pass over data.
pub const SHARED_MEMORY: Network = Network {
    latency: Duration::from_nanos(100),
    overhead: Duration::from_nanos(50),
    bytes_per_second: 10_000_000_000,
};

/// The bytes in one message of a long transfer.
pub const FRAGMENT: usize = 128 << 10;

/// The little about a topology that times depend on.
pub struct Model {
    network: Network,
    cores: usize,
    ranks: usize,
    hosts: usize,
    /// The ranks on the host that has fewest, and on the one that has most.
    fewest: usize,
    most: usize,
    /// The most groups on a host.
    groups: usize,
}

/// What an algorithm asks of the machines, in blocks.
#[derive(Clone, Copy, Default)]
struct Load {
    /// The blocks that the bytes of the call's count are cut into.
    cut: f64,
    /// The hops between hosts on a block's longest way, and those within hosts.
    hops: f64,
    local_hops: f64,
    /// What the busiest link carries one way.
    link: f64,
    /// What the busiest rank sends to other hosts and receives from them, and its passes over local data.
    remote: f64,
    local: f64,
    /// What all links carry together.
    total: f64,
}

impl Model {
    /// The model of one communicator.
    pub fn new(topology: &Topology) -> Self {
        let (hosts, sizes) = (topology.hosts().len(), topology.hosts().iter().map(Vec::len));
        Self {
            network: topology.network(),
            cores: topology.cores(),
            ranks: topology.size(),
            hosts,
            fewest: sizes.clone().min().unwrap_or(1),
            most: sizes.max().unwrap_or(1),
            groups: (0..hosts).map(|host| topology.groups_on(host).len()).max().unwrap_or(1),
        }
    }

    /// The most ranks that lie on other hosts than one rank's.
    pub fn remote_ranks(&self) -> usize {
        self.ranks - self.fewest
    }

    /// The time of a call whose count covers `bytes`, and whose accumulators are `widening` times as wide as its
    /// elements. `algorithm` is one [`of`](Algorithm::of) the collective.
    pub fn time(
        &self,
        collective: Collective,
        algorithm: Algorithm,
        bytes: usize,
        widening: usize,
    ) -> Duration {
        let load = self.load(collective, algorithm);
        let widening = match (collective.even(), algorithm) {
            _ if !collective.reduces() || self.ranks == 2 => 1.0,
            (Collective::ReduceScatter, Algorithm::Flat) => 1.0,
            (_, Algorithm::RecursiveDoubling) | (Collective::Reduce | Collective::ReduceScatter, _) => {
                widening as f64
            }
            // Accumulators go up, and elements come down.
            _ => (1.0 + widening as f64) / 2.0,
        };
        let block = if collective == Collective::Barrier { 0.0 } else { bytes as f64 * widening / load.cut };
        let fragments = (block / FRAGMENT as f64).ceil().max(1.0);
        // For one fragment: its time on a link, and the CPU time at one end of a transfer.
        let moving = |network: Network| block / fragments / network.bytes_per_second as f64;
        let handling = |network: Network| network.overhead.as_secs_f64() + moving(SHARED_MEMORY);
        let (wire, remote, local) = (moving(self.network), handling(self.network), handling(SHARED_MEMORY));

        let way = load.hops * (self.network.latency.as_secs_f64() + wire + 2.0 * remote)
            + load.local_hops * (SHARED_MEMORY.latency.as_secs_f64() + 2.0 * local);
        // What a part must do, less what lies on that way already.
        let beyond = |blocks: f64, on_way: f64| (blocks * fragments - on_way).max(0.0);
        let link = beyond(load.link, load.hops) * wire;
        let rank =
            beyond(load.remote, 2.0 * load.hops) * remote + beyond(load.local, load.local_hops) * local;
        let all_cores = load.total * fragments * 2.0 * remote / self.cores as f64;
        Duration::try_from_secs_f64((way + link.max(rank)).max(all_cores)).unwrap_or(Duration::MAX)
    }

    fn load(&self, collective: Collective, algorithm: Algorithm) -> Load {
        use {Algorithm::*, Collective::*};
        let [ranks, hosts, fewest, most] = [self.ranks, self.hosts, self.fewest, self.most].map(|n| n as f64);
        let (afar, levels) = (ranks - fewest, levels(self.hosts));
        // Reducing over a host to its leader, and the leader's passes for that.
        let climb = if self.most > 1 { 1.0 + self::levels(self.groups) } else { 0.0 };
        let gathering = most.min(Topology::MAX_GROUP as f64) + climb - 1.0;
        let descent = climb.min(2.0);
        let one = Load { cut: 1.0, ..Load::default() };
        let crosses = hosts.min(2.0) - 1.0;
        let flat = |link, remote, local, total| Load {
            hops: crosses,
            local_hops: 1.0 - crosses,
            link,
            remote,
            local,
            total,
            ..one
        };
        let tree = |hops, local_hops, fan: f64, local| Load {
            hops,
            local_hops,
            link: fan,
            remote: fan,
            local,
            total: hosts - 1.0,
            ..one
        };
        match (collective.even(), algorithm) {
            (Allreduce | Barrier, RecursiveDoubling) => Load {
                local_hops: if self.hosts > 1 { climb + descent } else { climb },
                remote: 2.0 * levels,
                total: hosts * levels,
                ..tree(levels, 0.0, levels, gathering + levels)
            },
            (Allreduce | Barrier, Tree | DoubleTree) => {
                let [up, down] = [Reduce, Broadcast].map(|half| self.load(half, algorithm));
                Load {
                    hops: up.hops + down.hops,
                    local_hops: up.local_hops + down.local_hops,
                    link: up.link.max(down.link)
                        * if algorithm == DoubleTree && self.hosts > 2 { 2.0 } else { 1.0 },
                    remote: up.remote + down.remote,
                    local: up.local + down.local,
                    total: up.total + down.total,
                    ..up
                }
            }
            (Reduce, Tree) => tree(levels, climb, levels, gathering + levels),
            (Broadcast, Tree) => tree(levels, descent, levels, 1.0),
            (Reduce | Broadcast, DoubleTree) => {
                let passes = if collective == Reduce { gathering + 1.0 } else { 1.0 };
                let local_hops = if self.hosts > 1 { climb } else { self::levels(self.ranks) };
                let remote = crosses * if self.hosts > 2 { 4.0 } else { 2.0 };
                Load {
                    cut: 2.0,
                    remote,
                    total: 2.0 * (hosts - 1.0),
                    ..tree(levels, local_hops, 2.0 * crosses, 2.0 * passes)
                }
            }
            (Allreduce | Reduce | Broadcast, Blockwise) => self.blockwise(collective),
            (Allgather | ReduceScatter, Hierarchical) => {
                let is_star = self.hosts <= FEW_HOSTS;
                let remote = afar / fewest + if is_star { hosts - 1.0 } else { afar / fewest };
                let local = if collective.reduces() { 2.0 * ranks } else { ranks };
                Load {
                    hops: if is_star { crosses } else { levels },
                    local_hops: climb.min(1.0),
                    ..flat(afar.max(most * (hosts - 1.0)), remote, local, ranks * (hosts - 1.0))
                }
            }
            (Broadcast, Ring) => {
                Load { remote: 2.0 * crosses, ..tree(hosts - 1.0, ranks - hosts, crosses, 2.0) }
            }
            (_, Ring) => {
                let steps = (ranks - 1.0) * if collective == Allreduce { 2.0 } else { 1.0 };
                let hops = steps * crosses * hosts / ranks;
                let remote = steps * crosses * if self.fewest == 1 { 2.0 } else { 1.0 };
                let cut = if collective == Allreduce { ranks } else { 1.0 };
                let link = steps * crosses;
                Load {
                    cut,
                    hops,
                    local_hops: steps - hops,
                    link,
                    remote,
                    local: 3.0 * steps - remote,
                    total: link * hosts,
                }
            }
            (Broadcast, _) => flat(afar, afar, 2.0, afar),
            (Gather | Scatter, _) => flat(afar, afar, most, afar),
            (Send | Recv, _) => flat(crosses, crosses, 1.0, crosses),
            _ => flat(most * (ranks - most), 2.0 * afar, 2.0 * most, ranks * afar),
        }
    }

    fn blockwise(&self, collective: Collective) -> Load {
        let owners = (self.hosts - usize::from(collective == Collective::Broadcast)).max(1);
        let cut = block_count(owners, self.fewest, self.most) as f64;
        let carried = |blocks: f64| blocks / self.fewest as f64;
        // The blocks that the busiest host sends and receives on the way up, or on the way down.
        let (hops, exchanged) = if owners <= FEW_HOSTS {
            let owned = (cut / owners as f64).ceil();
            (levels(owners).min(1.0), cut - owned + owned * (owners - 1) as f64)
        } else {
            let halvings = levels(owners).min(cut.log2().floor());
            (levels(owners), 2.0 * cut * (1.0 - 0.5f64.powf(halvings)) + levels(owners) - halvings)
        };
        let (shares, crosses) = (f64::from(self.most > 1), f64::from(self.hosts > 1));
        let (hops, local_hops, link, remote, local) = match collective {
            Collective::Allreduce => (2.0 * hops, 2.0, exchanged, carried(2.0 * exchanged), 3.0 * cut),
            Collective::Reduce => (
                hops + crosses,
                2.0,
                exchanged / 2.0 + cut * crosses * (1.0 - 1.0 / owners as f64),
                carried(exchanged + cut * crosses),
                3.0 * cut,
            ),
            _ => (hops + crosses, 2.0, cut * crosses, carried(2.0 * cut * crosses), 2.0 * cut),
        };
        let local = if self.most > 1 { local } else { exchanged / 2.0 };
        let total =
            (self.hosts - 1) as f64 * cut * if collective == Collective::Allreduce { 2.0 } else { 1.0 };
        Load { cut, hops, local_hops: local_hops * shares, link, remote, local, total }
    }
}

/// The levels of a tree of pairs over `leaves`.
fn levels(leaves: usize) -> f64 {
    leaves.next_power_of_two().ilog2().into()
}

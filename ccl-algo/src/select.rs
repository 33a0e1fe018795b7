//! Which algorithm runs a call.
//!
//! All ranks must select alike, so the table is built from the topology and the settings alone.

use crate::cost::Model;
use ccl_core::{Algorithm, Collective, Override, Topology};

/// A default choice, for sizes up to this many bytes. A collective with no row is flat.
type Row = (Collective, usize, Algorithm);

/// With more peers than this on other hosts, the connections cost more than the hops that they would save.
const MOST_FLAT_PEERS: usize = 64;

/// The size for which an uneven collective's algorithm is chosen, because its ranks know no count in common.
const UNEVEN_BYTES: usize = 64 << 10;

/// The algorithm for each collective and size.
#[derive(Clone, Debug)]
pub struct Selection {
    /// For each collective, rules of which the first that fits wins.
    rules: Vec<Vec<Override>>,
}

impl Selection {
    /// The default table, with the user's overrides laid on top. It never chooses [`Algorithm::Direct`].
    pub fn new(topology: &Topology, overrides: &[Override]) -> Self {
        Self::from_rows(defaults(topology), overrides, Algorithm::nearest)
    }

    /// The same for ranks that can call MPI's own collectives, which run where an override names them.
    pub fn with_direct(topology: &Topology, overrides: &[Override]) -> Self {
        Self::from_rows(defaults(topology), overrides, |named, collective| match named {
            Algorithm::Direct if !collective.is_point_to_point() => named,
            _ => named.nearest(collective),
        })
    }

    /// The same for ranks on GPUs, which form one group, and whose kernel neither relays nor keeps accumulators.
    pub fn for_gpus(topology: &Topology, overrides: &[Override]) -> Self {
        use {Algorithm::*, Collective::*};
        // A hop between GPUs takes about as long as reading this much from the peers.
        let small = (512 << 10) / (topology.size() - 1).max(1);
        let rows = vec![
            (Allreduce, small, RecursiveDoubling),
            (Allreduce, usize::MAX, Blockwise),
            (Barrier, usize::MAX, RecursiveDoubling),
            (Reduce, if topology.size() <= 2 { usize::MAX } else { small }, Tree),
            (Reduce, usize::MAX, Blockwise),
        ];
        Self::from_rows(rows, overrides, |named, collective| match named {
            RecursiveDoubling | Tree => named.nearest(collective),
            DoubleTree => Tree.nearest(collective),
            _ => Flat.nearest(collective),
        })
    }

    /// `runs_as` gives the algorithm that runs where an override names another.
    fn from_rows(
        rows: Vec<Row>,
        overrides: &[Override],
        runs_as: fn(Algorithm, Collective) -> Algorithm,
    ) -> Self {
        let mut rules = vec![Vec::new(); Collective::ALL.len()];
        for named in overrides.iter().rev() {
            let algorithm = runs_as(named.algorithm, named.collective);
            rules[named.collective as usize].push(Override { algorithm, ..named.clone() });
        }
        for (collective, most, algorithm) in rows {
            rules[collective as usize].push(Override { collective, bytes: 0..=most, algorithm });
        }
        Self { rules }
    }

    /// The algorithm for a call whose count covers `bytes`.
    #[inline]
    pub fn choose(&self, collective: Collective, bytes: usize) -> Algorithm {
        self.fitting(collective, bytes).next().unwrap_or(Algorithm::Flat)
    }

    /// The same as if no override named [`Algorithm::Direct`], for a call that MPI cannot carry out.
    pub fn choose_own(&self, collective: Collective, bytes: usize) -> Algorithm {
        let mut fitting = self.fitting(collective, bytes);
        fitting.find(|&algorithm| algorithm != Algorithm::Direct).unwrap_or(Algorithm::Flat)
    }

    /// The algorithm for a reduction that must fold in plain rank order, as one group's tree does.
    pub fn choose_in_rank_order(
        &self,
        topology: &Topology,
        collective: Collective,
        bytes: usize,
    ) -> Algorithm {
        if topology.groups().len() > 1 {
            return Algorithm::Chain;
        }
        self.fitting(collective, bytes).find(|it| it.keeps_order()).unwrap_or(Algorithm::Flat)
    }

    #[inline]
    fn fitting(&self, collective: Collective, bytes: usize) -> impl Iterator<Item = Algorithm> {
        let rules = self.rules[collective as usize].iter();
        rules.filter(move |rule| rule.bytes.contains(&bytes)).map(|rule| rule.algorithm)
    }
}

fn defaults(topology: &Topology) -> Vec<Row> {
    if topology.hosts().len() == 1 { on_one_host(topology) } else { across_hosts(topology) }
}

/// The algorithm that the cost model finds fastest, at two sizes in each doubling up to 4 GiB.
fn across_hosts(topology: &Topology) -> Vec<Row> {
    let model = Model::new(topology);
    let fastest = |collective: Collective, bytes: usize| {
        let is_eligible = |algorithm: &Algorithm| match algorithm {
            Algorithm::Flat => model.remote_ranks() <= MOST_FLAT_PEERS,
            _ => algorithm.keeps_order(),
        };
        let bytes = if collective.is_uneven() { UNEVEN_BYTES } else { bytes };
        let eligible = Algorithm::of(collective).iter().copied().filter(is_eligible);
        eligible.min_by_key(|&algorithm| model.time(collective, algorithm, bytes, 1))
    };
    let mut rows = Vec::<Row>::new();
    for &collective in Collective::ALL.iter().filter(|&&collective| Algorithm::of(collective).len() > 1) {
        for bytes in (1..32).flat_map(|shift| [1 << shift, 3 << (shift - 1)]).chain([usize::MAX]) {
            let algorithm = fastest(collective, bytes.min(1 << 32)).expect("one algorithm knows of hosts");
            rows.pop_if(|row| (row.0, row.2) == (collective, algorithm));
            rows.push((collective, bytes, algorithm));
        }
    }
    rows
}

/// Within a host, caches and scheduling decide more than the cost model knows, so these rows are measured.
fn on_one_host(topology: &Topology) -> Vec<Row> {
    use {Algorithm::*, Collective::*};
    let one_group = topology.groups().len() == 1;
    let small = small_reduction(topology);
    // Where ranks take turns on the cores, the work of all counts, not the longest path.
    let least_delay = if topology.is_crowded() && !one_group { Tree } else { RecursiveDoubling };
    // A tree's root does a third of the work, which holds up no more than two cores. In return the tree has far
    // fewer slots in use, which counts while they compete with the buffers for the last cache.
    let has_few_cores = topology.cores() <= 2 && topology.size() > 2 * topology.cores();
    vec![
        (Allreduce, small, least_delay),
        (Allreduce, if topology.is_crowded() { topology.caches().l1 } else { 0 }, Tree),
        (Allreduce, topology.caches().l2 / 4, Blockwise),
        (Allreduce, if has_few_cores { topology.caches().last / topology.size() } else { 0 }, Tree),
        (Allreduce, usize::MAX, Blockwise),
        (Barrier, usize::MAX, least_delay),
        (Reduce, if topology.size() <= 2 { usize::MAX } else { small }, Tree),
        (Reduce, usize::MAX, Blockwise),
        (Broadcast, usize::MAX, if one_group { Flat } else { Tree }),
    ]
}

/// The size at which exchanging whole buffers costs as much as the extra messages of exchanging blocks.
fn small_reduction(topology: &Topology) -> usize {
    // A message takes about as long as moving this many bytes between cores.
    let message = (topology.caches().l1 / 4) as f64;
    let ranks = topology.size() as f64;
    let group = topology.groups().iter().map(Vec::len).max().unwrap_or(1);
    let partners = (group - 1) as f64 + (topology.groups().len() as f64).log2().ceil();
    let extra_messages = 2.0 * (ranks - 1.0) - partners;
    let extra_passes = (partners + 1.0) - 3.0 * (ranks - 1.0) / ranks;
    (message * extra_messages / extra_passes) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use ccl_core::{Caches, Settings};

    fn selection(ranks: usize, allreduce: &str) -> Selection {
        let topology = Topology::new(
            &vec![None; ranks],
            ranks,
            Caches { l1: 32 << 10, l2: 1 << 20, last: 32 << 20, sharers: 8 },
        );
        Selection::new(&topology, &Settings::parse([("CCL_ALLREDUCE", allreduce)]).unwrap().overrides)
    }

    #[test]
    fn every_choice_carries_out_its_collective() {
        for ranks in 1..=300 {
            let selection = selection(ranks, "");
            for (&collective, bytes) in
                Collective::ALL.iter().flat_map(|c| [(c, 0), (c, 5000), (c, usize::MAX)])
            {
                assert!(Algorithm::of(collective).contains(&selection.choose(collective, bytes)));
            }
            assert_eq!(selection.choose(Collective::Allreduce, 1 << 20), Algorithm::Blockwise);
            if ranks > 1 {
                assert_eq!(selection.choose(Collective::Allreduce, 1024), Algorithm::RecursiveDoubling);
            }
        }
    }

    #[test]
    fn overrides_cover_only_their_ranges_and_the_later_wins() {
        let selection = selection(4, "tree:100-300;blockwise:200-250");
        let chosen = [99, 100, 200, 251, 301].map(|bytes| selection.choose(Collective::Allreduce, bytes));
        use Algorithm::*;
        assert_eq!(chosen, [RecursiveDoubling, Tree, Blockwise, Tree, RecursiveDoubling]);
    }
}

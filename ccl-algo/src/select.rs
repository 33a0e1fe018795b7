//! Which algorithm runs a call.
//!
//! All ranks must select alike, so the table is built from the topology and the settings alone.

use ccl_core::{Algorithm, Collective, Override, Topology};

/// The algorithm for each collective and size.
#[derive(Clone, Debug)]
pub struct Selection {
    /// For each collective, rules of which the first that fits wins.
    rules: Vec<Vec<Override>>,
}

impl Selection {
    /// The default table, with the user's overrides laid on top. It never chooses [`Algorithm::Direct`].
    pub fn new(topology: &Topology, overrides: &[Override]) -> Self {
        Self::from_rows(defaults(topology), overrides, false)
    }

    /// The same for ranks that can call MPI's own collectives, which run where an override names them.
    pub fn with_direct(topology: &Topology, overrides: &[Override]) -> Self {
        Self::from_rows(defaults(topology), overrides, true)
    }

    /// The same for ranks on GPUs, which form one group.
    pub fn for_gpus(topology: &Topology, overrides: &[Override]) -> Self {
        use {Algorithm::*, Collective::*};
        // A hop between GPUs takes about as long as reading this much from the peers.
        let small = (512 << 10) / (topology.size() - 1).max(1);
        let rows = [
            (Allreduce, small, RecursiveDoubling),
            (Allreduce, usize::MAX, Blockwise),
            (Barrier, usize::MAX, RecursiveDoubling),
            (Reduce, if topology.size() <= 2 { usize::MAX } else { small }, Tree),
            (Reduce, usize::MAX, Blockwise),
        ];
        Self::from_rows(rows.into_iter(), overrides, false)
    }

    fn from_rows(
        rows: impl Iterator<Item = (Collective, usize, Algorithm)>,
        overrides: &[Override],
        has_direct: bool,
    ) -> Self {
        let defaults =
            rows.map(|(collective, most, algorithm)| Override { collective, bytes: 0..=most, algorithm });
        let mut rules = vec![Vec::new(); Collective::ALL.len()];
        for mut rule in overrides.iter().rev().cloned().chain(defaults) {
            if !(rule.algorithm == Algorithm::Direct && has_direct && !rule.collective.is_point_to_point()) {
                rule.algorithm = rule.algorithm.nearest(rule.collective);
            }
            rules[rule.collective as usize].push(rule);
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

    #[inline]
    fn fitting(&self, collective: Collective, bytes: usize) -> impl Iterator<Item = Algorithm> {
        let rules = self.rules[collective as usize].iter();
        rules.filter(move |rule| rule.bytes.contains(&bytes)).map(|rule| rule.algorithm)
    }
}

/// Each row applies up to its size in bytes. A collective with no row is flat.
fn defaults(topology: &Topology) -> impl Iterator<Item = (Collective, usize, Algorithm)> {
    use {Algorithm::*, Collective::*};
    let one_group = topology.groups().len() == 1;
    let small = small_reduction(topology);
    // Where ranks take turns on the cores, the work of all counts, not the longest path.
    let least_delay = if topology.is_crowded() && !one_group { Tree } else { RecursiveDoubling };
    // A tree's root does a third of the work, which holds up no more than two cores. In return the tree has far
    // fewer slots in use, which counts while they compete with the buffers for the last cache.
    let has_few_cores = topology.cores() <= 2 && topology.size() > 2 * topology.cores();
    [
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
    .into_iter()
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

//! The sizes at which the way of moving bytes changes. None of them changes a result.

use crate::job::Job;
use ccl_core::{Algorithm, Collective, Settings, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::Links;

/// The thresholds of one communicator, from its machine.
pub struct Tuning {
    slot_bytes: usize,
    window_fragments: usize,
    short_fragment: usize,
    /// This rank's share of the last cache.
    cache_share: usize,
    /// By collective.
    lend_from: Vec<usize>,
}

/// How one call moves its bytes.
#[derive(Clone, Copy)]
pub struct Protocol {
    /// The most bytes in one message. All ranks agree on it.
    pub fragment: usize,
    /// How many bytes a sender may be ahead. All ranks agree on it too.
    pub window: usize,
    /// Whether the output is written past the cache, which it would only flush.
    pub streams: bool,
    /// The size from which a block is lent to its receiver, and not staged.
    pub lend_from: usize,
}

impl Tuning {
    pub fn new(topology: &Topology, links: &Links, kernels: Kernels, settings: &Settings) -> Self {
        let caches = topology.caches();
        let lend_from = |&collective: &Collective| match settings.single_copy_from {
            _ if collective.reduces() => usize::MAX,
            Some(bytes) => bytes,
            None if lending_pays(collective, topology, kernels) => caches.l2 / 8,
            None => usize::MAX,
        };
        let last_caches = topology.cores().min(topology.size()).div_ceil(caches.sharers);
        let cache_share = caches.last * last_caches / topology.size();
        Self {
            slot_bytes: links.fragment_bytes(),
            window_fragments: links.window_fragments(),
            short_fragment: (caches.l2 / 32).next_multiple_of(4096),
            cache_share,
            lend_from: Collective::ALL.iter().map(lend_from).collect(),
        }
    }

    pub fn protocol(&self, job: &Job, algorithm: Algorithm) -> Protocol {
        let (input, output, width) = (job.input.total, job.output.total, job.data_type.size());
        let footprint = width * if job.in_place { input.max(output) } else { input + output };
        // Where data flows one way, the receiver idles until the first fragment is written.
        let fragment = match job.count * width {
            _ if !is_one_way(job.collective) || job.collective.is_uneven() => self.slot_bytes,
            bytes if bytes <= 16 * self.short_fragment => self.short_fragment,
            _ => 2 * self.short_fragment,
        };
        let fragment = fragment.min(self.slot_bytes);
        Protocol {
            fragment,
            window: fragment * self.window_fragments,
            streams: footprint >= self.cache_share,
            // In a tree the receiver passes the data on, and so needs it in a slot.
            lend_from: if algorithm == Algorithm::Flat {
                self.lend_from[job.collective as usize]
            } else {
                usize::MAX
            },
        }
    }
}

fn is_one_way(collective: Collective) -> bool {
    collective.is_point_to_point() || collective.is_rooted() && !collective.reduces()
}

/// The kernel's one copy pins every page, which costs more than a second copy through slots that stay in the
/// cache. That leaves two cases for it.
fn lending_pays(collective: Collective, topology: &Topology, kernels: Kernels) -> bool {
    // The root would stage every block while the others wait.
    let spreads_work =
        collective.even() == Collective::Scatter && topology.size() > 3 && !topology.is_crowded();
    // Slots don't come back warm, so the sender would have to fetch each line that it overwrites.
    let spares_fetches = is_one_way(collective) && !kernels.stages_without_fetching(usize::MAX);
    spreads_work || spares_fetches
}

//! The sizes at which the way of moving bytes changes. None of them changes a result.

use crate::job::Job;
use ccl_core::{Algorithm, Collective, Topology};

fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

/// The thresholds of one communicator, from the caches of its machine.
pub struct Tuning {
    slot_bytes: usize,
    least_fragment: usize,
    stream_from: usize,
    lend_from: usize,
    pub pieces: usize,
}

/// How one call moves its bytes.
#[derive(Clone, Copy)]
pub struct Protocol {
    /// The most bytes in one message. All ranks agree on it.
    pub fragment: usize,
    /// Whether the output is written past the cache, which it would only flush.
    pub streams: bool,
    /// The size from which a block is lent to its receiver, and not staged.
    pub lend_from: usize,
}

impl Tuning {
    pub fn new(topology: &Topology, slot_bytes: usize) -> Self {
        let caches = topology.caches();
        Self {
            slot_bytes: knob("K_SLOT", slot_bytes),
            least_fragment: knob("K_LEAST", caches.l1 / 4).min(slot_bytes),
            stream_from: knob("K_STREAM", caches.last / caches.sharers.min(topology.size())),
            lend_from: knob("K_LEND", usize::MAX),
            pieces: knob("K_PIECES", 8),
        }
    }

    #[inline]
    pub fn protocol(&self, job: &Job, algorithm: Algorithm) -> Protocol {
        let width = job.data_type.size();
        // Where data flows one way, the receiver idles until the first fragment is written.
        let is_one_way =
            matches!(job.collective, Collective::Broadcast | Collective::Send | Collective::Recv);
        let fragment = if is_one_way {
            (job.count * width / self.pieces)
                .next_multiple_of(4096)
                .clamp(self.least_fragment, self.slot_bytes)
        } else {
            self.slot_bytes
        };
        let footprint = if job.in_place {
            job.input.total.max(job.output.total)
        } else {
            job.input.total + job.output.total
        };
        let lends = algorithm == Algorithm::Flat && !job.collective.reduces();
        Protocol {
            fragment,
            streams: footprint * width >= self.stream_from,
            lend_from: if lends { self.lend_from } else { usize::MAX },
        }
    }
}

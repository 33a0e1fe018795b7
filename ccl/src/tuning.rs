//! The sizes at which the way of moving bytes changes. None of them changes a result.

use crate::job::{Job, Region};
use crate::reduction::Rule;
use ccl_core::plan::Port;
use ccl_core::{Algorithm, Collective, Rank, Settings, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::Links;
use ccl_transport::heap::{self, Location};
use ccl_transport::machine::Machine;

/// How far a transfer between hosts may be ahead: what 100 Gb/s carries in a third of a millisecond.
const REMOTE_WINDOW: usize = 4 << 20;
/// Where a rank may hear from every other at once, their windows together stay near this.
const ALL_REMOTE_WINDOWS: usize = 256 << 20;

/// The thresholds of one communicator, from its machine.
pub struct Tuning {
    slot_bytes: usize,
    window_fragments: usize,
    short_fragment: usize,
    packet_bytes: usize,
    /// The window between hosts in a collective with a block for each rank.
    shared_remote_window: usize,
    /// This rank's share of the last cache.
    cache_share: usize,
    /// By collective.
    lend_from: Vec<usize>,
    /// The same in the heap, where its receivers only copy or answer it, and where they only fold it.
    map_from: [usize; 2],
    /// The most bytes in a call that is fused with others, and in a message of such calls.
    pub most_fused_bytes: usize,
    pub most_bundle_bytes: usize,
    /// From this size on, a call takes a hundred times as long as waking a thread.
    long_from: usize,
    workers: usize,
    /// The least that is worth handing to a worker.
    least_part: usize,
    pub is_crowded_with_workers: bool,
}

/// How one call moves its bytes.
#[derive(Clone, Copy)]
pub struct Protocol {
    local: Pace,
    remote: Pace,
    /// Whether the output is written past the cache, which it would only flush.
    pub streams: bool,
    /// The size from which a block is lent to its receiver, and not staged.
    pub lend_from: usize,
    /// The same for a block in the heap, which its receivers read with no system call.
    pub map_from: usize,
    /// Whether the call is long enough for that, and has a buffer there.
    pub uses_heap: bool,
    /// Where the input lies there, if it may be lent.
    pub input_location: Option<Location>,
    /// Where the output lies there, if peers may be invited to write it.
    pub output_location: Option<Location>,
}

/// How a transfer is cut up on one kind of link.
#[derive(Clone, Copy)]
struct Pace {
    /// The most bytes in one message.
    fragment: usize,
    /// How many bytes a sender may be ahead. Both ends agree on it.
    window: usize,
}

impl Protocol {
    /// Whether the call is long enough to use the heap, if a rank has its buffers there.
    #[inline]
    pub fn may_map(&self) -> bool {
        self.map_from != usize::MAX
    }

    /// The most bytes in one message to all of `ports`, or in one step of a task that sends to none.
    #[inline]
    pub fn fragment(&self, links: &Links, ports: &[Port]) -> usize {
        let fragments = ports.iter().map(|port| self.pace(links, port.peer).fragment);
        if self.remote.fragment == 0 {
            self.local.fragment
        } else {
            fragments.min().unwrap_or(self.longest_fragment())
        }
    }

    pub fn longest_fragment(&self) -> usize {
        self.local.fragment.max(self.remote.fragment)
    }

    #[inline]
    pub fn window(&self, links: &Links, peer: Rank) -> usize {
        self.pace(links, peer).window
    }

    #[inline]
    fn pace(&self, links: &Links, peer: Rank) -> Pace {
        if links.is_remote(peer) { self.remote } else { self.local }
    }
}

impl Tuning {
    pub fn new(
        topology: &Topology,
        machine: Machine,
        links: &Links,
        kernels: Kernels,
        settings: &Settings,
    ) -> Self {
        // Between hosts, the receiver of such a block may have to pass it on, and so needs it in a slot.
        let is_passed_on = |collective: Collective| {
            topology.hosts().len() > 1
                && matches!(collective.even(), Collective::Allgather | Collective::Broadcast)
        };
        let caches = machine.caches;
        let lend_from = |&collective: &Collective| match settings.single_copy_from {
            _ if collective.reduces() || is_passed_on(collective) => usize::MAX,
            Some(bytes) => bytes,
            None if lending_pays(collective, machine, kernels) => caches.l2 / 8,
            None => usize::MAX,
        };
        let workers = usize::from(settings.work.workers.get());
        let last_caches = machine.cores.min(machine.ranks).div_ceil(caches.sharers);
        Self {
            slot_bytes: links.slot_bytes(),
            window_fragments: links.window_fragments(),
            // Ranks of one host must agree on their windows, and so take this from what all know.
            short_fragment: (topology.caches().l2 / 32).next_multiple_of(4096),
            packet_bytes: links.packet_bytes().unwrap_or(0),
            shared_remote_window: (ALL_REMOTE_WINDOWS / topology.size())
                .clamp(REMOTE_WINDOW / 8, REMOTE_WINDOW),
            cache_share: caches.last * last_caches / machine.ranks,
            lend_from: Collective::ALL.iter().map(lend_from).collect(),
            // A loan costs a reply. A fold that reads a slot has made one copy too, so it takes longer to gain that back.
            map_from: [topology.caches().l1 / 2, 2 * topology.caches().l1],
            // Packing and unpacking are two more copies, which must take less than a message does.
            most_fused_bytes: if links.network().is_some() {
                16 << 10
            } else {
                (caches.l1 / 8).min(16 << 10)
            },
            most_bundle_bytes: links.slot_bytes().min(links.packet_bytes().unwrap_or(usize::MAX)),
            long_from: 4 * caches.l2,
            workers,
            least_part: caches.l2 / 32,
            is_crowded_with_workers: machine.ranks * workers > machine.cores
                && settings.work.worker_cpus.is_none(),
        }
    }

    pub fn is_long(&self, job: &Job) -> bool {
        job.larger_bytes() >= self.long_from
    }

    /// Among how many workers a piece is shared.
    #[inline]
    pub fn parts(&self, bytes: usize) -> usize {
        if self.workers == 1 { 1 } else { (bytes / self.least_part).min(self.workers) }
    }

    /// Whether a job that has been divided may have a block that is worth lending from the heap.
    fn may_lend_mapped(&self, job: &Job, algorithm: Algorithm) -> bool {
        let longest = |region: &Region| if region.starts.is_empty() { region.block } else { region.total };
        longest(&job.input).max(longest(&job.output)) * job.width >= self.map_from(job, algorithm)
    }

    fn map_from(&self, job: &Job, algorithm: Algorithm) -> usize {
        match job.collective {
            // One that would not have waited for its receiver must not do so because of where its buffer lies.
            Collective::Send | Collective::Recv => self.slot_bytes * self.window_fragments + 1,
            Collective::Allreduce if algorithm == Algorithm::Blockwise => self.map_from[0],
            collective => self.map_from[usize::from(collective.reduces())],
        }
    }

    pub fn protocol(&self, job: &Job, algorithm: Algorithm) -> Protocol {
        let (input, output, width) = (job.input.total, job.output.total, job.width);
        let footprint = width * if job.in_place { input.max(output) } else { input + output };
        // Where data flows one way, the receiver idles until the first fragment is written.
        let fragment = match job.count * width {
            _ if !is_one_way(job.collective) || job.collective.is_uneven() => self.slot_bytes,
            bytes if bytes <= 16 * self.short_fragment => self.short_fragment,
            _ => 2 * self.short_fragment,
        };
        let fragment = fragment.min(self.slot_bytes);
        let has_few_peers = job.collective.is_point_to_point()
            || matches!(job.collective, Collective::Allreduce | Collective::Reduce | Collective::Broadcast);
        let remote_window = if has_few_peers { REMOTE_WINDOW } else { self.shared_remote_window };
        let is_long = self.may_lend_mapped(job, algorithm);
        let is_lendable = is_long && !matches!(job.rule(), Some(Rule::PremulSum(..)));
        let buffers = [&job.input, &job.output].map(|it| (it.base.cast_const(), it.total * width));
        let [input_location, output_location] = if is_lendable { heap::locate(buffers) } else { [None; 2] };
        let may_invite = job.custom.is_none()
            && (algorithm == Algorithm::Flat
                || algorithm == Algorithm::Blockwise && job.collective.reduces());
        Protocol {
            map_from: if is_long { self.map_from(job, algorithm) } else { usize::MAX },
            uses_heap: input_location.or(output_location).is_some(),
            output_location: output_location.filter(|_| may_invite),
            input_location,
            local: Pace { fragment, window: fragment * self.window_fragments },
            remote: Pace { fragment: self.packet_bytes, window: remote_window },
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
fn lending_pays(collective: Collective, machine: Machine, kernels: Kernels) -> bool {
    // The root would stage every block while the others wait.
    let spreads_work = collective.even() == Collective::Scatter && machine.ranks > 3 && !machine.is_crowded();
    // Slots don't come back warm, so the sender would have to fetch each line that it overwrites.
    let spares_fetches = is_one_way(collective) && !kernels.stages_without_fetching(usize::MAX);
    spreads_work || spares_fetches
}

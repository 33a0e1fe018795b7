//! What Linux says about where the calling thread runs.

use bytemuck::{Pod, Zeroable};
use ccl_core::{Caches, Error, Result, Settings, Topology};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::collections::HashSet;
use std::fs;
use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// For sandboxes that hide `/sys`.
const TYPICAL_CACHES: Caches = Caches { l1: 32 << 10, l2: 1 << 20, last: 32 << 20, sharers: 16 };

/// Where one rank runs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Placement {
    cpus: [u64; CpuSet::MAX_CPU / 64],
    caches: Caches,
    /// The NUMA node of all its CPUs, or -1.
    node: i64,
    /// The inode of the cgroup that limits its CPU time, or 0.
    cgroup: u64,
    /// That limit, in cores.
    quota: f64,
}

impl Placement {
    /// The calling thread's.
    pub fn current() -> Self {
        let allowed = allowed_cpus();
        let mut cpus = [0; _];
        for cpu in &allowed {
            cpus[cpu / 64] |= 1 << (cpu % 64);
        }
        let caches = allowed.first().and_then(|&cpu| caches(cpu)).unwrap_or(TYPICAL_CACHES);
        let (cgroup, quota) = cpu_quota().unwrap_or((0, f64::INFINITY));
        Self { cpus, caches, node: common_node(&allowed).map_or(-1, i64::from), cgroup, quota }
    }

    /// Its caches.
    pub fn caches(&self) -> Caches {
        self.caches
    }

    /// The NUMA node that it is confined to.
    pub fn node(&self) -> Option<u32> {
        self.node.try_into().ok()
    }

    /// One placement that may use all that these may.
    pub(crate) fn merged(all: &[Self]) -> Self {
        let mut cgroups = HashSet::new();
        let least = |size: fn(&Caches) -> usize| all.iter().map(|rank| size(&rank.caches)).min().unwrap_or(0);
        Self {
            cpus: std::array::from_fn(|word| all.iter().fold(0, |union, rank| union | rank.cpus[word])),
            caches: Caches {
                l1: least(|c| c.l1),
                l2: least(|c| c.l2),
                last: least(|c| c.last),
                sharers: least(|c| c.sharers),
            },
            node: -1,
            cgroup: all.first().map_or(0, |rank| rank.cgroup),
            quota: all.iter().filter(|rank| cgroups.insert(rank.cgroup)).map(|rank| rank.quota).sum(),
        }
    }

    /// How many cores it can keep busy.
    pub(crate) fn cores(&self) -> usize {
        let cpus: u32 = self.cpus.iter().map(|word| word.count_ones()).sum();
        (cpus as usize).min(self.quota as usize).max(1)
    }

    /// What the placements of all ranks on one host, in rank order, add up to.
    pub fn topology(all: &[Self]) -> Topology {
        let (nodes, merged): (Vec<_>, _) = (all.iter().map(Self::node).collect(), Self::merged(all));
        Topology::new(&nodes, merged.cores(), merged.caches)
    }
}

/// The hardware that a rank shares with others of its communicator, be they in other containers.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// The ranks that run on it.
    pub ranks: usize,
    /// The cores that they can use together.
    pub cores: usize,
    /// The smallest caches that any of them has.
    pub caches: Caches,
}

impl Machine {
    pub(crate) fn new(ranks: usize, placements: &[Placement]) -> Self {
        let merged = Placement::merged(placements);
        Self { ranks, cores: merged.cores(), caches: merged.caches }
    }

    /// Whether ranks outnumber cores, so that one that spins holds another up.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.ranks > self.cores
    }
}

/// This host's name, which is for messages only: it need be neither unique nor known to any resolver.
pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Tells this running kernel from all others. Containers on one machine have the same.
pub(crate) fn boot_id() -> String {
    read("/proc/sys/kernel/random/boot_id").unwrap_or_else(host_name)
}

/// The `CCL_*` settings in this process's environment.
pub fn settings_from_env() -> Result<Settings> {
    let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
    Settings::parse(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
}

/// The CPUs that the calling thread may run on, in rising order.
pub fn allowed_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// The CPUs that a thread of this process could be bound to: its cpuset, however the caller itself is bound.
pub fn permitted_cpus() -> Result<Vec<usize>> {
    let probe = || bind_to(0..CpuSet::MAX_CPU).map(|()| allowed_cpus());
    let found = crate::spawn_masked("ccl-cpus", probe).and_then(|it| it.join().expect("it does not panic"));
    found.map_err(|error| Error::system("list the CPUs", error))
}

/// Binds the calling thread, which must be one of the library's own.
pub fn bind_to(cpus: impl IntoIterator<Item = usize>) -> std::io::Result<()> {
    let mut set = CpuSet::new();
    cpus.into_iter().for_each(|cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Keeps the calling thread, which must be one of the library's own, from taking the core of a thread that wakes it.
pub fn give_way() {
    // SAFETY: the parameters outlive the call. A refusal only costs speed.
    unsafe {
        if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
            libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 });
        }
    }
    // Being started was such a waking.
    std::thread::yield_now();
}

fn cpu_folder(cpu: usize) -> PathBuf {
    format!("/sys/devices/system/cpu/cpu{cpu}").into()
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

fn caches(cpu: usize) -> Option<Caches> {
    let folders = (0..).map(|index| cpu_folder(cpu).join(format!("cache/index{index}")));
    let levels: Vec<_> = folders
        .map_while(|folder| Some((read(folder.join("type"))?, folder)))
        .filter_map(|(kind, folder)| (kind != "Instruction").then_some(folder))
        .collect();
    let size = |level: &PathBuf| {
        Some(read(level.join("size"))?.strip_suffix('K')?.parse::<NonZero<usize>>().ok()?.get() << 10)
    };
    let last = levels.last()?;
    let sharers = read(last.join("shared_cpu_map"))?
        .chars()
        .filter_map(|digit| digit.to_digit(16))
        .map(u32::count_ones)
        .sum::<u32>();
    Some(Caches {
        l1: size(&levels[0])?,
        l2: size(levels.get(1)?)?,
        last: size(last)?,
        sharers: sharers.max(1) as usize,
    })
}

fn common_node(cpus: &[usize]) -> Option<u32> {
    let mut entries = fs::read_dir(cpu_folder(*cpus.first()?)).ok()?.flatten();
    let node = entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())?;
    cpus.iter().all(|&cpu| cpu_folder(cpu).join(format!("node{node}")).exists()).then_some(node)
}

/// The tightest limit on this process's CPU time, in cores, with the inode of the cgroup that sets it.
///
/// `available_parallelism` would mix it with the affinity mask, which a launcher narrows to one core.
fn cpu_quota() -> Option<(u64, f64)> {
    let membership = read("/proc/self/cgroup")?;
    let folders = membership.lines().filter_map(|line| match *line.splitn(3, ':').collect::<Vec<_>>() {
        [_, "", path] => Some(format!("/sys/fs/cgroup{path}")),
        [_, names, path] if names.split(',').any(|name| name == "cpu") => {
            Some(format!("/sys/fs/cgroup/cpu{path}"))
        }
        _ => None,
    });
    let folders: Vec<_> = folders.collect();
    let limits = folders.iter().flat_map(|folder| Path::new(folder).ancestors()).filter_map(|folder| {
        let version_1 =
            || Some(read(folder.join("cpu.cfs_quota_us"))? + " " + &read(folder.join("cpu.cfs_period_us"))?);
        let limit = read(folder.join("cpu.max")).or_else(version_1)?;
        let (quota, period) = limit.split_once(' ')?;
        let cores = quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()? as f64;
        Some((folder.metadata().ok()?.ino(), cores))
    });
    limits.min_by(|a, b| a.1.total_cmp(&b.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(cpus: u64, node: i64, cgroup: u64, quota: f64) -> Placement {
        let mut placement = Placement { caches: TYPICAL_CACHES, node, cgroup, quota, ..Placement::zeroed() };
        placement.cpus[1] = cpus;
        placement
    }

    #[test]
    fn cores_are_the_union_of_masks_within_the_sum_of_quotas() {
        let cores = |all: &[Placement]| Placement::topology(all).cores();
        let free = f64::INFINITY;
        assert_eq!(cores(&[placed(0b0011, 0, 0, free), placed(0b0110, 0, 0, free)]), 3);
        assert_eq!(cores(&[placed(0xff, 0, 7, 2.5), placed(0xff, 0, 7, 2.5)]), 2);
        assert_eq!(cores(&[placed(0xff, 0, 7, 2.5), placed(0xff, 0, 8, 2.5)]), 5);
        assert_eq!(cores(&[placed(0b01, 0, 7, 0.5), placed(0b10, 0, 7, 0.5)]), 1);
    }

    #[test]
    fn groups_follow_numa_nodes() {
        let all = [1, 0, 1, -1, 0, 1, 0, 1, 0].map(|node| placed(1, node, 0, f64::INFINITY));
        assert_eq!(Placement::topology(&all).groups(), [vec![3], vec![1, 4, 6, 8], vec![0, 2, 5, 7]]);
        assert_eq!(Placement::topology(&all[..4]).groups(), [vec![0, 1, 2, 3]]);
    }
}

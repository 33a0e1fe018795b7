//! Which CPUs each rank gets.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// A physical core, ordered so that cores which share memory and caches are adjacent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Core {
    node: Option<usize>,
    package: Option<usize>,
    first_cpu: usize,
}

impl Core {
    /// Where sysfs says nothing, each CPU counts as a core.
    fn of(cpu: usize) -> Self {
        let folder = Path::new("/sys/devices/system/cpu").join(format!("cpu{cpu}"));
        let first_number = |file: &str| {
            fs::read_to_string(folder.join(file)).ok()?.split([',', '-', '\n']).next()?.parse().ok()
        };
        let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        Self {
            node: entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()),
            package: first_number("topology/physical_package_id"),
            first_cpu: first_number("topology/thread_siblings_list").unwrap_or(cpu),
        }
    }
}

/// Each rank's share of `cpus`, or `None` if there are too few to go round.
pub fn shares(cpus: &[usize], ranks: usize) -> Option<Vec<Vec<usize>>> {
    divide(cpus, ranks, Core::of)
}

fn divide(cpus: &[usize], ranks: usize, core_of: impl Fn(usize) -> Core) -> Option<Vec<Vec<usize>>> {
    let mut cores = BTreeMap::<Core, Vec<usize>>::new();
    for &cpu in cpus {
        cores.entry(core_of(cpu)).or_default().push(cpu);
    }
    let units: Vec<Vec<usize>> = if cores.len() >= ranks {
        cores.into_values().collect()
    } else {
        cores.into_values().flatten().map(|cpu| vec![cpu]).collect()
    };
    // Spare units fall between shares and not at the end, so that equal nodes get equal numbers of ranks.
    let share = |rank: usize| units[rank * units.len() / ranks..][..units.len() / ranks].concat();
    (units.len() >= ranks).then(|| (0..ranks).map(share).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of three cores. Even cores are on node 0, and CPUs `c` and `c + 6` are siblings.
    fn on_two_nodes(cpus: &[usize], ranks: usize) -> Option<Vec<Vec<usize>>> {
        divide(cpus, ranks, |cpu| Core { node: Some(cpu % 2), package: Some(cpu % 2), first_cpu: cpu % 6 })
    }

    const ALL: [usize; 12] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];

    #[test]
    fn ranks_get_equal_numbers_of_whole_cores_within_a_node() {
        assert_eq!(on_two_nodes(&ALL, 2).unwrap(), [[0, 6, 2, 8, 4, 10], [1, 7, 3, 9, 5, 11]]);
        assert_eq!(on_two_nodes(&ALL, 4).unwrap(), [[0, 6], [2, 8], [1, 7], [3, 9]]);
    }

    #[test]
    fn siblings_are_parted_only_when_cores_run_out() {
        assert_eq!(on_two_nodes(&[0, 2, 6], 2).unwrap(), [vec![0, 6], vec![2]]);
        assert_eq!(on_two_nodes(&ALL, 8).unwrap(), [[0], [6], [8], [4], [1], [7], [9], [5]]);
    }

    #[test]
    fn too_few_cpus_are_not_divided() {
        assert_eq!(on_two_nodes(&ALL, 13), None);
        assert_eq!(on_two_nodes(&[], 1), None);
    }
}

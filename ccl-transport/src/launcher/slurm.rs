//! What Slurm tells the tasks of a step.

use super::variables::{invalid, is_set, required, text};
use super::{Place, pmi};
use ccl_core::Result;
use std::ops::Range;

pub const RANK: &str = "SLURM_PROCID";
pub const SIZE: &str = "SLURM_STEP_NUM_TASKS";
/// Such as `4` where there is one node, and `2(x2)` or `3,1` where there are more.
pub const SIZES_BY_NODE: &str = "SLURM_STEP_TASKS_PER_NODE";
pub const JOB: &str = "SLURM_JOB_ID";
pub const STEP: &str = "SLURM_STEP_ID";
const NODES: &str = "SLURM_STEP_NODELIST";

/// From here on, ids belong to steps that Slurm starts for itself, such as `salloc`'s shell.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Below the ports that Linux hands out by itself, and below PyTorch's 29400 and 29500.
const PORTS: Range<u16> = 20_000..29_000;

/// Whether `srun` started this process or an ancestor. A batch script has a job and a task number, but no step.
pub fn is_step() -> bool {
    is_set(SIZE) && text(STEP).and_then(|id| id.parse::<u32>().ok()).is_some_and(|id| id < FIRST_SPECIAL_STEP)
}

/// Whether `PMI_FD` leads to Slurm. Hydra, started inside a step, overwrites it but leaves `PMI_JOBID`.
pub fn offers_pmi() -> bool {
    is_set("PMI_FD") && !is_set(pmi::LOCAL_SIZE) && names_this_step("PMI_JOBID", "")
}

/// Whether the PMIx variables lead to Slurm.
pub fn offers_pmix() -> bool {
    names_this_step("PMIX_NAMESPACE", "slurm.pmix.")
}

fn names_this_step(variable: &str, prefix: &str) -> bool {
    let name = text(JOB).zip(text(STEP)).map(|(job, step)| format!("{prefix}{job}.{step}"));
    name.is_some() && text(variable) == name
}

pub fn place() -> Result<Place> {
    Ok(Place::read(RANK, SIZE)?.with_local_size(SIZES_BY_NODE))
}

/// Task 0's node, and a port that differs among the steps that are likely to run there at once.
pub fn address() -> Result<(String, u16)> {
    // Being prime, it leads through all ports as the job's id rises.
    const STEPS_APART: u64 = 61;
    let (job, step): (u32, u32) = (required(JOB, "a number")?, required(STEP, "a number")?);
    let port = PORTS.start + ((u64::from(job) * STEPS_APART + u64::from(step)) % PORTS.len() as u64) as u16;
    if place()?.is_one_host {
        return Ok(("localhost".into(), port));
    }
    let host = first_node(&required::<String>(NODES, "a list of nodes")?);
    Ok((host.ok_or_else(|| invalid(NODES, "a list of nodes"))?, port))
}

/// In a list, commas part the names, and a name may hold bracketed lists of numbers and ranges.
fn first_node(mut list: &str) -> Option<String> {
    let mut name = String::new();
    loop {
        let (plain, rest) = list.split_at(list.find([',', '[']).unwrap_or(list.len()));
        name += plain;
        let Some(bracketed) = rest.strip_prefix('[') else {
            return Some(name).filter(|name| !name.is_empty() && !name.contains(']'));
        };
        let (ranges, rest) = bracketed.split_once(']')?;
        name += ranges.split([',', '-']).next().filter(|number| number.parse::<u64>().is_ok())?;
        list = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::first_node;

    #[test]
    fn the_first_node_keeps_its_zeros_and_its_suffix() {
        for (list, first) in [
            ("alpha", "alpha"),
            ("gpu-a,gpu-b[1-2]", "gpu-a"),
            ("nid[007-012,020],login", "nid007"),
            ("n[3,1]", "n3"),
            ("rack[1-2]-n[08-09].ib,other", "rack1-n08.ib"),
        ] {
            assert_eq!(first_node(list).as_deref(), Some(first));
        }
        for list in ["", ",a", "n[1-2", "n[]", "n[a-b]", "n1]"] {
            assert_eq!(first_node(list), None, "{list}");
        }
    }
}

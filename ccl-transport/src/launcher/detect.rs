//! Telling which launcher started the process.
//!
//! Launchers nest, and a process inherits the variables of all. The innermost counts: the one whose variables
//! the fewest ancestors had.

use super::variables::{ID, RANK, SIZE, is_set, text};
use super::{ancestors, pmi, pmix, slurm};
use ccl_core::{Error, Result};

/// Of two whose variables appeared in the same process, the earlier in this list counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    CclRun,
    /// With the agent's store open to the workers.
    Torchrun,
    /// MPICH's and Intel's mpirun, or anything else that speaks PMI-1.
    Hydra,
    /// Open MPI's mpirun, or anything else that speaks PMIx.
    OpenMpi,
    /// Whatever set PyTorch's variables without offering a store.
    ByHand,
    Srun,
}

use Launcher::*;

impl Launcher {
    pub fn detect() -> Result<Option<Self>> {
        let mut found = vec![CclRun, Torchrun, Hydra, OpenMpi, ByHand, Srun];
        found.retain(|launcher| launcher.is_present());
        if found.len() > 1 {
            found.sort_by_cached_key(|launcher| ancestors::generations_with(launcher.marks()));
        }
        Ok(match found[..] {
            [ByHand, outer, ..] if outer.was_copied()? => Some(outer),
            [innermost, ..] => Some(innermost),
            // So that the error names the address that is missing.
            [] => (is_set(RANK) && is_set(SIZE)).then_some(ByHand),
        })
    }

    fn is_present(self) -> bool {
        match self {
            CclRun => is_set(ID),
            Torchrun => text("TORCHELASTIC_USE_AGENT_STORE").is_some_and(|it| it == "True"),
            Hydra => (is_set("PMI_FD") || is_set("PMI_PORT")) && !slurm::offers_pmi(),
            OpenMpi => is_set("PMIX_NAMESPACE") && !slurm::offers_pmix(),
            ByHand => is_set(RANK) && is_set(SIZE) && (is_set("MASTER_ADDR") || is_set("CCL_KVS_IP_PORT")),
            Srun => slurm::is_step(),
        }
    }

    /// The variables that together belong to one rank of one launch.
    fn marks(self) -> &'static [&'static str] {
        match self {
            CclRun | Torchrun | ByHand => &[RANK, SIZE, ID, "MASTER_PORT"],
            Hydra => &[pmi::RANK, pmi::SIZE, "PMI_FD", "PMI_ID", "PMI_PORT"],
            OpenMpi => &[pmix::RANK, "PMIX_NAMESPACE"],
            Srun => &[slurm::RANK, slurm::JOB, slurm::STEP],
        }
    }

    /// Whether `RANK` and `WORLD_SIZE` only repeat this launcher's numbers, as many job scripts make them do.
    fn was_copied(self) -> Result<bool> {
        let (rank, size) = match self {
            CclRun | Torchrun | ByHand => return Ok(false),
            Hydra => (pmi::RANK, pmi::SIZE),
            OpenMpi => (pmix::RANK, pmix::SIZE),
            Srun => (slurm::RANK, slurm::SIZE),
        };
        let is_same_world = text(SIZE) == text(size);
        if is_same_world && text(RANK) != text(rank) {
            let [ours, theirs] = [RANK, rank].map(|name| text(name).unwrap_or_default());
            return Err(Error::argument(format_args!("{RANK} is {ours}, but {rank} is {theirs}")));
        }
        Ok(is_same_world)
    }
}

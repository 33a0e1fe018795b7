//! Learning a rank, a size and an id from whatever started the process.
//!
//! Rank 0 makes a new id for each meeting and passes it through the launcher's store. Where there is no store,
//! all ranks work out the same address.

mod ancestors;
mod deadline;
mod detect;
mod mpi;
mod pmi;
mod pmix;
mod session;
mod slurm;
mod torch;
mod torch_store;
mod variables;
mod wire;

pub(crate) use ancestors::ancestors;
pub use variables::{ID, RANK, SIZE};

use crate::UniqueId;
use crate::fabric::mpi::Mpi;
use ccl_core::{Error, MAX_RANKS, Rank, Result, Settings};
use deadline::Deadline;
use detect::Launcher;
use std::time::Duration;
use variables::{required, text};

/// Whether a launcher started this process as a rank.
///
/// A Slurm step of one task doesn't count: that is how shells and ordinary commands get onto a node.
pub fn is_launched() -> Result<bool> {
    Ok(match Launcher::detect()? {
        Some(Launcher::Srun) => slurm::place()?.size > 1,
        launcher => launcher.is_some(),
    })
}

/// Returns an id that all ranks of the launch get from the same call, this process's rank, and their number.
pub fn meet(settings: &Settings, timeout: Duration) -> Result<(UniqueId, Rank, usize)> {
    let deadline = Deadline::after(timeout);
    let through_mpi_or = |local_size, store: &dyn Fn() -> Result<Meeting>| match mpi::find(settings)? {
        Some(mpi) => mpi::meet(mpi, local_size),
        None => store(),
    };
    let through = |open| session::meet(open, deadline);
    let (id, place) = match Launcher::detect()?.ok_or_else(|| variables::unset(RANK))? {
        Launcher::CclRun => (required(ID, "a unique id")?, Place::read(RANK, SIZE)?),
        Launcher::Torchrun => torch::meet(deadline)?,
        Launcher::Hydra => through_mpi_or(pmi::LOCAL_SIZE, &|| through(pmi::open))?,
        Launcher::OpenMpi => through_mpi_or(pmix::LOCAL_SIZE, &|| through(pmix::open))?,
        Launcher::ByHand => meet_at(torch::master, Place::read(RANK, SIZE)?, settings)?,
        Launcher::Srun => through_mpi_or(slurm::SIZES_BY_NODE, &|| match slurm::place()? {
            // The task may be a shell, and each command in it would want the one session.
            place if place.size == 1 => Ok((place.new_id()?, place)),
            _ if slurm::offers_pmix() => through(pmix::open),
            // Slurm, unlike Hydra, takes one greeting from a task, and MPI would wait forever for its answer.
            _ if slurm::offers_pmi() && !Mpi::is_loaded() => through(pmi::open),
            place => meet_at(slurm::address, place, settings),
        })?,
    };
    Ok((id, place.rank, place.size))
}

fn meet_at(address: fn() -> Result<(String, u16)>, place: Place, settings: &Settings) -> Result<Meeting> {
    let (host, port) = settings.network.meeting_address.clone().map_or_else(address, Ok)?;
    Ok((UniqueId::at(&host, port, settings)?, place))
}

type Meeting = (UniqueId, Place);

/// Where a launcher put this process.
#[derive(Clone, Copy)]
struct Place {
    rank: Rank,
    size: usize,
    is_one_host: bool,
}

impl Place {
    /// Checks two numbers, each of which comes with its name.
    fn new((rank_name, rank): (&str, Rank), (size_name, size): (&str, usize)) -> Result<Self> {
        if !(1..=MAX_RANKS).contains(&size) {
            return Err(Error::argument(format_args!("{size_name} is {size}, but must be 1 to {MAX_RANKS}")));
        }
        if rank >= size {
            return Err(Error::argument(format_args!("{rank_name} is {rank}, but {size_name} is {size}")));
        }
        Ok(Self { rank, size, is_one_host: size == 1 })
    }

    /// Reads the variables that have these names.
    fn read(rank: &str, size: &str) -> Result<Self> {
        Self::new((rank, required(rank, "a rank")?), (size, required(size, "a number of ranks")?))
    }

    /// Adds what a variable says that counts the ranks on this host, if it is set.
    fn with_local_size(self, name: &str) -> Self {
        Self { is_one_host: self.is_one_host || text(name) == Some(self.size.to_string()), ..self }
    }

    fn new_id(self) -> Result<UniqueId> {
        if self.is_one_host { UniqueId::local() } else { UniqueId::new() }
    }
}

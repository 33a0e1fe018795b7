//! PMIx, which Open MPI's mpirun and Slurm's `--mpi=pmix` speak. It has no fixed wire protocol, only a library.

mod apart;
mod library;

use super::deadline::Deadline;
use super::session::Store;
use super::variables::is_set;
use super::{Place, slurm};
use crate::fabric::mpi::{Mpi, Phase};
use ccl_core::Result;
use library::{ALL_RANKS, Library, Process};
use std::ffi::CString;
use std::io;

pub const RANK: &str = "PMIX_RANK";
pub const SIZE: &str = "OMPI_COMM_WORLD_SIZE";
pub const LOCAL_SIZE: &str = "OMPI_COMM_WORLD_LOCAL_SIZE";
const NAME: &str = "the launcher's PMIx server";

struct Pmix {
    library: Library,
    place: Place,
    /// Without one, each broadcast borrows MPI's, or until MPI has started opens one in a child process.
    session: Option<Process>,
}

pub fn open(deadline: Deadline) -> Result<Box<dyn Store>> {
    let library = Library::load()?;
    // Open MPI 5 cannot start while libpmix has a session, and libpmix 5 corrupts its heap in a second one.
    // Open MPI 4 shares a session, and its launcher allows no second one.
    if Mpi::phase() == Some(Phase::Loaded)
        && (is_set("PRTE_LAUNCHED") || slurm::offers_pmix())
        && let Ok(place) = place_in_variables()
    {
        return Ok(Box::new(Pmix { library, place, session: None }));
    }
    let start = move || {
        let own = library.init()?;
        let count = |key| library.get_count(&own.sibling(ALL_RANKS), key);
        Ok((own, count(c"pmix.job.size")?, count(c"pmix.local.size").ok()))
    };
    let (own, size, local_size) = apart::on_thread(deadline, start).map_err(|e| deadline.failure(NAME, e))?;
    let place = Place::new(("PMIx's rank", own.rank as usize), ("PMIx's size", size))?;
    let place = Place { is_one_host: local_size == Some(size), ..place };
    Ok(Box::new(Pmix { library, place, session: Some(own) }))
}

fn place_in_variables() -> Result<Place> {
    if slurm::offers_pmix() {
        slurm::place()
    } else {
        Ok(Place::read(RANK, SIZE)?.with_local_size(LOCAL_SIZE))
    }
}

impl Store for Pmix {
    fn name(&self) -> &'static str {
        NAME
    }

    fn place(&self) -> Place {
        self.place
    }

    fn broadcast(&self, key: &str, value: Option<String>, deadline: Deadline) -> io::Result<String> {
        // Slurm cannot collect from a node that has nothing to give, so every rank gives something.
        let (library, key, value) =
            (self.library, CString::new(key)?, CString::new(value.unwrap_or("-".into()))?);
        let broadcast = move |own: Process| {
            library.publish(&key, &value)?;
            library.fence(true)?;
            let value = library.get_text(&own.sibling(0), &key)?;
            // A server may forget a rank's values when its session ends.
            library.fence(false).map(|()| value)
        };
        if let Some(own) = self.session {
            return apart::on_thread(deadline, move || broadcast(own));
        }
        let visit = move || broadcast(library.init()?).inspect(|_| library.finalize());
        match Mpi::phase() {
            Some(Phase::Running) => apart::on_thread(deadline, visit),
            _ => apart::in_child(deadline, visit),
        }
    }

    fn close(&self) {
        if self.session.is_some() {
            self.library.finalize();
        }
    }
}

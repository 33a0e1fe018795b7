//! PMIx, which Open MPI's mpirun and Slurm's `--mpi=pmix` speak. It has no fixed wire protocol, only a library.

mod deputy;
mod library;

use super::deadline::Deadline;
use super::session::Store;
use super::variables::is_set;
use super::{Place, slurm};
use crate::fabric::mpi::{Mpi, Phase};
use ccl_core::{Error, Result};
use deputy::Deputy;
use library::{ALL_RANKS, Library, Process};
use std::ffi::CString;
use std::io;
use std::sync::mpsc;

pub const RANK: &str = "PMIX_RANK";
pub const SIZE: &str = "OMPI_COMM_WORLD_SIZE";
pub const LOCAL_SIZE: &str = "OMPI_COMM_WORLD_LOCAL_SIZE";
const NAME: &str = "the launcher's PMIx server";

struct Pmix {
    place: Place,
    holder: Holder,
}

/// Who has the session.
enum Holder {
    Own(Library, Box<Process>),
    Deputy(Deputy),
}

pub fn open(deadline: Deadline) -> Result<Box<dyn Store>> {
    let library = Library::load()?;
    // Open MPI 5, whose launcher this variable marks, cannot start while libpmix has a session. Others share it.
    if Mpi::phase() == Some(Phase::Loaded)
        && (is_set("PRTE_LAUNCHED") || slurm::offers_pmix())
        && let Ok(place) = place_in_variables()
    {
        let deputy = appoint(library).map_err(|cause| Error::system("start a process for PMIx", cause))?;
        return Ok(Box::new(Pmix { place, holder: Holder::Deputy(deputy) }));
    }
    let start = move || {
        let own = library.init()?;
        let count = |key| library.get_count(&own.sibling(ALL_RANKS), key);
        Ok((own, count(c"pmix.job.size")?, count(c"pmix.local.size").ok()))
    };
    let (own, size, local_size) = within(deadline, start).map_err(|cause| deadline.failure(NAME, cause))?;
    let place = Place::new(("PMIx's rank", own.rank as usize), ("PMIx's size", size))?;
    let place = Place { is_one_host: local_size == Some(size), ..place };
    Ok(Box::new(Pmix { place, holder: Holder::Own(library, own.into()) }))
}

fn place_in_variables() -> Result<Place> {
    if slurm::offers_pmix() {
        slurm::place()
    } else {
        Ok(Place::read(RANK, SIZE)?.with_local_size(LOCAL_SIZE))
    }
}

/// Its requests are a key and a value, with a space between.
fn appoint(library: Library) -> io::Result<Deputy> {
    let mut session = None;
    let answer = move |request: String| {
        let (key, value) = request.split_once(' ').unwrap_or_default();
        let own = session.map_or_else(|| library.init(), Ok)?;
        session = Some(own);
        broadcast(library, own, key, value)
    };
    Deputy::start(answer, || library.finalize())
}

fn broadcast(library: Library, own: Process, key: &str, value: &str) -> io::Result<String> {
    let key = CString::new(key)?;
    library.publish(&key, &CString::new(value)?)?;
    library.fence()?;
    library.get_text(&own.sibling(0), &key)
}

/// The library's calls block, and servers may ignore its timeouts. So they run on a thread that can be left behind.
fn within<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    crate::spawn_masked("ccl-pmix", move || _ = sender.send(work()))?;
    receiver.recv_timeout(deadline.time_left()?).map_err(io::Error::other)?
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
        let value = value.unwrap_or("-".into());
        match &self.holder {
            Holder::Own(library, own) => {
                let (library, own, key) = (*library, **own, key.to_owned());
                within(deadline, move || broadcast(library, own, &key, &value))
            }
            Holder::Deputy(deputy) => deputy.ask(format!("{key} {value}"), deadline),
        }
    }

    fn close(&self) {
        match &self.holder {
            Holder::Own(library, _) => library.finalize(),
            Holder::Deputy(deputy) => deputy.dismiss(),
        }
    }
}

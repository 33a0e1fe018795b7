//! Meeting through the program's MPI, which has taken over the launcher's store.

use super::{Meeting, Place};
use crate::UniqueId;
use crate::fabric::mpi::{Comm, Mpi, Phase};
use ccl_core::{Error, ErrorKind, Result, Settings, Transport};
use std::sync::OnceLock;

/// It stays until MPI ends. Releasing it sends messages, and Intel MPI would wait for ranks that have gone on to join.
static WORLD: OnceLock<Result<Comm>> = OnceLock::new();

/// The MPI to meet through, if there is one.
pub fn find(settings: &Settings) -> Result<Option<&'static Mpi>> {
    if Mpi::phase() == Some(Phase::Finalized) {
        let message = "MPI_Finalize has ended the session with the launcher: join before it";
        return Err(Error::new(ErrorKind::InvalidUsage, message));
    }
    if settings.network.transport == Transport::Mpi {
        return Mpi::start().map(Some);
    }
    // Nobody asked for MPI, so one that cannot be called, say for lack of its plug-in, is only passed over.
    Ok(Mpi::running().unwrap_or(None))
}

pub fn meet(mpi: &'static Mpi, local_size: &str) -> Result<Meeting> {
    let (rank, size) = mpi.world();
    let place = Place::new(("MPI's rank", rank), ("MPI's size", size))?.with_local_size(local_size);
    let mut id = if rank == 0 { place.new_id()?.to_bytes() } else { [0; _] };
    WORLD.get_or_init(|| mpi.duplicate_world()).as_ref().map_err(Error::clone)?.broadcast(&mut id, 0)?;
    Ok((UniqueId::from_bytes(&id)?, place))
}

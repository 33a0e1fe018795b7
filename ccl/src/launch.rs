//! Starting ranks, and being started as one.

use crate::settings_from_env;
use ccl_core::{Rank, Result};
use ccl_transport::UniqueId;
use ccl_transport::launcher::{self, ID, RANK, SIZE};

pub use ccl_transport::launcher::is_launched;

/// The variables that a launcher sets, so that [`Communicator::from_env`](crate::Communicator::from_env) joins
/// as this rank.
pub fn launch_variables(id: &UniqueId, rank: Rank, size: usize) -> Vec<(&'static str, String)> {
    let (rank, size) = (rank.to_string(), size.to_string());
    vec![
        (ID, id.to_string()),
        (RANK, rank.clone()),
        (SIZE, size.clone()),
        ("LOCAL_RANK", rank),
        ("LOCAL_WORLD_SIZE", size),
    ]
}

/// The id, rank and size with which to join the other processes that `ccl run`, mpirun, torchrun or srun started.
///
/// All of them must call it, once for each communicator, and it may wait until all have.
pub fn launched_as() -> Result<(UniqueId, Rank, usize)> {
    let settings = settings_from_env()?;
    launcher::meet(&settings, settings.timeout.unwrap_or(ccl_transport::JOIN_TIMEOUT))
}

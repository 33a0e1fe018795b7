//! Several ranks in each process.

use anyhow::{Context, Result};
use ccl::{Communicator, UniqueId};
use std::{panic, thread};

/// Runs `work` on `threads` threads of each of the `processes`, all as the ranks of one communicator.
pub fn on_each_thread(
    processes: Communicator,
    threads: usize,
    work: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Result<()> {
    let work = |world: Communicator| work(&world).with_context(|| format!("rank {}", world.rank()));
    if threads == 1 {
        return work(processes);
    }
    let mut id = UniqueId::new()?.to_bytes();
    processes.broadcast(&mut id, 0)?;
    let id = UniqueId::from_bytes(&id)?;
    let (first, size) = (processes.rank() * threads, processes.size() * threads);
    let as_rank = &|rank| work(Communicator::join(&id, rank, size)?);
    thread::scope(|scope| {
        let ranks = Vec::from_iter((first..first + threads).map(|rank| scope.spawn(move || as_rank(rank))));
        ranks.into_iter().try_for_each(|rank| rank.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

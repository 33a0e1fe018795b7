//! Several ranks in each process, and their GPUs.

use super::arguments::DeviceKind;
use anyhow::{Context, Result, ensure};
use ccl::gpu::Device;
use ccl::{Communicator, UniqueId};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::{panic, thread};

/// Runs `work` on `threads` threads of each of the `processes`, all as the ranks of one communicator.
pub fn on_each_thread(
    processes: Communicator,
    threads: usize,
    device: DeviceKind,
    work: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Result<()> {
    let work = |world: Communicator| work(&world).with_context(|| format!("rank {}", world.rank()));
    if threads == 1 && device != DeviceKind::Cuda {
        return work(processes);
    }
    let new_id = if processes.topology().hosts().len() == 1 { UniqueId::local } else { UniqueId::new };
    let mut id = if processes.rank() == 0 { new_id()?.to_bytes() } else { [0; _] };
    processes.broadcast(&mut id, 0)?;
    let id = UniqueId::from_bytes(&id)?;
    let (first, size) = (processes.rank() * threads, processes.size() * threads);
    let as_rank = &|rank| work(join(device, &id, rank, size)?);
    thread::scope(|scope| {
        let ranks = Vec::from_iter((first..first + threads).map(|rank| scope.spawn(move || as_rank(rank))));
        ranks.into_iter().try_for_each(|rank| rank.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

pub fn gpu_count() -> Result<usize> {
    // The driver's threads inherit this mask. Without it they would take signals meant for the launcher.
    let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let count = Device::count();
    usual.thread_set_mask()?;
    let count = count.context("--device cuda")?;
    ensure!(count > 0, "--device cuda: there is no GPU");
    Ok(count)
}

fn join(device: DeviceKind, id: &UniqueId, rank: usize, size: usize) -> Result<Communicator> {
    Ok(match device {
        DeviceKind::Cpu | DeviceKind::Shared => Communicator::join(id, rank, size)?,
        DeviceKind::Cuda => {
            let gpu = Device::open(rank % gpu_count()?)?;
            Communicator::join_on(&gpu, id, rank, size, &ccl::settings_from_env()?)?
        }
    })
}

//! GPU memory that all ranks register together, so that each one's kernels read the others' where it lies.

use super::{Meshed, lock};
use crate::Communicator;
use crate::gpu::{Memory, Route};
use crate::window::keep_trying;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Error, LogLevel, Result};
use ccl_device::gpu::{self, Device, MAX_PEERS, Mesh, WindowKey};
use ccl_transport::heap::courier::{self, Address, Mailbox, Seal};
use std::ops::Range;
use std::process;
use std::sync::{Arc, Mutex, Weak};

/// One rank's part of some GPU memory that all ranks have [registered](Communicator::gpu_window).
///
/// Each rank drops it alone, before or after the communicator. That waits for the rank's calls outside graphs.
/// [`Communicator::enqueue`] says which calls must have been made by then.
pub struct Window(Option<Open>);

struct Open {
    mesh: Weak<Mutex<Mesh>>,
    key: WindowKey,
    process: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    /// Where the rank takes the others' memory.
    address: Address,
    /// What its own comes with, and how long that is, or 0 if it has none to share.
    seal: Seal,
    bytes: usize,
}

impl Communicator {
    /// Registers a range of some memory on this communicator's GPU as this rank's part of a window, or nothing. All ranks
    /// must call it, and their parts may be of any length.
    ///
    /// Where the memory is from [`Device::allocate_shareable`], and the ranks' GPUs reach each other, what calls send
    /// from that range is read where it lies. That spares a copy.
    pub fn gpu_window(&self, part: Option<(Arc<Memory>, Range<usize>)>) -> Result<Window> {
        let gpu = self.attachment()?;
        if let Some((memory, range)) =
            part.as_ref().filter(|(it, at)| at.start > at.end || at.end > it.bytes())
        {
            let bytes = memory.bytes();
            return Err(Error::argument(format_args!(
                "the window is {range:?}, but the memory has {bytes} bytes"
            )));
        }
        let Route::Mesh(mesh) = &gpu.route else { return self.barrier().map(|()| Window(None)) };
        let open = mesh.open_window(&gpu.device, part).map_err(|error| self.executor.fail(error))?;
        Ok(Window(Some(open)))
    }
}

impl Meshed {
    fn open_window(&self, device: &Device, part: Option<(Arc<Memory>, Range<usize>)>) -> Result<Open> {
        let executor = &*self.executor;
        let (mailbox, seal) = (Mailbox::open()?, courier::seal()?);
        let warn = |error: &_| {
            executor.log.write(LogLevel::Warn, format_args!("a window will be sent as copies: {error}"))
        };
        let shared = part.as_ref().and_then(|(memory, _)| memory.share().inspect_err(warn).ok()?);
        let bytes = shared.as_ref().map_or(0, |&(_, bytes)| bytes);
        let offers = executor.gather_all(Offer { address: mailbox.address, seal, bytes })?;

        let strangers = Vec::from_iter((0..offers.len()).filter(|&peer| !lock(&self.mesh).is_borrower(peer)));
        let mut missing = Vec::from_iter(strangers.iter().copied().filter(|&peer| offers[peer].bytes > 0));
        let (mut wanting, mut mappings) = (if bytes > 0 { strangers } else { Vec::new() }, Vec::new());
        // Each is a distance under a 1, or zeroes.
        let mut mapped = [[0; 2]; MAX_PEERS];
        keep_trying(executor, || {
            while let (Some(&peer), Some((file, _))) = (wanting.last(), &shared)
                && courier::deliver_file(file, &seal, &offers[peer].address)?
            {
                wanting.pop();
            }
            while let Some((file, seal)) = mailbox.receive()? {
                if let Some(peer) = missing.extract_if(.., |&mut peer| offers[peer].seal == seal).next()
                    && let Ok(mapping) = device.map(&file, offers[peer].bytes).inspect_err(warn)
                {
                    mapped[peer] = [1, lock(&self.mesh).distance_to(&mapping)];
                    mappings.push(mapping);
                }
            }
            Ok(wanting.is_empty() && missing.is_empty())
        })?;

        let mapped = executor.gather_all(mapped)?;
        let distances = std::array::from_fn(|peer| {
            let [is_mapped, distance] = mapped.get(peer)?[executor.rank];
            (is_mapped != 0).then_some(distance)
        });
        let key = lock(&self.mesh).open_window(gpu::Window { part, distances, mappings });
        Ok(Open { mesh: Arc::downgrade(&self.mesh), key, process: process::id() })
    }
}

impl Window {
    /// Whether any rank in another process, or on another GPU, reads this rank's part where it lies.
    pub fn is_shared(&self) -> bool {
        self.0.as_ref().and_then(|it| Some(lock(&*it.mesh.upgrade()?).shares(it.key))).unwrap_or(false)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let Some(mesh) = self.mesh.upgrade().filter(|_| process::id() == self.process) else { return };
        // Freeing the part may wait for a peer, and that for another thread's launch. So it comes after the lock.
        let _part = lock(&mesh).close_window(self.key);
    }
}

//! One peer's place among GPUs that write to each other's memory.
//!
//! Each peer has a *mailbox* in its GPU's memory, with a port and slots for each peer on each *channel*. A block
//! of the kernel uses one channel. Collectives have some channels, and messages the others.

use super::driver::Kernel;
use super::launcher::Launcher;
use super::layout::{self, DEPTH, Header, MAILBOX_BYTES, MAX_PEERS, PORT_BYTES, Status};
use super::pinned::Pinned;
use super::program::Packer;
use super::window::Windows;
use super::{Call, Device, Export, Memory, Queue, Stamps, StreamHandle, Window, WindowKey};
use bytemuck::Zeroable;
use ccl_core::{Result, Signature};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The shape of the mailboxes, which all peers must agree on.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    peers: usize,
    pub(super) collective_blocks: usize,
    pub(super) message_blocks: usize,
    pub(super) slot_bytes: usize,
}

impl Geometry {
    /// For at most [`MAX_PEERS`] peers, given each one's GPU by its UUID and its number of multiprocessors.
    pub fn new(gpus: &[([u8; 16], usize)]) -> Self {
        /// Enough to fill the links between GPUs, and to leave most of each to the program.
        const ALONE: usize = 32;
        let peers = gpus.len();
        assert!((1..=MAX_PEERS).contains(&peers));
        // All blocks of all launches must run at once, and a multiprocessor holds two. Beside these, a launch
        // has as many again for messages, and at least two for each peer.
        let blocks =
            |&(uuid, processors): &([u8; 16], usize)| match gpus.iter().filter(|gpu| gpu.0 == uuid).count() {
                1 if peers > 1 => processors.min(ALONE),
                sharers => (processors / sharers).min((2 * processors / sharers).saturating_sub(2 * peers)),
            };
        let collective_blocks = gpus.iter().map(blocks).min().unwrap_or(1).clamp(1, 128);
        let message_blocks = (collective_blocks / (2 * peers)).max(1);
        Self { peers, collective_blocks, message_blocks, slot_bytes: 64 << 10 }
    }

    fn ports(&self) -> usize {
        (self.collective_blocks + self.message_blocks) * self.peers
    }

    fn slots_offset(&self) -> usize {
        (MAILBOX_BYTES + self.ports() * PORT_BYTES).next_multiple_of(4096)
    }

    /// The size of a mailbox.
    pub fn mailbox_bytes(&self) -> usize {
        self.slots_offset() + self.ports() * DEPTH * self.slot_bytes
    }
}

/// Launches one peer's calls.
pub struct Mesh {
    packer: Packer,
    launcher: Launcher,
    monitor: Arc<Monitor>,
    stamps: Option<Arc<Pinned<layout::Stamps>>>,
    _mailboxes: Vec<Arc<Memory>>,
}

impl Mesh {
    /// Joins as peer `own`, given every peer's mailbox, which must be new.
    pub fn new(device: &Device, geometry: Geometry, own: usize, exports: &[Export]) -> Result<Self> {
        let mut header = Header {
            ports_offset: MAILBOX_BYTES as u32,
            slots_offset: geometry.slots_offset() as u32,
            slot_bytes: geometry.slot_bytes as u32,
            own: own as u8,
            peers: geometry.peers as u8,
            ..Header::zeroed()
        };
        let (mut mailboxes, mut borrowers) = (Vec::new(), 0);
        for (peer, export) in exports.iter().enumerate() {
            let (mailbox, is_here) = device.import(export)?;
            assert_eq!(mailbox.bytes(), geometry.mailbox_bytes());
            header.mailboxes[peer] = mailbox.address() as u64;
            header.everywhere |= u8::from(!is_here);
            borrowers |= u8::from(is_here) << peer;
            mailboxes.push(mailbox);
        }
        let status = Pinned::<Status>::zeroed(device)?;
        header.status = status.address();
        Ok(Self {
            packer: Packer { header, geometry, borrowers, windows: Windows::default() },
            launcher: Launcher::new(device)?,
            monitor: Arc::new(Monitor(status)),
            stamps: None,
            _mailboxes: mailboxes,
        })
    }

    /// Has the kernels stamp each call that has a [label](Call::label). It may be called once, before any launch.
    pub fn stamp(&mut self, device: &Device) -> Result<Stamps> {
        let ring = self.stamps.insert(Arc::new(Pinned::zeroed(device)?));
        self.packer.header.stamps = ring.address();
        Ok(Stamps::new(ring.clone()))
    }

    /// Whether `peer` reads this one's memory where it lies, with no window.
    pub fn is_borrower(&self, peer: usize) -> bool {
        self.packer.borrowers >> peer & 1 == 1
    }

    /// How a peer must name memory of its own that this one has mapped.
    pub fn distance_to(&self, mapping: &Memory) -> u64 {
        let header = &self.packer.header;
        (mapping.address() as u64).wrapping_sub(header.mailboxes[usize::from(header.own)])
    }

    /// From now on, peers read what this one sends from the window's part where it lies.
    pub fn open_window(&mut self, window: Window) -> WindowKey {
        self.packer.windows.open(window)
    }

    /// Whether any peer has mapped a window's part.
    pub fn shares(&self, key: WindowKey) -> bool {
        self.packer.windows.shares(key)
    }

    /// Waits for the launches that were not captured, and ends a window. Returns the memory of its part.
    pub fn close_window(&mut self, key: WindowKey) -> Result<Option<Arc<Memory>>> {
        self.wait().map(|()| self.packer.windows.close(key))
    }

    /// The host's view of this mesh's kernels.
    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    /// Runs the calls after the earlier work of all `streams`, and before their later work. It doesn't wait.
    ///
    /// # Safety
    /// There must be a stream, and all must be live and on this GPU. The steps' memory must be valid, and free
    /// of other uses, until they have run.
    pub unsafe fn launch(
        &mut self,
        streams: &[StreamHandle],
        mut queues: Vec<(Queue, VecDeque<Call>)>,
    ) -> Result<()> {
        let programs = std::iter::from_fn(|| {
            queues.retain(|(_, calls)| !calls.is_empty());
            (!queues.is_empty()).then(|| self.packer.pack(&mut queues))
        });
        // SAFETY: this function has the same terms.
        unsafe { self.launcher.launch(streams, Kernel::Collective, programs) }.map(drop)
    }

    /// Waits for the launches that were not captured.
    pub fn wait(&self) -> Result<()> {
        self.launcher.wait()
    }
}

/// What running kernels say, and the means to release them. Using it makes no call to the driver.
pub struct Monitor(Pinned<Status>);

/// Why a kernel gave up. After that, every kernel of the mesh ends at once.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// What happened.
    pub cause: Cause,
    /// The peer that it concerns.
    pub peer: usize,
    /// The collective call's number from 1, or 0 if it is unknown.
    pub call: u64,
    /// The call's signature, if it had begun.
    pub signature: Signature,
}

/// What made a kernel give up.
#[derive(Clone, Copy, Debug)]
pub enum Cause {
    /// [`Monitor::stop`].
    Stopped,
    /// It needed a peer given to [`Monitor::mark_gone`].
    PeerGone,
    /// A peer's kernel gave up first.
    PeerFailed,
    /// The peer's call has this signature, or another number.
    Mismatch(Signature),
    /// Another launch was running.
    Overlap,
}

impl Monitor {
    /// Makes every kernel give up that waits, now or later.
    pub fn stop(&self) {
        self.0.stop.store(1, Release);
    }

    /// Says that `peer` will send no more. What it has sent can still be received.
    pub fn mark_gone(&self, peer: usize) {
        self.0.gone.fetch_or(1 << peer, Release);
    }

    /// The long waits of running kernels: the awaited peer, and a number that changes with progress.
    pub fn waiting(&self) -> impl Iterator<Item = (usize, u64)> {
        let waits = self.0.waiting.iter().map(|wait| wait.load(Relaxed));
        waits.filter(|&wait| wait != 0).map(|wait| (wait as u32 as usize - 1, wait >> 32))
    }

    /// Why a kernel gave up, if one has.
    pub fn report(&self) -> Option<Report> {
        let status = &self.0;
        let signature =
            |words: &[AtomicU64; 2]| bytemuck::cast(words.each_ref().map(|word| word.load(Relaxed)));
        let cause = match status.cause.load(Acquire) {
            0 => return None,
            1 => Cause::Stopped,
            2 => Cause::PeerGone,
            3 => Cause::PeerFailed,
            4 => Cause::Mismatch(signature(&status.theirs)),
            _ => Cause::Overlap,
        };
        let (peer, call) = (status.peer.load(Relaxed) as usize, status.call.load(Relaxed));
        Some(Report { cause, peer, call, signature: signature(&status.own) })
    }
}

//! Calls between GPUs that can't reach each other's memory, such as those of different hosts.
//!
//! A launch describes its calls in a [letter]. When the stream comes to it, a thread [serves](serve) it: in a [lane] for
//! each queue of calls, it has pieces copied to pinned memory, runs them as calls on the host, and has the results copied
//! back, all three at once. So they take the same schedules and links as any on the host, and give the same bits.

mod lane;
mod letter;
mod piece;
mod serve;
mod staging;

pub use letter::Letter;

use crate::Communicator;
use crate::executor::Executor;
use ccl_core::{Error, Result};
use ccl_device::gpu::{Device, Porter, Relay, StreamHandle, Switch};
use staging::Staging;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

pub struct Relayed {
    shared: Arc<Shared>,
    /// It ends once the kernels are stopped. The porter's memory is freed only after the rank has left.
    thread: Option<JoinHandle<Porter>>,
    retired: Option<Porter>,
    relay: Mutex<Relay>,
}

/// What the thread needs.
struct Shared {
    owner: Arc<Executor>,
    /// The pieces have a communicator of their own, since they have no order with the owner's calls on the host.
    carrier: Communicator,
    switch: Switch,
    /// The letters that were launched outside graphs, less those that have come. Replays can only make it too low.
    expected: AtomicUsize,
    /// Whether a letter may come unannounced, from a graph.
    is_captured: AtomicBool,
}

impl Relayed {
    /// All ranks call it together.
    pub fn new(host: &Communicator, device: &Device) -> Result<Self> {
        let staging = Staging::new(host.size());
        // Allocating may wait for a kernel of a rank on the same GPU, so it comes before the ranks last meet.
        let (relay, porter) = Relay::new(device, staging.bytes())?;
        let (owner, carrier) = (host.executor.clone(), host.duplicate(None)?);
        owner.roster.pair_with(&carrier.executor.roster);
        let switch = porter.switch().clone();
        let shared =
            Arc::new(Shared { owner, carrier, switch, expected: 0.into(), is_captured: false.into() });
        let for_thread = shared.clone();
        let thread =
            ccl_transport::spawn_masked("ccl-gpu-relay", move || serve::run(&for_thread, porter, &staging));
        let thread = thread.map_err(|error| Error::system("start a thread", error))?;
        Ok(Self { shared, thread: Some(thread), retired: None, relay: Mutex::new(relay) })
    }

    pub fn carrier(&self) -> &Executor {
        &self.shared.carrier.executor
    }

    /// # Safety
    /// The letter's calls must meet the terms of [`Communicator::enqueue`] on these streams.
    pub unsafe fn launch(&self, streams: &[StreamHandle], letter: &Letter) -> Result<()> {
        // Or else the letter could come before it is expected.
        self.shared.expected.fetch_add(1, Relaxed);
        self.wake();
        // SAFETY: the caller vouches for the streams.
        if unsafe { self.relay().launch(streams, letter.words()) }? {
            self.shared.is_captured.store(true, Relaxed);
            self.shared.expect_one_less();
        }
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        self.relay().wait()
    }

    pub fn collect_report(&self) {
        _ = self.shared.check_overlap();
    }

    pub fn stop(&self) {
        self.shared.switch.stop();
        self.wake();
    }

    /// It must have been stopped.
    pub fn leave(&mut self) {
        self.retired = self.thread.take().and_then(|thread| thread.join().ok());
        self.carrier().roster.leave();
    }

    fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    fn relay(&self) -> MutexGuard<'_, Relay> {
        self.relay.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    fn expect_one_less(&self) {
        _ = self.expected.try_update(Relaxed, Relaxed, |it| it.checked_sub(1));
    }

    fn check_overlap(&self) -> Result<()> {
        // Kernels that were stopped leave behind what looks the same.
        let has_overlapped = self.switch.has_overlapped() && !self.switch.is_stopped();
        if has_overlapped { Err(self.owner.fail(super::overlapped(&self.owner))) } else { Ok(()) }
    }
}

//! Letting a thread of the host take a turn in a stream.
//!
//! A [`Relay`] launches a kernel that carries a *letter*. When the stream comes to it, the [`Porter`] gets the letter,
//! has the kernel copy between the GPU and pinned memory, and then lets the stream go on. A graph keeps the letter
//! with the launch, so the host keeps nothing for it.

use super::driver::Kernel;
use super::launcher::Launcher;
use super::layout::{DESKS, Desk, Envelope, Hatch, ORDERS, Program};
use super::pinned::Pinned;
use super::{Device, Memory, Owned, StreamHandle};
use bytemuck::Zeroable;
use ccl_core::Result;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const ENVELOPE_WORDS: usize = size_of::<Envelope>() / 8;
/// Taking an order costs a block as long as copying about 30 KiB.
const ORDER_BYTES: usize = 256 << 10;

/// The side that launches.
pub struct Relay {
    envelope: Envelope,
    launcher: Launcher,
    _switch: Switch,
    _counters: Memory,
}

/// The means to release a relay's kernels. Using it makes no call to the driver.
#[derive(Clone)]
pub struct Switch(Arc<Pinned<Hatch>>);

/// The side that serves the running kernel. Using it makes no call to the driver.
pub struct Porter {
    switch: Switch,
    staging: Owned,
    /// Orders go to the desks in turn. So many have gone, and these wait for room.
    issued: u64,
    backlog: VecDeque<[u64; 3]>,
    /// All orders before this one are known to be done.
    done: u64,
    /// What the next launch will post, once this one has been let go.
    awaited: Option<u64>,
    /// The letter so far, and the serial number and index of its next part.
    letter: Vec<u64>,
    next_part: Option<(u32, u32)>,
    has_mixed_letters: bool,
}

/// A point among a porter's copies.
#[derive(Clone, Copy)]
pub struct Mark(u64);

impl Relay {
    /// The porter has `staging_bytes` of pinned memory.
    pub fn new(device: &Device, staging_bytes: usize) -> Result<(Self, Porter)> {
        let (switch, counters) = (Switch(Arc::new(Pinned::zeroed(device)?)), device.allocate(8 * DESKS)?);
        let envelope =
            Envelope { hatch: switch.0.address(), counters: counters.address() as u64, ..Envelope::zeroed() };
        let porter = Porter {
            switch: switch.clone(),
            staging: device.pin(staging_bytes)?,
            issued: 0,
            backlog: VecDeque::new(),
            done: 0,
            awaited: Some(posting(0)),
            letter: Vec::new(),
            next_part: None,
            has_mixed_letters: false,
        };
        Ok((
            Self { envelope, launcher: Launcher::new(device)?, _switch: switch, _counters: counters },
            porter,
        ))
    }

    /// Has the porter get `letter`, which is not empty, after the earlier work of all `streams`. Their later work waits
    /// for it. Returns whether that was captured.
    ///
    /// # Safety
    /// There must be a stream, and all must be live and on this GPU.
    pub unsafe fn launch(&mut self, streams: &[StreamHandle], letter: &[u64]) -> Result<bool> {
        self.envelope.serial = self.envelope.serial.wrapping_add(1);
        let parts = letter.chunks(size_of::<Program>() / 8 - ENVELOPE_WORDS);
        let (envelope, count) = (self.envelope, parts.len() as u32);
        let programs = parts.zip(0..).map(|(part, index)| {
            let (mut program, words): (Program, _) = ([0; _], ENVELOPE_WORDS + part.len());
            let envelope =
                Envelope { index, words: words as u16, is_last: (index + 1 == count).into(), ..envelope };
            program[..ENVELOPE_WORDS].copy_from_slice(bytemuck::cast_slice(&[envelope]));
            program[ENVELOPE_WORDS..words].copy_from_slice(part);
            (program, DESKS)
        });
        // SAFETY: the envelope names live memory, and the caller vouches for the streams.
        unsafe { self.launcher.launch(streams, Kernel::Relay, programs) }
    }

    /// Waits for the launches that were not captured.
    pub fn wait(&self) -> Result<()> {
        self.launcher.wait()
    }
}

/// What a launch posts if so many orders came before it.
fn posting(orders: u64) -> u64 {
    1 << 32 | u64::from((orders / DESKS as u64) as u32)
}

impl Switch {
    /// Makes every kernel end that waits for the porter, now or later.
    pub fn stop(&self) {
        self.0.stop.store(1, Release);
    }

    /// Whether that has been done.
    pub fn is_stopped(&self) -> bool {
        self.0.stop.load(Acquire) != 0
    }

    /// Whether a launch has been lost, because another was running.
    pub fn has_overlapped(&self) -> bool {
        self.0.has_overlapped.load(Acquire) != 0
    }
}

impl Porter {
    /// The means to release the kernels that it serves.
    pub fn switch(&self) -> &Switch {
        &self.switch
    }

    /// The start of its pinned memory.
    pub fn staging(&self) -> *mut u8 {
        self.staging.handle as *mut u8
    }

    /// The next letter, if the stream has come to it. The stream then waits for [`let_go`](Self::let_go).
    pub fn take_letter(&mut self) -> Option<Vec<u64>> {
        self.issue();
        let hatch = &self.switch.0;
        // Pairs with the kernel's fence before it posts.
        self.awaited.take_if(|awaited| !self.has_mixed_letters && hatch.posted.load(Acquire) == *awaited)?;
        let head: [u64; ENVELOPE_WORDS] = std::array::from_fn(|word| hatch.letter[word].load(Relaxed));
        let Envelope { serial, index, words, is_last, .. } = bytemuck::cast(head);
        if self.next_part.unwrap_or((serial, 0)) != (serial, index) {
            self.has_mixed_letters = true;
            hatch.has_overlapped.store(1, Release);
            return None;
        }
        self.letter.extend(hatch.letter[ENVELOPE_WORDS..words.into()].iter().map(|word| word.load(Relaxed)));
        self.next_part = (is_last == 0).then_some((serial, index + 1));
        if is_last == 0 {
            self.let_go();
            return None;
        }
        Some(std::mem::take(&mut self.letter))
    }

    /// Has the kernel that is waiting copy some bytes. Copies may be done in any order.
    ///
    /// # Safety
    /// The GPU must be able to reach both ranges, which must be valid and apart until the copy is done.
    pub unsafe fn copy(&mut self, to: *mut u8, from: *const u8, bytes: usize) {
        let order =
            |at: usize| [to.addr() + at, from.addr() + at, ORDER_BYTES.min(bytes - at)].map(|it| it as u64);
        self.backlog.extend((0..bytes).step_by(ORDER_BYTES).map(order));
        self.issue();
    }

    /// The point after the copies so far.
    pub fn mark(&self) -> Mark {
        Mark(self.issued + self.backlog.len() as u64)
    }

    /// Whether the copies before a point are done. Later ones go on only while it is asked.
    pub fn has_reached(&mut self, mark: Mark) -> bool {
        self.issue();
        self.done >= mark.0
    }

    /// Lets the stream go on once the copies so far are done.
    pub fn let_go(&mut self) {
        // Each desk gets one.
        self.backlog.extend([[0; 3]; DESKS]);
        self.awaited = Some(posting(self.mark().0 + DESKS as u64 - 1));
        self.issue();
    }

    fn issue(&mut self) {
        let desks = &self.switch.0.desks;
        let place = |order: u64| (&desks[order as usize % DESKS], (order / DESKS as u64) as u32);
        // Pairs with the kernel's fence after a copy.
        let is_done = |(desk, number): (&Desk, u32)| desk.done.load(Acquire) as u32 != number;
        while self.done < self.issued && is_done(place(self.done)) {
            self.done += 1;
        }
        while self.issued - self.done < (DESKS * ORDERS) as u64
            && let Some(order) = self.backlog.pop_front()
        {
            let (desk, number) = place(self.issued);
            desk.orders[number as usize % ORDERS]
                .iter()
                .zip(order)
                .for_each(|(word, it)| word.store(it, Relaxed));
            desk.issued.store(number.wrapping_add(1).into(), Release);
            self.issued += 1;
        }
    }
}

//! Reading when a mesh's calls ran.

use super::layout;
use super::pinned::Pinned;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Follows the stamps that kernels write. Using it makes no call to the driver.
pub struct Stamps {
    ring: Arc<Pinned<layout::Stamps>>,
    /// The number of the first entry that has not been seen to start.
    next: u32,
}

/// A call that has started.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// Its [label](super::Call::label).
    pub label: u64,
    /// In nanoseconds of the GPU's clock.
    pub start: u64,
    entry: u32,
}

/// Kernels have written over stamps that had not been read.
#[derive(Debug)]
pub struct Overrun;

impl Stamps {
    pub(super) fn new(ring: Arc<Pinned<layout::Stamps>>) -> Self {
        Self { ring, next: 0 }
    }

    /// The next call to have started, if there is one.
    pub fn take(&mut self) -> Result<Option<Stamp>, Overrun> {
        let entry = self.next;
        let Some((label, start)) = self.read(entry, 0)?.zip(self.read(entry, 1)?) else { return Ok(None) };
        self.next = entry.wrapping_add(1);
        Ok(Some(Stamp { label, start, entry }))
    }

    /// When a call ended and whether it succeeded, if it has ended.
    pub fn end_of(&self, stamp: &Stamp) -> Result<Option<(u64, bool)>, Overrun> {
        Ok(self.read(stamp.entry, 2)?.map(|end| (end | 1, end & 1 == 0)))
    }

    fn read(&self, entry: u32, field: usize) -> Result<Option<u64>, Overrun> {
        let lines = &self.ring[entry as usize % self.ring.len()];
        let [low, high] = [0, 1].map(|half| lines[2 * field + half].load(Relaxed));
        match [low, high].map(|line| ((line >> 32) as u32).wrapping_sub(entry.wrapping_add(1)) as i32) {
            [0, 0] => Ok(Some(high << 32 | u64::from(low as u32))),
            [..=0, ..=0] => Ok(None),
            _ => Err(Overrun),
        }
    }
}

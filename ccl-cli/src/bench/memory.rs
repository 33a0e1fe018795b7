//! The benchmark's buffers. No other file allocates, reads or writes them.

use anyhow::{Context, Result, ensure};
use std::ops::Range;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// A cache line, which is how frameworks align tensors.
pub const ALIGNMENT: usize = 64;

/// Ordinary heap memory. Ranges are in bytes.
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

/// Refuses a size that would bring in the kernel's out-of-memory killer.
pub fn check_fits(bytes: usize, buffers: usize) -> Result<()> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    // It is 0 where the system doesn't say.
    let installed = System::new_with_specifics(memory).total_memory();
    ensure!(
        bytes.checked_mul(buffers).is_some_and(|needed| needed as u64 <= installed || installed == 0),
        "--maxbytes is {bytes}, but {buffers} such buffers don't fit in this host's {} MiB",
        installed >> 20
    );
    Ok(())
}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut storage = Vec::<u8>::new();
        storage
            .try_reserve_exact(bytes + ALIGNMENT)
            .with_context(|| format!("cannot allocate {bytes} bytes"))?;
        let start = storage.as_ptr().align_offset(ALIGNMENT);
        storage.resize(start + bytes, 0);
        Ok(Self { storage, start })
    }

    pub fn pointer(&mut self) -> *mut u8 {
        self.storage.as_mut_ptr().wrapping_add(self.start)
    }

    /// Repeats `tile` over `range`.
    pub fn fill(&mut self, range: Range<usize>, tile: &[u8]) {
        for part in self.storage[self.start..][range].chunks_mut(tile.len().max(1)) {
            part.copy_from_slice(&tile[..part.len()]);
        }
    }

    /// How many elements of `width` bytes in `range` differ from `tile`, repeated.
    pub fn count_wrong(&self, range: Range<usize>, tile: &[u8], width: usize) -> usize {
        let parts = self.storage[self.start..][range].chunks(tile.len().max(1));
        let elements = parts
            .filter(|part| !tile.starts_with(part))
            .flat_map(|part| part.chunks(width).zip(tile.chunks(width)));
        elements.filter(|(found, expected)| found != expected).count()
    }
}

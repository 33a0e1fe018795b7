//! The benchmark's buffers. No other file allocates, reads or writes them.

use anyhow::{Context, Result, ensure};
use ccl::SharedBuffer;
use ccl::gpu::{Device, Memory, Stream};
use std::ops::{DerefMut, Range};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// A cache line, which is how frameworks align tensors.
pub const ALIGNMENT: usize = 64;

/// The most that is copied to or from a GPU at once.
const STAGING_BYTES: usize = 4 << 20;

/// A rank's GPU, and the stream that has all its work.
pub struct Gpu {
    device: Device,
    pub stream: Stream,
}

/// Ranges are in bytes.
pub enum Buffer<'a> {
    Host {
        storage: Box<dyn DerefMut<Target = [u8]>>,
        start: usize,
    },
    /// Dropping it waits for all kernels on the GPU, so no peer's may be waiting for this rank.
    Gpu {
        memory: Memory,
        stream: &'a Stream,
    },
}

impl Gpu {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { device: device.clone(), stream: device.stream()? })
    }
}

/// Refuses a size that would bring in the kernel's out-of-memory killer.
pub fn check_fits(bytes: usize, buffers: usize) -> Result<()> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    // It is 0 where the system doesn't say.
    let installed = System::new_with_specifics(memory)?.total_memory();
    ensure!(
        bytes.checked_mul(buffers).is_some_and(|needed| needed as u64 <= installed || installed == 0),
        "--maxbytes is {bytes}, but {buffers} such buffers don't fit in this host's {} MiB",
        installed >> 20
    );
    Ok(())
}

impl<'a> Buffer<'a> {
    pub fn new(gpu: Option<&'a Gpu>, is_shared: bool, bytes: usize) -> Result<Self> {
        let refused = || format!("cannot allocate {bytes} bytes");
        if let Some(Gpu { device, stream }) = gpu {
            return Ok(Self::Gpu { memory: device.allocate(bytes).with_context(refused)?, stream });
        }
        if is_shared {
            return Ok(Self::Host { storage: Box::new(SharedBuffer::zeroed(bytes)?), start: 0 });
        }
        let mut storage = Vec::<u8>::new();
        storage.try_reserve_exact(bytes + ALIGNMENT).with_context(refused)?;
        let start = storage.as_ptr().align_offset(ALIGNMENT);
        storage.resize(start + bytes, 0);
        Ok(Self::Host { storage: Box::new(storage), start })
    }

    pub fn pointer(&mut self) -> *mut u8 {
        match self {
            Self::Host { storage, start } => storage.as_mut_ptr().wrapping_add(*start),
            Self::Gpu { memory, .. } => memory.address(),
        }
    }

    /// Repeats `tile` over `range`.
    pub fn fill(&mut self, range: Range<usize>, tile: &[u8]) -> Result<()> {
        match self {
            Self::Host { storage, start } => repeat(&mut storage[*start..][range], tile),
            Self::Gpu { memory, stream } => {
                let mut staging = staging_for(&range, tile);
                repeat(&mut staging, tile);
                for (offset, bytes) in parts(range, staging.len()) {
                    memory.write(offset, &staging[..bytes], stream)?;
                }
            }
        }
        Ok(())
    }

    /// How many elements of `width` bytes in `range` differ from `tile`, repeated.
    pub fn count_wrong(&self, range: Range<usize>, tile: &[u8], width: usize) -> Result<usize> {
        match self {
            Self::Host { storage, start } => Ok(differences(&storage[*start..][range], tile, width)),
            Self::Gpu { memory, stream } => {
                let (mut staging, mut wrong) = (staging_for(&range, tile), 0);
                for (offset, bytes) in parts(range, staging.len()) {
                    memory.read(offset, &mut staging[..bytes], stream)?;
                    wrong += differences(&staging[..bytes], tile, width);
                }
                Ok(wrong)
            }
        }
    }
}

/// Host memory for the whole range, or for whole tiles of it.
fn staging_for(range: &Range<usize>, tile: &[u8]) -> Vec<u8> {
    vec![0; range.len().min(STAGING_BYTES.next_multiple_of(tile.len().max(1)))]
}

/// The offset and length of each part of `range`.
fn parts(range: Range<usize>, most: usize) -> impl Iterator<Item = (usize, usize)> {
    range.clone().step_by(most.max(1)).map(move |offset| (offset, most.min(range.end - offset)))
}

fn repeat(bytes: &mut [u8], tile: &[u8]) {
    for part in bytes.chunks_mut(tile.len().max(1)) {
        part.copy_from_slice(&tile[..part.len()]);
    }
}

fn differences(bytes: &[u8], tile: &[u8], width: usize) -> usize {
    let parts = bytes.chunks(tile.len().max(1)).filter(|part| !tile.starts_with(part));
    let elements = parts.flat_map(|part| part.chunks(width).zip(tile.chunks(width)));
    elements.filter(|(found, expected)| found != expected).count()
}

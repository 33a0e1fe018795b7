//! Buffers that notice a kernel reaching outside them.

use std::ops::Range;
use std::{ptr, slice};

use fastrand::Rng;

/// A multiple of every page size.
const FENCE: usize = 64 << 10;
const CAPACITY: usize = 16 * FENCE;
const GUARD: usize = 256;
const FILLER: u8 = 0xa5;

/// Where a buffer lies in its [`Arena`].
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// This many bytes after the lower fence.
    After(usize),
    /// Right before the upper fence.
    AtEnd,
}

impl Placement {
    pub fn draw(rng: &mut Rng, element_size: usize) -> Self {
        match rng.u8(..4) {
            0 => Self::AtEnd,
            1 => Self::After(0),
            2 => Self::After(element_size * rng.usize(..64)),
            _ => Self::After(rng.usize(..128)),
        }
    }
}

/// Room for one buffer, between pages that fault when touched. Filler around the buffer shows stray stores.
pub struct Arena {
    mapping: *mut u8,
    buffer: Range<usize>,
}

impl Arena {
    pub fn new() -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this makes a fresh mapping, and opens a part of it.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), CAPACITY + 2 * FENCE, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(
                libc::mprotect(mapping.byte_add(FENCE), CAPACITY, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            Self { mapping: mapping.cast(), buffer: 0..0 }
        }
    }

    /// Makes a buffer that holds `contents`.
    pub fn place(&mut self, placement: Placement, contents: &[u8]) -> *mut u8 {
        let buffer = self.reserve(placement, contents.len());
        let range = self.buffer.clone();
        self.room()[range].copy_from_slice(contents);
        buffer
    }

    /// Makes a buffer that holds filler.
    pub fn reserve(&mut self, placement: Placement, bytes: usize) -> *mut u8 {
        let start = match placement {
            Placement::After(gap) => gap,
            Placement::AtEnd => CAPACITY - bytes,
        };
        self.buffer = start..start + bytes;
        let guarded = self.guarded();
        self.room()[guarded].fill(FILLER);
        self.mapping.wrapping_add(FENCE + start)
    }

    /// The buffer's bytes, or `None` if the filler around it has changed.
    pub fn contents(&mut self) -> Option<&[u8]> {
        let (buffer, guarded) = (self.buffer.clone(), self.guarded());
        let room = self.room();
        let is_intact = |guard: Range<usize>| room[guard.clone()] == [FILLER; GUARD][..guard.len()];
        (is_intact(guarded.start..buffer.start) && is_intact(buffer.end..guarded.end)).then(|| &room[buffer])
    }

    fn guarded(&self) -> Range<usize> {
        self.buffer.start.saturating_sub(GUARD)..CAPACITY.min(self.buffer.end + GUARD)
    }

    fn room(&mut self) -> &mut [u8] {
        // SAFETY: these are the open pages of a mapping that `self` owns.
        unsafe { slice::from_raw_parts_mut(self.mapping.add(FENCE), CAPACITY) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: `self` owns the mapping.
        unsafe { libc::munmap(self.mapping.cast(), CAPACITY + 2 * FENCE) };
    }
}

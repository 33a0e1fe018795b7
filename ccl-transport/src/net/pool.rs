//! Memory for packets: buffers in a few sizes, cut from large chunks that a fabric can register.

use super::header::{HEADER_BYTES, Header, MOST_PAYLOAD};
use memmap2::{MmapMut, MmapOptions};
use std::alloc::{Layout, handle_alloc_error};

const CHUNK_BYTES: usize = 2 << 20;

/// A payload starts on a cache line, and its header lies just before it.
const LEAD: usize = HEADER_BYTES.next_multiple_of(64);
const SMALLEST: usize = 256;
const CLASSES: usize = class_of(MOST_PAYLOAD) + 1;

const fn class_of(payload: usize) -> usize {
    (LEAD + payload).div_ceil(SMALLEST).next_power_of_two().ilog2() as usize
}

/// Room for one packet. It stays valid as long as its pool, and is lost to it unless it is given back.
pub struct Buffer {
    start: *mut u8,
    pub chunk: u32,
    class: u8,
}

// SAFETY: it alone points to its memory.
unsafe impl Send for Buffer {}

impl Buffer {
    #[inline]
    pub fn payload(&self) -> *mut u8 {
        self.start.wrapping_add(LEAD)
    }

    /// Where the header lies, and the payload after it.
    #[inline]
    pub fn packet(&self) -> *mut u8 {
        self.payload().wrapping_sub(HEADER_BYTES)
    }

    #[inline]
    pub fn write_header(&mut self, header: Header) {
        // SAFETY: there is room for a header before the payload.
        unsafe { self.packet().cast::<Header>().write_unaligned(header) }
    }
}

#[derive(Default)]
pub struct Pool {
    chunks: Vec<MmapMut>,
    /// How much of the last chunk is left.
    left: usize,
    /// By class. The latest used is on top, since it is the likeliest to be in the cache.
    free: [Vec<Buffer>; CLASSES],
}

impl Pool {
    #[inline]
    pub fn take(&mut self, payload: usize) -> Buffer {
        let class = class_of(payload);
        self.free[class].pop().unwrap_or_else(|| self.cut(class))
    }

    /// A buffer with a copy of `payload`.
    #[inline]
    pub fn copy(&mut self, payload: &[u8]) -> Buffer {
        let buffer = self.take(payload.len());
        // SAFETY: the buffer is long enough, and nothing else points to it.
        unsafe { buffer.payload().copy_from_nonoverlapping(payload.as_ptr(), payload.len()) };
        buffer
    }

    #[inline]
    pub fn give(&mut self, buffer: Buffer) {
        self.free[usize::from(buffer.class)].push(buffer);
    }

    /// The start and length of a chunk, by the number that its buffers have.
    pub fn chunk(&mut self, number: usize) -> (*mut u8, usize) {
        (self.chunks[number].as_mut_ptr(), CHUNK_BYTES)
    }

    #[cold]
    fn cut(&mut self, class: usize) -> Buffer {
        let bytes = SMALLEST << class;
        if self.left < bytes {
            let chunk = MmapOptions::new().len(CHUNK_BYTES).map_anon();
            let chunk = chunk.unwrap_or_else(|_| handle_alloc_error(Layout::new::<[u8; CHUNK_BYTES]>()));
            // A fork would move the parent to fresh pages, and leave a NIC writing to the old ones.
            _ = chunk.advise(memmap2::Advice::DontFork);
            self.chunks.push(chunk);
            self.left = CHUNK_BYTES;
        }
        let chunk = self.chunks.len() - 1;
        let start = self.chunk(chunk).0.wrapping_add(CHUNK_BYTES - self.left);
        self.left -= bytes;
        Buffer { start, chunk: chunk as u32, class: class as u8 }
    }
}

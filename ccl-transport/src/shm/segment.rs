//! The part of a host's shared file through which its ranks move data. It follows the [annex](super::annex).
//!
//! Each rank has a region with its slots, its shelf, and the rings that lead to it. Pages take memory only once
//! touched, so pairs that never talk cost nothing. Here ranks are numbered among those of their host.

use super::Lobby;
use super::annex::Annex;
use super::links::{Receipts, Shelf};
use super::ring::Ring;
use super::set_aside::Pauses;
use super::slots::{self, Slot};
use crate::message::Message;
use ccl_core::{Error, Rank, Result};
use memmap2::{MmapOptions, MmapRaw};
use std::fs::File;
use std::ptr::NonNull;

/// The largest page size in use, so that each rank's region can be placed on its own.
pub const PAGE: usize = 64 << 10;

/// The regions, mapped.
pub struct Segment {
    map: MmapRaw,
    layout: Layout,
}

/// Where the regions lie.
#[derive(Clone, Copy)]
pub struct Layout {
    ranks: usize,
    slot_bytes: usize,
    /// In the file.
    start: usize,
    /// Within a region.
    shelf_offset: usize,
    region_bytes: usize,
}

/// What leads from one rank to another.
#[repr(C)]
struct Pair {
    ring: Ring<Message>,
    receipts: Receipts,
    pauses: Pauses,
}

impl Layout {
    pub fn new(lobby: &Lobby, ranks: usize, slot_bytes: usize) -> Self {
        let shelf_offset = slots::slot_count(ranks) * slot_bytes;
        let region_bytes =
            (shelf_offset + size_of::<Shelf>() + ranks * size_of::<Pair>()).next_multiple_of(PAGE);
        Self { ranks, slot_bytes, start: lobby.bytes() + Annex::bytes(ranks), shelf_offset, region_bytes }
    }

    /// Where the last region ends in the file.
    pub fn end(&self) -> u64 {
        (self.start + self.region(self.ranks)) as u64
    }

    #[inline]
    fn region(&self, rank: Rank) -> usize {
        rank * self.region_bytes
    }
}

impl Segment {
    /// Maps a file that reaches to the layout's end.
    pub fn map(file: &File, layout: Layout) -> Result<Self> {
        let map =
            MmapOptions::new().offset(layout.start as u64).len(layout.region(layout.ranks)).map_raw(file);
        Ok(Self { map: map.map_err(|error| Error::system("map shared memory", error))?, layout })
    }

    /// Asks that `rank`'s region lie on `node`, whichever rank touches it first.
    pub fn place(&self, rank: Rank, node: u32) {
        let mut mask = vec![0u64; node as usize / 64 + 1];
        mask[node as usize / 64] = 1 << (node % 64);
        let (start, bytes, bits) =
            (self.at::<u8>(self.layout.region(rank)), self.layout.region_bytes, mask.len() * 64);
        // SAFETY: the range is ours and the mask has `bits` bits. Containers often refuse, which only costs speed.
        unsafe {
            libc::syscall(libc::SYS_mbind, start, bytes, libc::MPOL_PREFERRED, mask.as_ptr(), bits + 1, 0)
        };
    }

    #[inline]
    pub fn ranks(&self) -> usize {
        self.layout.ranks
    }

    #[inline]
    pub fn slot_bytes(&self) -> usize {
        self.layout.slot_bytes
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        debug_assert!(offset + size_of::<T>() <= self.map.len());
        self.map.as_mut_ptr().wrapping_add(offset).cast()
    }

    #[inline]
    fn pair(&self, from: Rank, to: Rank) -> *mut Pair {
        assert!(from < self.ranks() && to < self.ranks());
        let first = self.layout.region(to) + self.layout.shelf_offset + size_of::<Shelf>();
        self.at(first + from * size_of::<Pair>())
    }

    pub fn ring(&self, from: Rank, to: Rank) -> NonNull<Ring<Message>> {
        NonNull::new(self.pair(from, to).cast()).expect("a mapping is not at address 0")
    }

    /// Those that `to` has left for the arenas of `from`.
    #[inline]
    pub fn receipts(&self, from: Rank, to: Rank) -> &Receipts {
        // SAFETY: they lie in the mapping, are valid as zeroes, and change only through atomics.
        unsafe { &(*self.pair(from, to)).receipts }
    }

    /// Those that `to` has asked of `from`.
    pub fn pauses(&self, from: Rank, to: Rank) -> &Pauses {
        // SAFETY: likewise.
        unsafe { &(*self.pair(from, to)).pauses }
    }

    #[inline]
    pub fn shelf(&self, rank: Rank) -> &Shelf {
        assert!(rank < self.ranks());
        // SAFETY: likewise.
        unsafe { &*self.at(self.layout.region(rank) + self.layout.shelf_offset) }
    }

    #[inline]
    pub fn slot(&self, slot: Slot) -> *mut u8 {
        self.at(self.layout.region(slot.home as usize) + slot.index as usize * self.layout.slot_bytes)
    }
}

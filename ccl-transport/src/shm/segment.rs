//! The layout of the shared file.
//!
//! It holds a header, a record for each rank, and a region for each rank with its slots and the rings that
//! lead to it. Pages take memory only once touched, so pairs that never talk cost nothing.

use super::message::Message;
use super::ring::Ring;
use super::roster::{Header, Record};
use super::slots::{self, Slot};
use ccl_core::{Caches, Error, Rank, Result};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

/// The largest page size in use, so that each rank's region can be placed on its own.
const PAGE: usize = 64 << 10;
/// The geometry comes first, as two words.
const HEADER_OFFSET: usize = 128;
const RECORDS_OFFSET: usize = (HEADER_OFFSET + size_of::<Header>()).next_multiple_of(align_of::<Record>());

/// The shared file, mapped.
pub struct Segment {
    map: MmapRaw,
    layout: Layout,
}

#[derive(Clone, Copy)]
struct Layout {
    ranks: usize,
    slot_bytes: usize,
    regions_offset: usize,
    /// Within a region.
    rings_offset: usize,
    region_bytes: usize,
}

impl Layout {
    fn new([ranks, slot_bytes]: [usize; 2]) -> Self {
        let regions_offset = (RECORDS_OFFSET + ranks * size_of::<Record>()).next_multiple_of(PAGE);
        let rings_offset = slots::slot_count(ranks) * slot_bytes;
        let region_bytes = (rings_offset + ranks * size_of::<Ring<Message>>()).next_multiple_of(PAGE);
        Self { ranks, slot_bytes, regions_offset, rings_offset, region_bytes }
    }

    #[inline]
    fn region(&self, rank: Rank) -> usize {
        self.regions_offset + rank * self.region_bytes
    }
}

impl Segment {
    /// A new file for `ranks` ranks. It has no name, so it goes when the last of them does.
    pub fn create(ranks: usize, caches: Caches) -> Result<File> {
        let geometry = [ranks, slots::slot_bytes(ranks, caches)];
        let create = || -> std::io::Result<File> {
            let file = File::from(memfd_create("ccl-rs", MemfdFlags::CLOEXEC)?);
            file.set_len(Layout::new(geometry).region(ranks) as u64)?;
            file.write_all_at(bytemuck::bytes_of(&geometry), 0)?;
            Ok(file)
        };
        create().map_err(|error| Error::system("create shared memory", error))
    }

    /// Maps a file that `create` made.
    pub fn map(file: &File) -> Result<Self> {
        let map = || -> std::io::Result<Self> {
            let mut geometry = [0; 2];
            file.read_exact_at(bytemuck::bytes_of_mut(&mut geometry), 0)?;
            let layout = Layout::new(geometry);
            Ok(Self { map: MmapOptions::new().len(layout.region(layout.ranks)).map_raw(file)?, layout })
        };
        map().map_err(|error| Error::system("map shared memory", error))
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

    pub fn header(&self) -> &Header {
        // SAFETY: it lies in the mapping, is valid as zeroes, and changes only through atomics.
        unsafe { &*self.at(HEADER_OFFSET) }
    }

    #[inline]
    pub fn records(&self) -> &[Record] {
        // SAFETY: as for the header.
        unsafe { std::slice::from_raw_parts(self.at(RECORDS_OFFSET), self.ranks()) }
    }

    pub fn ring(&self, from: Rank, to: Rank) -> NonNull<Ring<Message>> {
        assert!(from < self.ranks() && to < self.ranks());
        let offset = self.layout.region(to) + self.layout.rings_offset + from * size_of::<Ring<Message>>();
        NonNull::new(self.at(offset)).expect("a mapping is not at address 0")
    }

    #[inline]
    pub fn slot(&self, slot: Slot) -> *mut u8 {
        self.at(self.layout.region(slot.home as usize) + slot.index as usize * self.layout.slot_bytes)
    }
}

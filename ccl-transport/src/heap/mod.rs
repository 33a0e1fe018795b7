//! Memory that other ranks on the host may map, and so read with no copy between.
//!
//! A process allocates it from a few *arenas*: sparse files in memory, each at least as large as the others together.
//! A peer maps an arena whole and once, so allocating and freeing concern nobody else. Freeing punches a hole in the
//! file, which returns the pages whoever has mapped them.

pub mod courier;
mod mapping;

pub use mapping::{Card, Mapping};

use crate::fork::{Origin, PerProcess};
use ccl_core::{Error, Result};
use mapping::HUGE_PAGE;
use range_alloc::RangeAllocator;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::mm::{Advice, madvise};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

/// The most arenas of a process. The last would have 32 TiB.
pub const ARENAS: usize = 20;
const LEAST_ARENA: usize = 64 << 20;

static HEAP: PerProcess<RwLock<[Option<Arena>; ARENAS]>> = PerProcess::new();

/// Spares a program that has no blocks the lock.
static BLOCKS: AtomicUsize = AtomicUsize::new(0);

struct Arena {
    file: File,
    mapping: Arc<Mapping>,
    free: RangeAllocator<usize>,
    /// Whether any of it has been [withdrawn](withdraw). It is then ordinary memory, and nothing more is allocated in it.
    is_withdrawn: bool,
}

/// Zeroed memory from the heap, aligned to a page.
pub struct Block {
    mapping: Arc<Mapping>,
    arena: usize,
    range: Range<usize>,
    origin: Origin,
}

/// Where some bytes lie in a process's heap.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Location {
    /// Their arena.
    pub card: Card,
    pub(crate) arena: usize,
    /// From its start.
    pub offset: usize,
}

impl Location {
    /// The location so many bytes on.
    #[inline]
    pub fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

impl Arena {
    fn new(bytes: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("ccl-heap", MemfdFlags::CLOEXEC)?);
        file.set_len(bytes as u64)?;
        let mapping = Mapping::of(&Card::new(&file)?, &file)?;
        Ok(Self { file, mapping, free: RangeAllocator::new(0..bytes), is_withdrawn: false })
    }
}

impl Block {
    /// At least `bytes`, in huge pages where it fills them and the system has them.
    pub fn new(bytes: usize) -> Result<Self> {
        let fail = |cause: &dyn std::fmt::Display| Error::system(&format!("allocate {bytes} bytes"), cause);
        // The kernel would let a file promise any amount, and kill the process when it is used.
        let system = rustix::system::sysinfo();
        if bytes as u64 > (system.totalram + system.totalswap) * u64::from(system.mem_unit) {
            return Err(fail(&"the host has less memory"));
        }
        let page = rustix::param::page_size();
        let length = bytes.max(1).next_multiple_of(page);
        let take = |arena: &mut Arena| {
            let range =
                arena.free.allocate_range_aligned(length, if length < HUGE_PAGE { page } else { HUGE_PAGE });
            Some((arena.mapping.clone(), range.ok()?))
        };
        let mut arenas = HEAP.get().write().unwrap_or_else(PoisonError::into_inner);
        let found = arenas
            .iter_mut()
            .enumerate()
            .find_map(|(index, it)| Some((index, take(it.as_mut().filter(|it| !it.is_withdrawn)?)?)));
        let (arena, (mapping, range)) = match found {
            Some(found) => found,
            None => {
                let index =
                    arenas.iter().position(Option::is_none).ok_or_else(|| fail(&"the heap is full"))?;
                let others: usize = arenas.iter().flatten().map(|it| it.mapping.bytes()).sum();
                let bytes = length.max(others).max(LEAST_ARENA).next_multiple_of(HUGE_PAGE);
                let arena = arenas[index].insert(Arena::new(bytes).map_err(|error| fail(&error))?);
                (index, take(arena).expect("the arena is large enough"))
            }
        };
        BLOCKS.fetch_add(1, Relaxed);
        drop(arenas);
        // SAFETY: the range is new, and so unused and zero.
        unsafe { mapping.use_huge_pages(range.clone()) };
        Ok(Self { mapping, arena, range, origin: Origin::here() })
    }

    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.mapping.start().wrapping_add(self.range.start)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A forked child shares the pages with its parent.
        if !self.origin.is_here() {
            return;
        }
        let place = &mut HEAP.get().write().unwrap_or_else(PoisonError::into_inner)[self.arena];
        let Arena { file, free, is_withdrawn, .. } =
            place.as_mut().expect("an arena lasts as long as its blocks");
        if *is_withdrawn {
            // SAFETY: the block is no longer used.
            _ = unsafe { madvise(self.start().cast(), self.range.len(), Advice::LinuxDontNeed) };
        }
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // A range that is not zero again must not be reused.
        if fallocate(&*file, hole, self.range.start as u64, self.range.len() as u64).is_ok() {
            free.free_range(self.range.clone());
        }
        place.take_if(|arena| arena.free.is_empty());
        BLOCKS.fetch_sub(1, Relaxed);
    }
}

/// Whether this process may have any block. It costs one load.
#[inline]
pub fn is_in_use() -> bool {
    BLOCKS.load(Relaxed) != 0
}

/// Where each buffer lies, given as a start and bytes, if it is wholly in this process's heap and not empty.
pub fn locate<const N: usize>(buffers: [(*const u8, usize); N]) -> [Option<Location>; N] {
    if !is_in_use() {
        return [None; N];
    }
    let arenas = HEAP.get().read().unwrap_or_else(PoisonError::into_inner);
    buffers.map(|(start, bytes)| {
        arenas.iter().enumerate().find_map(|(arena, it)| {
            let mapping = &it.as_ref().filter(|it| bytes > 0 && !it.is_withdrawn)?.mapping;
            let offset = start.addr().wrapping_sub(mapping.start().addr());
            mapping.at(offset, bytes).map(|_| Location { card: mapping.card(), arena, offset })
        })
    })
}

/// Takes the `bytes` at `location` out of the reach of a peer that was stopped while it wrote them.
pub(crate) fn withdraw(location: &Location, bytes: usize) {
    let mut arenas = HEAP.get().write().unwrap_or_else(PoisonError::into_inner);
    let Some(arena) = arenas[location.arena].as_mut().filter(|it| it.mapping.card() == location.card) else {
        return;
    };
    arena.is_withdrawn = true;
    // With no memory for that, the peer can still finish its one piece.
    _ = arena.mapping.make_private(location.offset..location.offset + bytes);
}

/// The file of one of this process's arenas.
fn file_of(location: &Location) -> io::Result<File> {
    let arenas = HEAP.get().read().unwrap_or_else(PoisonError::into_inner);
    let arena = arenas[location.arena].as_ref().filter(|it| it.mapping.card() == location.card);
    arena.ok_or_else(|| io::Error::other("it has been freed"))?.file.try_clone()
}

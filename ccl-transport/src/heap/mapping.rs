//! An arena of any process, mapped into this one.

use crate::fork::PerProcess;
use crate::key::random;
use bytemuck::{Pod, Zeroable};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Where base pages are 4 KiB. Larger ones need huge pages less.
pub const HUGE_PAGE: usize = 2 << 20;

/// Linux has it from 6.1 on. It makes huge pages of shared memory even where faults don't.
const MADV_COLLAPSE: libc::c_int = 25;

/// By serial number, so that all communicators and threads of a process share one mapping of each arena.
static MAPPED: PerProcess<Mutex<HashMap<u64, Weak<Mapping>>>> = PerProcess::new();

/// What names an arena to other processes. All zeroes is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    /// Random, and never 0.
    pub(crate) serial: u64,
    device: u64,
    inode: u64,
    bytes: u64,
    /// In its owner's process.
    descriptor: u64,
}

impl Card {
    pub(super) fn new(file: &File) -> io::Result<Self> {
        let (metadata, serial) =
            (file.metadata()?, u64::from_ne_bytes(random().map_err(io::Error::other)?) | 1);
        let (device, inode, bytes) = (metadata.dev(), metadata.ino(), metadata.len());
        Ok(Self { serial, device, inode, bytes, descriptor: file.as_raw_fd() as u64 })
    }

    /// Whether it names an arena.
    pub fn is_some(&self) -> bool {
        self.serial != 0
    }

    pub(super) fn names(&self, file: &Metadata) -> bool {
        (file.dev(), file.ino(), file.len()) == (self.device, self.inode, self.bytes)
    }
}

/// Its pages belong to the arena's owner, who may free them at any time. They then read as zeroes.
pub struct Mapping {
    card: Card,
    /// It is a huge page longer than the arena, which starts at the first such page within it.
    reservation: *mut u8,
}

// SAFETY: it hands out only raw pointers, and no thread is special to it.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

fn mapped() -> MutexGuard<'static, HashMap<u64, Weak<Mapping>>> {
    MAPPED.get().lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mapping {
    /// Maps the arena that `card` names, given its file.
    pub(super) fn of(card: &Card, file: &File) -> io::Result<Arc<Self>> {
        if !card.names(&file.metadata()?) {
            return Err(io::Error::other("it is another file"));
        }
        let (bytes, unused) = (card.bytes as usize, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the first mapping is new, and the second lies within it.
        let mapping = unsafe {
            let reservation = mm::mmap_anonymous(null_mut(), bytes + HUGE_PAGE, ProtFlags::empty(), unused)?;
            let mapping = Arc::new(Self { card: *card, reservation: reservation.cast() });
            let (start, access) = (mapping.start().cast(), ProtFlags::READ | ProtFlags::WRITE);
            mm::mmap(start, bytes, access, MapFlags::SHARED | MapFlags::FIXED, file, 0)?;
            mapping
        };
        let mut mapped = mapped();
        mapped.retain(|_, it| it.strong_count() > 0);
        mapped.insert(card.serial, Arc::downgrade(&mapping));
        Ok(mapping)
    }

    /// The arena that `card` names, if it is mapped already, or if the system lets this process open the files of
    /// its `owner`. That is no matter of ptrace rights, but takes the same user and PID namespace.
    pub(crate) fn find(card: &Card, owner: Option<u64>) -> Option<Arc<Self>> {
        let known = mapped().get(&card.serial).and_then(Weak::upgrade);
        known.or_else(|| {
            let path = format!("/proc/{}/fd/{}", owner?, card.descriptor);
            // Opening a file of another kind could have effects.
            fs::metadata(&path).ok().filter(|file| card.names(file))?;
            Self::of(card, &File::options().read(true).write(true).open(path).ok()?).ok()
        })
    }

    pub(crate) fn card(&self) -> Card {
        self.card
    }

    pub(super) fn bytes(&self) -> usize {
        self.card.bytes as usize
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.reservation.map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }

    /// The address of the `bytes` at `offset`, if all are within the arena.
    #[inline]
    pub fn at(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        (offset < self.bytes() && bytes <= self.bytes() - offset).then(|| self.start().wrapping_add(offset))
    }

    /// Asks for huge pages where they fit within `range`. A refusal only costs speed.
    ///
    /// # Safety
    /// The range must be zero, start a huge page if it holds one, and not be in use.
    pub(super) unsafe fn use_huge_pages(&self, range: Range<usize>) {
        let (start, bytes) = (self.start().wrapping_add(range.start), range.len() / HUGE_PAGE * HUGE_PAGE);
        // SAFETY: the range is the caller's, and stays zero.
        unsafe {
            libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE);
            // The kernel makes no huge page of nothing.
            (0..bytes).step_by(HUGE_PAGE).for_each(|offset| start.add(offset).write_volatile(0));
            libc::madvise(start.cast(), bytes, MADV_COLLAPSE);
        }
    }

    /// Replaces the pages that hold `range` by a copy that is this process's alone.
    pub(super) fn make_private(&self, range: Range<usize>) -> io::Result<()> {
        let page = rustix::param::page_size();
        let first = range.start / page * page;
        let bytes = range.end.next_multiple_of(page) - first;
        let pages = self.at(first, bytes).expect("the range is in the arena");
        // SAFETY: the pages stay mapped throughout, and keep what they hold.
        unsafe {
            let copy =
                mm::mmap_anonymous(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)?;
            copy.cast::<u8>().copy_from_nonoverlapping(pages, bytes);
            mm::mremap_fixed(copy, bytes, bytes, MremapFlags::MAYMOVE, pages.cast())?;
        }
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's, and those who point into it keep it alive.
        _ = unsafe { mm::munmap(self.reservation.cast(), self.bytes() + HUGE_PAGE) };
    }
}

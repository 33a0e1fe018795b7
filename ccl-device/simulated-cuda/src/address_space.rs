//! Device memory that the host can't touch.
//!
//! Device addresses lie in a range where nothing is ever accessible. The bytes are in a second range, the
//! *backing*, whose addresses only copies and kernels are given. No address is used twice and each segment is
//! followed by a hole, so a use after free and an overrun fault too.

use crate::Result;
use cudarc::driver::sys::CUresult::*;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

/// Far from where Linux puts anything, and unlike any number in a kernel's argument.
const DEVICE: usize = 0x4d << 40;
const LENGTH: usize = 1 << 40;
const BACKING: usize = DEVICE + LENGTH;
/// A multiple of every page size.
pub const GRANULE: usize = 64 << 10;
const ALIGNMENT: usize = 256;

pub fn is_on_device(address: usize) -> bool {
    (DEVICE..BACKING).contains(&address)
}

/// Where the bytes at a device's or the host's address are.
pub fn backing_of(address: usize) -> usize {
    if is_on_device(address) { address + LENGTH } else { address }
}

pub struct AddressSpace {
    used: usize,
}

/// A System V segment or a file in the backing. It lasts until the last process that has it lets go or dies.
pub struct Segment {
    /// Negative for a file.
    pub id: i32,
    /// The device address of the bytes that were asked for, which are the segment's last.
    pub address: usize,
    start: usize,
    length: usize,
}

impl AddressSpace {
    pub fn reserve() -> Result<Self> {
        // SAFETY: with this flag it replaces nothing.
        let is_reserved = unsafe { forbid(DEVICE, 2 * LENGTH, libc::MAP_FIXED_NOREPLACE) };
        is_reserved.then_some(Self { used: 0 }).ok_or(CUDA_ERROR_OUT_OF_MEMORY)
    }

    pub fn create(&mut self, bytes: usize) -> Result<Segment> {
        let length = bytes.checked_next_multiple_of(GRANULE).ok_or(CUDA_ERROR_OUT_OF_MEMORY)?;
        // SAFETY: it touches no memory.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, length, 0o600) };
        if id < 0 {
            return Err(CUDA_ERROR_OUT_OF_MEMORY);
        }
        let segment = self.attach(id, bytes);
        // SAFETY: this command takes no buffer. Linux still lets others attach a segment that is so marked.
        unsafe { libc::shmctl(id, libc::IPC_RMID, null_mut()) };
        segment
    }

    /// `bytes` must be what the segment was created with.
    pub fn attach(&mut self, id: i32, bytes: usize) -> Result<Segment> {
        let length = bytes.next_multiple_of(GRANULE);
        let start = backing_of(self.take(length)?);
        // SAFETY: it replaces a part of the reservation that has never been used.
        if unsafe { libc::shmat(id, start as _, libc::SHM_REMAP) } as usize != start {
            return Err(CUDA_ERROR_MAP_FAILED);
        }
        let address = start - LENGTH + length - bytes.next_multiple_of(ALIGNMENT);
        Ok(Segment { id, address, start, length })
    }

    /// The device address of a range that has never been used.
    pub fn take(&mut self, length: usize) -> Result<usize> {
        if length >= LENGTH - self.used {
            return Err(CUDA_ERROR_OUT_OF_MEMORY);
        }
        let address = DEVICE + self.used;
        self.used += length + GRANULE;
        Ok(address)
    }
}

impl Segment {
    /// # Safety
    /// The range must have been [taken](AddressSpace::take), and have no segment.
    pub unsafe fn of_file(file: &File, address: usize, length: usize) -> Result<Self> {
        let (start, access) = (backing_of(address), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the caller vouches for the range.
        let mapped = unsafe {
            libc::mmap(start as _, length, access, libc::MAP_SHARED | libc::MAP_FIXED, file.as_raw_fd(), 0)
        };
        (mapped as usize == start)
            .then(|| Self { id: -1, address, start, length })
            .ok_or(CUDA_ERROR_MAP_FAILED)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the range is this segment's, and Rust holds no reference into it.
        assert!(unsafe { forbid(self.start, self.length, libc::MAP_FIXED) });
    }
}

/// # Safety
/// Nothing may need what `placement` lets it replace.
unsafe fn forbid(start: usize, length: usize, placement: i32) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement;
    // SAFETY: the caller vouches for the range.
    unsafe { libc::mmap(start as _, length, libc::PROT_NONE, flags, -1, 0) as usize == start }
}

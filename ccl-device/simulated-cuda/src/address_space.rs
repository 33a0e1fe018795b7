//! Device memory that the host can't touch.
//!
//! Device addresses lie in a range where nothing is ever accessible. The bytes are in a second range, the
//! *backing*, whose addresses only copies and kernels are given. No address is used twice and each segment is
//! followed by a hole, so a use after free and an overrun fault too.

use crate::Result;
use cudarc::driver::sys::CUresult::*;
use std::ptr::null_mut;

/// Far from where Linux puts anything, and unlike any number in a kernel's argument.
const DEVICE: usize = 0x4d << 40;
const LENGTH: usize = 1 << 40;
const BACKING: usize = DEVICE + LENGTH;
/// A multiple of every page size.
const GRANULE: usize = 64 << 10;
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

/// A System V segment in the backing. It lasts until the last process that has it attached lets go or dies.
pub struct Segment {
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
        let (start, length) = (BACKING + self.used, bytes.next_multiple_of(GRANULE));
        if length >= LENGTH - self.used {
            return Err(CUDA_ERROR_OUT_OF_MEMORY);
        }
        // SAFETY: it replaces a part of the reservation that has never been used.
        if unsafe { libc::shmat(id, start as _, libc::SHM_REMAP) } as usize != start {
            return Err(CUDA_ERROR_MAP_FAILED);
        }
        self.used += length + GRANULE;
        let address = start - LENGTH + length - bytes.next_multiple_of(ALIGNMENT);
        Ok(Segment { id, address, start, length })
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

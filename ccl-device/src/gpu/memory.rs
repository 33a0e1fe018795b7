//! A GPU's memory, and sharing it with other ranks.

use super::driver::Kind;
use super::{Device, Owned, Stream};
use bytemuck::{Pod, Zeroable};
use ccl_core::{Error, ErrorKind, Result};
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Memory on a GPU. Freeing it waits for all of that GPU's kernels, so ranks that share one must not drop any
/// while a peer's call waits for them. Nor may any stream be capturing.
pub struct Memory {
    pub(super) owned: Owned,
    bytes: usize,
}

/// Names a [`Memory`] to another thread or process on the same host.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Export {
    /// Random, and found in [`EXPORTED`] only by the process that exported it.
    key: [u8; 16],
    /// The driver's name for other processes, or zeroes where it has none.
    name: [u8; 64],
    bytes: u64,
}

/// A process can't import its own memory. Its ranks share the owner's instead, which also keeps it alive for them.
static EXPORTED: Mutex<Vec<([u8; 16], Weak<Memory>)>> = Mutex::new(Vec::new());

impl Device {
    /// So many bytes of this GPU's memory, set to zero.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        self.cleared(Memory { owned: self.own(Kind::Memory, self.0.allocate(bytes.max(1))?), bytes })
    }

    /// [`allocate`](Self::allocate) for memory that can be part of a window. It takes a multiple of 2 MiB. Where the
    /// driver has no such memory, it is ordinary.
    pub fn allocate_shareable(&self, bytes: usize) -> Result<Memory> {
        let Some(granule) = self.0.shareable_granule()? else { return self.allocate(bytes) };
        let Some(length) = bytes.max(1).checked_next_multiple_of(granule) else {
            return self.allocate(bytes);
        };
        let owned = self.own(Kind::ShareableMemory(length), self.0.allocate_shareable(length)?);
        self.cleared(Memory { owned, bytes })
    }

    /// Lets this GPU reach memory that was [shared](Memory::share).
    #[doc(hidden)]
    pub fn map(&self, file: &File, bytes: usize) -> Result<Memory> {
        Ok(Memory { owned: self.own(Kind::MappedMemory(bytes), self.0.map(file.as_fd(), bytes)?), bytes })
    }

    fn cleared(&self, memory: Memory) -> Result<Memory> {
        let stream = self.stream()?;
        // SAFETY: both are live until the wait below has ended.
        unsafe { self.0.clear(stream.handle().0, memory.owned.handle, memory.bytes) }?;
        stream.wait().map(|()| memory)
    }

    /// Lets this GPU reach exported memory. Also returns whether it is this process's, and on this GPU.
    pub(super) fn import(&self, export: &Export) -> Result<(Arc<Memory>, bool)> {
        let exported = EXPORTED.lock().unwrap_or_else(PoisonError::into_inner);
        let own =
            exported.iter().find(|(key, _)| *key == export.key).and_then(|(_, memory)| memory.upgrade());
        drop(exported);
        if let Some(memory) = own {
            let home = memory.owned.device.description().ordinal;
            let is_here = home == self.description().ordinal;
            return if is_here { Ok(()) } else { self.0.reach(home) }.map(|()| (memory, is_here));
        }
        if export.name == [0; 64] {
            return Err(Error::new(
                ErrorKind::Device,
                "the driver cannot share GPU memory between processes",
            ));
        }
        let owned = self.own(Kind::ImportedMemory, self.0.import(export.name)?);
        Ok((Arc::new(Memory { owned, bytes: export.bytes as usize }), false))
    }
}

impl Memory {
    /// Its address, which the host must not read or write.
    pub fn address(&self) -> *mut u8 {
        self.owned.handle as *mut u8
    }

    /// Its length.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits for the stream, and then copies `data` to `offset`.
    ///
    /// # Panics
    /// If that is past the end.
    pub fn write(&self, offset: usize, data: &[u8], stream: &Stream) -> Result<()> {
        // SAFETY: both ranges are in bounds.
        unsafe { copy_now(stream, self.at(offset, data.len()), data.as_ptr(), data.len()) }
    }

    /// Waits for the stream, and then fills `data` from `offset`.
    ///
    /// # Panics
    /// If that is past the end.
    pub fn read(&self, offset: usize, data: &mut [u8], stream: &Stream) -> Result<()> {
        // SAFETY: both ranges are in bounds.
        unsafe { copy_now(stream, data.as_mut_ptr(), self.at(offset, data.len()), data.len()) }
    }

    fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "the range is past the memory's end");
        self.address().wrapping_add(offset)
    }

    /// The file and the length with which any process on the host can map it, if it is shareable.
    #[doc(hidden)]
    pub fn share(&self) -> Result<Option<(File, usize)>> {
        let Kind::ShareableMemory(length) = self.owned.kind else { return Ok(None) };
        // SAFETY: the memory is live.
        Ok(Some((unsafe { self.owned.driver().share(self.owned.handle) }?.into(), length)))
    }

    /// Lets go of mapped memory but keeps its addresses, so that a late read faults and can't find other data.
    pub(super) fn retire(self) -> Owned {
        let mut owned = self.owned;
        if let Kind::MappedMemory(bytes) = owned.kind
            // SAFETY: it is live, and nothing else names it.
            && unsafe { owned.driver().unmap(owned.handle, bytes) }.is_ok()
        {
            owned.kind = Kind::Addresses(bytes);
        }
        owned
    }

    /// Lets other ranks import it, for as long as it lives.
    pub fn export(self: &Arc<Self>) -> Result<Export> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| Error::system("get random bytes", error))?;
        // SAFETY: the memory is live. Threads need no name, so only an importer minds a failure.
        let name = unsafe { self.owned.driver().export(self.owned.handle) }.unwrap_or([0; 64]);
        let mut exported = EXPORTED.lock().unwrap_or_else(PoisonError::into_inner);
        exported.retain(|(_, memory)| memory.strong_count() > 0);
        exported.push((key, Arc::downgrade(self)));
        Ok(Export { key, name, bytes: self.bytes as u64 })
    }
}

/// # Safety
/// As for [`Stream::copy`].
unsafe fn copy_now(stream: &Stream, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
    // A copy of ordinary memory that waits inside the driver can hold up other threads' launches.
    stream.wait()?;
    // SAFETY: the caller vouches for the ranges, and the copy is over before this returns.
    unsafe { stream.copy(to, from, bytes) }.and(stream.wait())
}

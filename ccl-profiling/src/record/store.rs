//! Getting bytes into the file.
//!
//! What is stored in a mapped file is in it at once, and so survives SIGKILL. But a store for which the disk has no
//! room is a SIGBUS. So the file is mapped only on file systems where a block that has been written once can always be
//! written again, which those that copy on write, and those on a network, don't promise.

use memmap2::{Advice, MmapOptions, MmapRaw};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::NonNull;

/// ext2 to ext4, XFS and tmpfs, as statfs(2) numbers them.
const OVERWRITING_IN_PLACE: [u32; 3] = [0xef53, 0x5846_5342, 0x0102_1994];

pub struct Store {
    file: File,
    /// Of the longest that the file may get. Only what has been reserved may be touched.
    mapping: Option<MmapRaw>,
}

impl Store {
    pub fn create(path: &Path, most_bytes: usize) -> io::Result<Self> {
        let file = File::create_new(path)?;
        let is_safe =
            rustix::fs::fstatfs(&file).is_ok_and(|it| OVERWRITING_IN_PLACE.contains(&(it.f_type as u32)));
        let mapping = is_safe.then(|| MmapOptions::new().len(most_bytes).map_raw(&file).ok()).flatten();
        Ok(Self { file, mapping })
    }

    /// Makes sure of the disk's room for a new part of the file, and leaves zeros there.
    pub fn reserve(&self, offset: usize, bytes: usize) -> io::Result<()> {
        static ZEROS: [u8; super::LARGEST_CHUNK] = [0; _];
        // A part of a chunk would look like a file that was cut short.
        self.write(offset, &ZEROS[..bytes]).inspect_err(|_| _ = self.file.set_len(offset as u64))?;
        // One call is cheaper than a fault for each page, which is what older kernels are left with.
        self.mapping
            .iter()
            .for_each(|mapping| _ = mapping.advise_range(Advice::PopulateWrite, offset, bytes));
        Ok(())
    }

    pub fn write(&self, offset: usize, data: &[impl bytemuck::Pod]) -> io::Result<()> {
        self.file.write_all_at(bytemuck::cast_slice(data), offset as u64)
    }

    /// Where the word at `offset` is mapped, if the file is.
    pub fn address(&self, offset: usize) -> Option<NonNull<u64>> {
        NonNull::new(self.mapping.as_ref()?.as_mut_ptr().wrapping_add(offset).cast())
    }
}

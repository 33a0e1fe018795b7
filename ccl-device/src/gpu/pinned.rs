//! Host memory that kernels reach at the same address.

use super::driver::Kind;
use super::{Device, Owned};
use bytemuck::Zeroable;
use ccl_core::Result;
use std::marker::PhantomData;
use std::ops::Deref;

/// A structure of atomic words, which the host and kernels both access a word at a time.
pub struct Pinned<T>(Owned, PhantomData<T>);

impl<T: Zeroable> Pinned<T> {
    pub fn zeroed(device: &Device) -> Result<Self> {
        let memory = device.pin(size_of::<T>())?;
        // SAFETY: the memory is new, and this long.
        unsafe { (memory.handle as *mut T).write_bytes(0, 1) };
        Ok(Self(memory, PhantomData))
    }

    pub fn address(&self) -> u64 {
        self.0.handle as u64
    }
}

impl<T> Deref for Pinned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the memory is aligned to a page, holds a `T`, and lives as long as `self`.
        unsafe { &*(self.0.handle as *const T) }
    }
}

impl Device {
    pub(super) fn pin(&self, bytes: usize) -> Result<Owned> {
        Ok(self.own(Kind::HostMemory, self.0.allocate_on_host(bytes)?))
    }
}

//! Objects by their handles.

use crate::Result;
use cudarc::driver::sys::CUresult::CUDA_ERROR_INVALID_HANDLE;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Shared by all tables, so a handle that is stale or of another kind is never found.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0x1000);

pub struct Table<T>(BTreeMap<usize, T>);

impl<T> Table<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn insert(&mut self, object: T) -> usize {
        let handle = NEXT_HANDLE.fetch_add(16, Relaxed);
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: usize) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    pub fn remove(&mut self, handle: usize) -> Result<T> {
        self.0.remove(&handle).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }
}

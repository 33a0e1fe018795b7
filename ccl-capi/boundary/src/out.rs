//! Arguments through which a C function returns a value.

use super::{Failure, Result};
use std::mem::MaybeUninit;

/// A `T*` from C, which may be NULL or point to uninitialised memory.
#[repr(transparent)]
pub struct Out<T>(*mut MaybeUninit<T>);

impl<T> Out<T> {
    /// Stores `value`, and returns the place. `name` is the argument's.
    #[inline]
    pub fn write(&mut self, name: &str, value: T) -> Result<&mut T> {
        if !self.0.is_aligned() {
            return Err(Failure::argument(format_args!("{name} is misaligned")));
        }
        // SAFETY: Only a C caller can make an `Out`, and it vouches that one that is not NULL may be written.
        let place = unsafe { self.0.as_mut() };
        Ok(place.ok_or_else(|| Failure::argument(format_args!("{name} is NULL")))?.write(value))
    }

    /// Whether the caller wants no value.
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// The place of an element of the array that starts here.
    ///
    /// # Safety
    /// Unless this is NULL, the array must have that element.
    pub unsafe fn element(&self, index: usize) -> Self {
        Self(if self.0.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }
}

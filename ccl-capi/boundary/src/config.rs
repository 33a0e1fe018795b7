//! What the faces' structures of options have in common.

use crate::{Failure, Result};
use std::ffi::{c_int, c_uint};
use std::ops::RangeBounds;
use std::time::Duration;

/// Shows that a structure came from its initialiser.
pub const MAGIC: c_uint = 0xcafe_beef;

/// The value of an option that was not set.
pub const UNDEFINED: c_int = c_int::MIN;

/// What a config asks of a new communicator. `None` leaves it to the parent, or else to the defaults.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether joining and finalising wait on the caller's thread.
    pub is_blocking: Option<bool>,
    /// As for [`ccl::Communicator::set_timeout`].
    pub timeout: Option<Option<Duration>>,
    /// Whether a split that makes it, or is made from it, is [`ccl::Communicator::split_shared`].
    pub is_shared: Option<bool>,
}

impl Options {
    /// Those of a config with this `blocking` field.
    pub fn new(blocking: c_int) -> Result<Self> {
        check_switch("blocking", blocking)?;
        Ok(Self { is_blocking: Some(blocking != 0), ..Self::default() })
    }
}

/// How every version of such a structure starts.
#[repr(C)]
pub struct Head {
    /// The bytes in the caller's version.
    pub size: usize,
    /// [`MAGIC`].
    pub magic: c_uint,
    /// The version of the caller's header.
    pub version: c_uint,
}

/// Reads the first `size_of::<T>()` bytes of a config, unless it is NULL. It must have one of `sizes`
/// and come from the macro `initializer`.
///
/// # Safety
/// `T` starts with a [`Head`], any bits are valid for it, and it is no larger than any of `sizes`. `structure`
/// is NULL, or points to a `usize` and is valid for as many bytes as that says.
pub unsafe fn read<T>(
    structure: *const T,
    sizes: impl RangeBounds<usize>,
    initializer: &str,
) -> Result<Option<T>> {
    if structure.is_null() {
        return Ok(None);
    }
    let wrong = |field| Failure::argument(format_args!("config.{field} is wrong: start from {initializer}"));
    // SAFETY: The size comes first, and once it has passed, the structure is as large as a `T`.
    unsafe {
        if !sizes.contains(&structure.cast::<usize>().read_unaligned()) {
            return Err(wrong("size"));
        }
        if structure.cast::<Head>().read_unaligned().magic != MAGIC {
            return Err(wrong("magic"));
        }
        Ok(Some(structure.read_unaligned()))
    }
}

/// Checks an option that is off, on or not set.
pub fn check_switch(name: &str, value: c_int) -> Result {
    match value {
        UNDEFINED | 0 | 1 => Ok(()),
        _ => Err(Failure::argument(format_args!("config.{name} is {value}, but must be 0 or 1"))),
    }
}

//! The structures that grow from one version of NCCL to the next. Only their first fields are used.

use ccl_boundary::Result;
use ccl_boundary::config::{self, Head, Options};
use std::ffi::c_int;

/// The start of `ncclConfig_t`. Its other options only tune.
#[repr(C)]
pub struct Config {
    pub head: Head,
    pub blocking: c_int,
}

/// The start of `ncclSimInfo_t`.
#[repr(C)]
pub struct SimInfo {
    pub head: Head,
    pub estimated_time: f32,
}

impl Config {
    /// # Safety
    /// `config` is NULL, or points to a `usize` and is valid for as many bytes as that says.
    pub unsafe fn read(config: *const Self) -> Result<Options> {
        // SAFETY: Any bits are valid for a `Config`, and the caller vouches for the pointer.
        let config = unsafe { config::read(config, size_of::<Self>().., "NCCL_CONFIG_INITIALIZER") }?;
        config.map_or(Ok(Options::default()), |config| Options::new(config.blocking))
    }
}

impl SimInfo {
    /// # Safety
    /// `info` is NULL, or writable.
    pub unsafe fn give_no_estimate(info: *mut Self) {
        const UNDEFINED: f32 = -1.0;
        if !info.is_null() {
            // SAFETY: Every version of the structure has this field.
            unsafe { (&raw mut (*info).estimated_time).write_unaligned(UNDEFINED) };
        }
    }
}

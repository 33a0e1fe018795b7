//! The structures that grow from one version of NCCL to the next. Only their first fields are used.

use ccl_boundary::Result;
use ccl_boundary::config::{self, Head, Options};
use std::ffi::c_int;

/// The start of every `ncclConfig_t`.
#[repr(C)]
pub struct Config {
    pub head: Head,
    pub blocking: c_int,
}

/// The start of one from 2.18 on. Its other options only tune.
#[repr(C)]
pub struct SharingConfig {
    start: [usize; 2],
    blocking_and_blocks: [c_int; 4],
    network: usize,
    pub split_share: c_int,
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
        const INITIALIZER: &str = "NCCL_CONFIG_INITIALIZER";
        // SAFETY: Any bits are valid for a `Config`, and the caller vouches for the pointer.
        let Some(start) = unsafe { config::read(config, size_of::<Self>().., INITIALIZER) }? else {
            return Ok(Options::default());
        };
        let mut options = Options::new(start.blocking)?;
        if start.head.size >= size_of::<SharingConfig>() {
            // SAFETY: The same holds for this structure, and the config is as long.
            let shares = unsafe { config.cast::<SharingConfig>().read_unaligned() }.split_share;
            config::check_switch("splitShare", shares)?;
            options.is_shared = (shares != config::UNDEFINED).then_some(shares != 0);
        }
        Ok(options)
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

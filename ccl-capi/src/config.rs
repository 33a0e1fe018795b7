//! A communicator's options.

use ccl_boundary::config::{self, Head, Options};
use ccl_boundary::{Failure, Result, arguments};
use std::ffi::{c_char, c_int, c_uint};

pub const PLUGIN_ANY: c_uint = 0;
pub const PLUGIN_NULL: c_uint = 0xDEAD_BEEF;
pub const PLUGIN_LEGACY: c_uint = 0xBAAA_AAAD;
pub const PLUGIN_LEGACY_CPU: c_uint = 0xBAAA_AAAE;
pub const PLUGIN_USER_BACKEND: c_uint = 0xF8F8_F8F8;

/// `onecclConfig_t`.
#[repr(C)]
pub struct Config {
    pub head: Head,
    pub blocking: c_int,
    pub cga_cluster_size: c_int,
    pub min_ctas: c_int,
    pub max_ctas: c_int,
    pub net_name: *const c_char,
    pub split_share: c_int,
    pub multi_threaded: c_int,
    pub plugin: c_uint,
}

/// `onecclConfigExt_t`.
#[repr(C)]
pub struct Extended {
    pub base: Config,
    pub timeout: f64,
}

impl Config {
    /// Refuses a config that is malformed, or asks for behaviour that the communicator would not have. The
    /// sizes of GPU launches are only hints, and pass.
    ///
    /// # Safety
    /// `config` is NULL, or points to a `usize` and is valid for as many bytes as that says.
    pub unsafe fn read(pointer: *const Self) -> Result<Options> {
        const INITIALIZER: &str = "ONECCL_CONFIG_INITIALIZER";
        // SAFETY: Any bits are valid for a `Config`, and the caller vouches for the pointer.
        let Some(config) = (unsafe { config::read(pointer, size_of::<Self>().., INITIALIZER) })? else {
            return Ok(Options::default());
        };
        let mut options = Options::new(config.blocking)?;
        options.is_shared = (config.split_share != config::UNDEFINED).then_some(config.split_share != 0);
        if config.head.size != size_of::<Self>() {
            let size = size_of::<Extended>();
            // SAFETY: Likewise.
            let extended = unsafe { config::read(pointer.cast::<Extended>(), size..=size, INITIALIZER) }?;
            let seconds = extended.map(|it| it.timeout).filter(|&seconds| seconds != 0.0);
            options.timeout = seconds.map(|it| arguments::timeout("config.timeout", it)).transpose()?;
        }
        config.check_fields().map(|()| options)
    }

    fn check_fields(&self) -> Result {
        config::check_switch("splitShare", self.split_share)?;
        config::check_switch("multiThreaded", self.multi_threaded)?;
        if !self.net_name.is_null() {
            return Err(Failure::not_implemented("choosing a network by config.netName"));
        }
        match self.plugin {
            PLUGIN_ANY | PLUGIN_LEGACY | PLUGIN_LEGACY_CPU => Ok(()),
            PLUGIN_NULL => Err(Failure::not_implemented("config.plugin = onecclNull")),
            PLUGIN_USER_BACKEND => Err(Failure::not_implemented("config.plugin = onecclUserBackend")),
            other => Err(Failure::argument(format_args!(
                "config.plugin is {other:#x}, which is not a known onecclPluginType_t"
            ))),
        }
    }
}

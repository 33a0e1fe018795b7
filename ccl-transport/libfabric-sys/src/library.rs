//! The few functions that libfabric exports.

use crate::{fi_fabric_attr, fi_info, fid_fabric};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::{self, Display};
use std::mem::transmute_copy;

/// The interface that the bindings are used at: 1.13. Newer libraries behave as that one did.
pub const API_VERSION: u32 = 1 << 16 | 13;

/// The exported functions, each without its `fi_`.
#[expect(missing_docs, reason = "libfabric documents them")]
pub struct Library {
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub strerror: extern "C" fn(c_int) -> *const c_char,
    /// The library's own major and minor version.
    pub version: (u32, u32),
}

type GetInfo =
    unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;

/// Why there is no [`Library`].
#[derive(Clone, Debug)]
pub enum LoadError {
    /// The dynamic loader's words.
    Loader(String),
    /// The major and minor version found.
    TooOld(u32, u32),
}

impl Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(words) => f.write_str(words),
            Self::TooOld(major, minor) => write!(f, "it is version {major}.{minor}, and 1.13 is needed"),
        }
    }
}

impl Library {
    /// Loads `libfabric.so.1` for good. That runs the constructors of its providers' libraries.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: the types are those of <rdma/fabric.h>. Each symbol is taken at the version that fits the
        // bindings' structures, where a plain look-up would give the newest.
        unsafe {
            let handle = found(libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW))?;
            let version = symbol::<extern "C" fn() -> u32>(handle, c"fi_version", c"FABRIC_1.0")?();
            let (major, minor) = (version >> 16, version & 0xffff);
            if version < API_VERSION {
                return Err(LoadError::TooOld(major, minor));
            }
            Ok(Self {
                getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0")?,
                version: (major, minor),
            })
        }
    }
}

/// # Safety
/// The handle must be open, and `F` must be the type of a pointer to the function.
unsafe fn symbol<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F, LoadError> {
    // SAFETY: the caller's promise.
    unsafe { Ok(transmute_copy(&found(libc::dlvsym(handle, name.as_ptr(), version.as_ptr()))?)) }
}

/// Checks what the loader has just returned.
fn found(address: *mut c_void) -> Result<*mut c_void, LoadError> {
    if !address.is_null() {
        return Ok(address);
    }
    // SAFETY: after a failure the loader has a message for this thread.
    Err(LoadError::Loader(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into()))
}

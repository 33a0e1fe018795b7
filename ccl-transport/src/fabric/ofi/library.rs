//! The library, loaded once, and its words for errors.

use super::{guest, unusable};
use ccl_core::Result;
use libfabric_sys::Library;
use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

pub fn load() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> =
        LazyLock::new(|| guest::as_guest(Library::load).map_err(unusable));
    LIBRARY.as_ref().map_err(Clone::clone)
}

/// The meaning of an error number, whatever its sign.
pub fn words(code: c_int) -> String {
    // SAFETY: the library answers any number with a static string.
    load().map(|library| unsafe { text((library.strerror)(code.wrapping_abs())) }).unwrap_or_default()
}

/// # Safety
/// The pointer must be null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}

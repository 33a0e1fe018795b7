//! The version, and error texts.

use crate::codes::{Status, VERSION, guard};
use ccl_boundary::{Handle, Out, last_error};
use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(mut version: Out<c_int>) -> Status {
    guard("ncclGetVersion", || version.write("version", VERSION).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(result: c_int) -> *const c_char {
    Status::describe(result)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(comm: Handle) -> *const c_char {
    last_error::get("ncclGetLastError", comm)
}

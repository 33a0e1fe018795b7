//! Versions, error texts and logging.

use super::codes::{Status, VERSION, guard};
use ccl_boundary::{Handle, Out, arguments, last_error};
use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn onecclGetVersion(mut version: Out<c_int>) -> Status {
    guard("onecclGetVersion", || version.write("version", VERSION).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn onecclExtractVersionComponents(
    version: c_int,
    mut major: Out<c_int>,
    mut minor: Out<c_int>,
    mut patch: Out<c_int>,
) -> Status {
    guard("onecclExtractVersionComponents", || {
        arguments::natural("version", version)?;
        major.write("major", version / 10_000)?;
        minor.write("minor", version / 100 % 100)?;
        patch.write("patch", version % 100)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetErrorString(result: c_int) -> *const c_char {
    Status::describe(result)
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetLastError(comm: Handle) -> *const c_char {
    last_error::get("onecclGetLastError", comm)
}

// Each new communicator reads the log settings, so these two have nothing to refresh.

#[unsafe(no_mangle)]
extern "C" fn onecclDebugInit() {}

#[unsafe(no_mangle)]
extern "C" fn onecclResetDebugInit() {}

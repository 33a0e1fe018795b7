//! Versions, error texts and logging.

use super::codes::{Status, VERSION};
use super::guard;
use crate::boundary::{Failure, Handle, Out, last_error};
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
        if version < 0 {
            return Err(Failure::argument(format_args!("version is {version}, but cannot be negative")));
        }
        major.write("major", version / 10_000)?;
        minor.write("minor", version / 100 % 100)?;
        patch.write("patch", version % 100)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetErrorString(result: c_int) -> *const c_char {
    let known = Status::ALL.iter().find(|&&(status, _)| status as c_int == result);
    known.map_or(c"unknown result code", |&(_, text)| text).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclGetLastError(comm: Handle) -> *const c_char {
    // A thread that only watches a communicator has no failure of its own, and gets the communicator's.
    if last_error::is_empty() {
        // SAFETY: The caller keeps `comm` alive.
        guard("onecclGetLastError", || unsafe { comm.get() }.map_or(Ok(()), |live| Ok(live.status()?)));
    }
    last_error::as_ptr()
}

// Each new communicator reads the log settings, so these two have nothing to refresh.

#[unsafe(no_mangle)]
extern "C" fn onecclDebugInit() {}

#[unsafe(no_mangle)]
extern "C" fn onecclResetDebugInit() {}

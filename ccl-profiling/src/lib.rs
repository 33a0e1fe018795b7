//! Trace files.

#[expect(dead_code, reason = "nothing writes a file yet")]
mod format;

//! Printing that, unlike `println!`, survives a closed pipe.

use anyhow::{Context, Result};
use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};

/// Prints a line on standard output, and returns whether anyone still reads it.
pub fn print(line: impl Display) -> Result<bool> {
    match stdout().write_all(format!("{line}\n").as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Prints a line on standard error, in one write so that it doesn't mix with another process's.
pub fn complain(message: impl Display) {
    _ = stderr().write_all(format!("ccl: {message}\n").as_bytes());
}

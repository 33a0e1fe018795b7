//! The `ccl` command, as real processes.

mod bench;
mod harness;
mod info;
mod run;
mod signals;

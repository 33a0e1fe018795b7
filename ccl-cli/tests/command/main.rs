//! The `ccl` command, as real processes.

mod bench;
mod explain;
mod harness;
mod info;
mod run;
mod signals;
mod status;

//! Tests of the Rust API, with real threads and processes.
//!
//! `tests/hosts/transports.py` runs them again on each transport, and chooses them by module.

// These hold on every transport, and also for ranks that a launcher started.
mod arguments;
mod conformance;
mod custom;
mod flow;
mod fusion;
mod groups;
mod requests;
mod results;
mod split;

// These hold on every transport, and start their own ranks.
mod chaos;
mod crowds;
mod elastic;
mod failures;
mod joining;
mod processes;
mod resources;
mod sharing;
mod threads;
mod windows;
mod workers;

mod outage;
mod shared_memory;
#[path = "../support/mod.rs"]
mod support;

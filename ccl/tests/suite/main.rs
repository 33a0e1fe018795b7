//! Tests of the Rust API, with real threads and processes.

mod arguments;
mod conformance;
mod failures;
mod groups;
mod joining;
mod resources;
mod results;
mod split;
#[path = "../support/mod.rs"]
mod support;

//! Tests of calls on GPU memory. Each needs a process of its own, because CUDA doesn't survive a fork.

mod conformance;
mod failures;
mod rank;
mod relay;
mod sequences;
mod sharing;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "the rest serves the tests on host memory")]
mod support;

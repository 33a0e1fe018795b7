//! `libccl.so.2`: oneCCL's names and numbers, as `oneapi/ccl.h` and `oneapi/ccl_ext.h` declare them.
//!
//! Every `unsafe` function here has one contract, the headers': a pointer is NULL or valid for what the call
//! does with it. Enumerations arrive as plain integers, because C may pass any value.

mod codes;
mod collectives;
mod communicator;
mod config;
#[cfg(test)]
mod header_tests;
mod joining;
mod library;
mod memory;
mod operations;
mod ranges;
mod requests;
mod stores;
mod windows;

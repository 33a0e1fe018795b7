//! `libnccl.so.2`: NCCL's names and numbers, as `nccl.h` declares them.
//!
//! Every `unsafe` function here has one contract, the header's: a pointer or stream is NULL or valid for what the
//! call does with it. Enumerations arrive as plain integers, because C may pass any value.

mod codes;
mod collectives;
mod communicator;
mod config;
#[cfg(test)]
mod header_tests;
mod joining;
mod library;
mod memory;
mod not_implemented;
mod operations;
mod windows;

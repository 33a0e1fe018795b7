//! The part of libfabric that ccl-rs uses. Nothing is linked: [`Library::load`] finds the library at run time.
//!
//! Names and arguments are libfabric's, so its man pages describe them.

#[allow(missing_docs, non_camel_case_types, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]
mod bindings;
mod inline;
mod library;

pub use bindings::*;
pub use inline::*;
pub use library::{API_VERSION, Library, LoadError};

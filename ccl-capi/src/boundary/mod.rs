//! What lies between a C caller and the Rust API: handles, groups, pointer checks and the panic guard.
//!
//! A call that succeeds outside a group takes no lock here, allocates nothing and touches no thread-local.

mod failure;
pub mod group;
mod handle;
pub mod last_error;
mod out;
mod request;

pub use failure::{Cause, Failure, Result, guard};
pub use handle::Handle;
pub use out::Out;
pub use request::Request;

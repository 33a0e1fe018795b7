//! What lies between a C caller and the Rust API: handles, groups, pointer checks and the panic guard.
//!
//! Each C library is a *face* over this crate, and adds its interface's names and numbers. Behaviour that a Rust
//! program would want too belongs in [`ccl`].
//!
//! A call on host memory that succeeds outside a group takes no lock here, allocates nothing and touches no
//! thread-local.

pub mod arguments;
mod belongings;
pub mod config;
mod define;
mod failure;
pub mod group;
mod handle;
pub mod header_check;
mod join;
mod join_all;
pub mod last_error;
mod ledger;
mod member;
pub mod operations;
mod out;
mod request;
mod shelf;
mod table;
mod ticket;

pub use belongings::{Belongings, Opaque};
pub use failure::{Cause, Failure, Result, guard};
pub use handle::Handle;
pub use join::Join;
pub use join_all::join_all;
pub use member::{Member, Traits};
pub use out::Out;
pub use request::{Manner, Request};
pub use shelf::Shelf;
pub use ticket::{GROUPED, NO_RANK, Ticket};

use failure::catch;
use std::thread::JoinHandle;

fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    Ok(ccl::guest::spawn_masked(name, work).map_err(|error| ccl::Error::system("start a thread", error))?)
}

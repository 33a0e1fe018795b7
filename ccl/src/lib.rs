//! Collective communication for distributed deep learning.
//!
//! Each process or thread joins a [`Communicator`] as one *rank*, and all ranks make the same calls in the same
//! order. Under `ccl run -n 4 -- PROGRAM`, mpirun, torchrun or srun a program joins with
//! [`Communicator::from_env`]. Here the ranks are threads:
//!
//! ```
//! use ccl::{Communicator, Op};
//!
//! let sums = Communicator::run_threads(3, |world| {
//!     let mut gradients = [world.rank() as f32, 1.0];
//!     world.allreduce(&mut gradients, Op::Sum)?;
//!     Ok(gradients)
//! })?;
//! assert_eq!(sums, [[3.0, 3.0]; 3]);
//! # Ok::<(), ccl::Error>(())
//! ```
//!
//! A collective takes its [`Buffers`] as `&mut data`, to work in place, or as `(&send, &mut recv)`. Calls that
//! must advance together, such as a send and a receive around a ring, go in a [`Group`]. A call that is
//! [started](Communicator::start) goes on while its caller computes. Long calls are fastest on a [`SharedBuffer`].
//!
//! On one communicator a reduced element depends only on that element's inputs: every rank gets the same bits,
//! whatever the count, the default algorithm or the CPU. [`f16`](struct@f16) and [`bf16`] are added in `f32` and
//! rounded once.

mod buffers;
mod call;
mod collectives;
mod communicator;
mod elastic;
mod environment;
mod executor;
mod explain;
pub mod gpu;
mod group;
mod job;
mod launch;
mod log;
mod memory;
mod reduction;
mod request;
mod split;
pub mod status;
pub mod trace;
mod tuning;
mod window;

pub use buffers::Buffers;
pub use call::{ANY_RANK, Call, Shape};
pub use ccl_core::{
    Algorithm, Bitwise, Caches, Collective, DataType, Element, Error, ErrorKind, LogLevel, MAX_RANKS, Op,
};
pub use ccl_core::{CpuList, Holds, Instructions, Priority, WorkSettings};
pub use ccl_core::{Network, Override, Rank, RankList, Result, Seat, Settings, Topology};
pub use ccl_core::{NetworkSettings, NicPolicy, Secret, Transport};
pub use ccl_transport::{Store, UniqueId, settings_from_env};
pub use communicator::Communicator;
pub use environment::Host;
pub use explain::{Explanation, Question};
pub use group::Group;
pub use half::{bf16, f16};
pub use launch::{is_launched, launch_variables, launched_as};
pub use memory::SharedBuffer;
pub use reduction::{CustomOp, Reduction};
pub use request::Request;
pub use window::Window;

/// For bindings to other languages, which must be as good a guest in their process as this crate is.
pub mod guest {
    pub use ccl_transport::{PerProcess, spawn_masked};
}

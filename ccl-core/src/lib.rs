//! The vocabulary that the other ccl-rs crates share. Nothing here does I/O, starts a thread or keeps a global.
#![forbid(unsafe_code)]

mod algorithm;
mod collective;
mod data;
mod error;
mod network_settings;
pub mod plan;
pub mod schedule;
mod settings;
mod signature;
mod topology;
mod work_settings;

pub use algorithm::Algorithm;
pub use collective::{Collective, Holds};
pub use data::{Bitwise, DataType, Element, Op, Stage};
pub use error::{Error, ErrorKind, RankList, Result};
pub use network_settings::{NetworkSettings, NicPolicy, Secret, Transport};
pub use settings::{LogLevel, Override, Settings};
pub use signature::Signature;
pub use topology::{Caches, Network, Seat, Topology};
pub use work_settings::{CpuList, Instructions, Priority, WorkSettings};

/// A member of a communicator, counted from 0.
pub type Rank = usize;

/// The most ranks that one communicator can have.
pub const MAX_RANKS: usize = 4096;

//! How ranks find each other, move bytes, and notice that one has gone.
//!
//! Nothing here knows what a collective or a data type is. A message is bytes, with a [`Channel`] that says
//! which transfer it belongs to and a signature that this crate only carries.

mod backoff;
mod by_context;
mod channel;
mod directory;
pub mod fabric;
mod flow;
mod fork;
#[cfg(test)]
mod fuzz;
pub mod heap;
mod id;
mod join;
mod key;
pub mod launcher;
mod links;
pub mod machine;
mod message;
mod net;
pub mod nic;
mod observe;
mod process;
mod roster;
mod service;
mod session;
mod shm;
mod store;
mod worker;

pub use backoff::Backoff;
pub use channel::{Channel, Label, Share};
pub use flow::{Inflow, Invitation, Outflow};
pub use fork::{PerProcess, Uninherited};
pub use id::UniqueId;
pub use join::{Hooks, JOIN_TIMEOUT, MOST_RANKS_ON_HOST, Membership, TICK, WARN_AFTER, join};
pub use links::Links;
pub use machine::settings_from_env;
pub use message::{Arrival, INLINE_BYTES, Room, Space};
pub use net::Want;
pub use observe::{Condition, Observation, Observed, ObservedRank, observe};
pub use roster::activity::Activity;
pub use roster::{PeerState, Posting, Roster};
pub use service::ClockReading;
pub use shm::Doorbell;
pub use store::Store;
pub use worker::spawn_masked;

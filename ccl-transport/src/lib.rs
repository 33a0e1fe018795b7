//! How ranks find each other, move bytes, and notice that one has gone.
//!
//! Nothing here knows what a collective or a data type is. A message is bytes, with a [`Channel`] that says
//! which transfer it belongs to and a signature that this crate only carries.

mod backoff;
mod channel;
pub mod fabric;
mod flow;
mod fork;
mod id;
pub mod launcher;
pub mod machine;
pub mod nic;
mod rendezvous;
mod shm;

pub use backoff::Backoff;
pub use channel::{Channel, Label};
pub use flow::{Inflow, Outflow};
pub use id::UniqueId;
pub use rendezvous::TICK;
pub use shm::{Arrival, Doorbell, INLINE_BYTES, Links, Membership, PeerState, Roster, Space, join};

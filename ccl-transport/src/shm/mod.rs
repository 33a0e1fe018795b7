//! Links between ranks on one host, through one shared file in memory.
//!
//! Each ordered pair of ranks has a [ring](ring) of small [messages](message). A payload that fits travels in
//! its message, and a larger one in a [slot](slots). The [roster](roster) says who is there and how they are.

mod doorbell;
mod join;
mod links;
mod message;
mod process;
mod ring;
mod roster;
mod segment;
mod set_aside;
mod slots;
mod sync;

pub use doorbell::Doorbell;
pub use join::{Membership, join};
pub use links::{Links, Space};
pub(crate) use message::Reply;
pub use message::{Arrival, INLINE_BYTES};
pub use roster::{PeerState, Roster};

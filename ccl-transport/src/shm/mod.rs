//! Links between ranks on one host, through one shared file in memory.
//!
//! Each ordered pair of ranks has a [ring](ring) of small [messages](crate::message). A payload that fits travels
//! in its message, and a larger one in a [slot](slots). The [lobby](lobby) says who is there and how they are.

pub mod annex;
mod doorbell;
mod links;
pub mod live;
pub mod lobby;
pub mod passing;
mod ring;
pub mod segment;
mod set_aside;
pub mod slots;
mod sync;

pub use doorbell::Doorbell;
pub use links::Links;
pub use lobby::Lobby;

//! A transfer as a stream of bytes, with flow control.
//!
//! A sender may be one *window* ahead of its receiver, which extends the limit as it goes. So a receiver never
//! has to set aside more than a window of a transfer that it has not started, and a short transfer needs no
//! reply at all. Both ends know the length, so every reply that is sent is also awaited.
//!
//! A sender may instead *lend* its buffer, and the receiver replies how far it has read. It reads memory of the
//! [heap](crate::heap) where that lies, and other memory with one copy. If the system denies that, the sender stages
//! the rest.
//!
//! A receiver whose buffer is in the heap may instead *invite* its sender to write there.
//!
//! A tagged transfer that needs no reply gets one as a *receipt*, since nothing else holds its sender back.

mod inflow;
mod outflow;

pub use inflow::Inflow;
pub use outflow::Outflow;

use crate::Channel;

/// Where in its heap a receiver wants a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Invitation(u64);

fn needs_receipt(channel: Channel, total: usize, window: usize) -> bool {
    channel.is_tagged() && total <= window
}

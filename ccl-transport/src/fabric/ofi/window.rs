//! Which sends over TCP need an acknowledgement.
//!
//! A completion promises that the packet arrives with no further call. The `tcp` provider completes a plain send
//! even if the socket was full and the last few KiB lie in a buffer of its own, which only a poll empties. Asking
//! for an acknowledgement closes that gap, but doubles the messages and waits for the peer. So a send goes without
//! one while all that is unacknowledged is sure to fit in the socket. A stream keeps order, so one acknowledgement
//! covers all sends before it.

use super::offer::number;
use rustix::net::sockopt::{ip_mtu, ipv6_mtu};
use std::net::{SocketAddr, UdpSocket};

/// What Linux charges a socket for a segment, beyond its bytes.
const SEGMENT_OVERHEAD: u64 = 1 << 10;

/// Linux starts a connection's send buffer at 20 whole segments or more, and each counts above its size.
const SEGMENTS: u64 = 16;

/// The bytes sent to one peer. By default every send needs an acknowledgement.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    room: u64,
    sent: u64,
    acknowledged: u64,
}

impl Window {
    pub fn towards(peer: SocketAddr) -> Self {
        let ceilings =
            ["tcp_wmem", "tcp_notsent_lowat"].map(|name| number(format!("/proc/sys/net/ipv4/{name}")));
        let room = u64::from(path_mtu(peer).unwrap_or(0)) * SEGMENTS;
        let room = ceilings.into_iter().flatten().fold(room, |room, bytes| room.min(u64::from(bytes) / 2));
        Self { room, ..Self::default() }
    }

    /// Whether a send of this length can do without an acknowledgement.
    pub fn fits(&self, bytes: usize) -> bool {
        self.sent - self.acknowledged + bytes as u64 + SEGMENT_OVERHEAD <= self.room
    }

    /// Counts a send, and returns the mark to [`acknowledge`](Self::acknowledge) it with.
    pub fn add(&mut self, bytes: usize) -> u64 {
        self.sent += bytes as u64 + SEGMENT_OVERHEAD;
        self.sent
    }

    pub fn acknowledge(&mut self, mark: u64) {
        self.acknowledged = self.acknowledged.max(mark);
    }
}

/// Connecting a datagram socket only looks up the route.
fn path_mtu(peer: SocketAddr) -> Option<u32> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(peer).ok()?;
    if peer.is_ipv4() { ip_mtu(&socket).ok() } else { ipv6_mtu(&socket).ok() }
}

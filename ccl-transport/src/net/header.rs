//! What starts every packet on the network.

use crate::Channel;
use bytemuck::{Pod, Zeroable};
use ccl_core::Signature;

/// The most payload in a packet. With its header it just fits four of the 64 KiB bursts in which kernels send TCP.
pub const MOST_PAYLOAD: usize = 252 << 10;

pub const HEADER_BYTES: usize = size_of::<Header>();

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The length of the payload that follows.
    pub bytes: u32,
    pub kind: u8,
    /// The TCP connection on which the sender's next packet comes.
    pub next_rail: u8,
    pub source: u16,
    /// Counts the sender's packets to this rank, which are delivered in that order.
    pub number: u32,
    /// For each class of the channel's context, how much of the receiver's [credit](super::credit) the sender has freed in all.
    pub freed: [u32; 2],
    pub reserved: u32,
    pub channel: Channel,
    pub signature: Signature,
}

const _: () = assert!(ccl_core::MAX_RANKS <= 1 << u16::BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A message for the channel.
    Message,
    /// The sender has run out of credit in the channel's class, and waits for a `Grant`.
    Plea,
    Grant,
}

impl Header {
    /// Reads a header that a peer sent, or says what is wrong with it.
    pub fn decode(bytes: &[u8; HEADER_BYTES], ranks: usize) -> Result<Self, &'static str> {
        let header: Self = bytemuck::pod_read_unaligned(bytes);
        let is_sound = header.bytes as usize <= MOST_PAYLOAD
            && header.kind <= Kind::Grant as u8
            && (header.bytes == 0 || header.kind() == Kind::Message)
            && usize::from(header.source) < ranks;
        if is_sound { Ok(header) } else { Err("it sent a malformed packet") }
    }

    pub fn kind(&self) -> Kind {
        [Kind::Message, Kind::Plea, Kind::Grant][usize::from(self.kind)]
    }

    pub fn payload_bytes(&self) -> usize {
        self.bytes as usize
    }
}

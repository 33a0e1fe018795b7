//! What a message says about itself.

use ccl_core::{Rank, Signature};

/// Tells one transfer from all others between two ranks. Messages on one channel arrive in order.
///
/// From the lowest bit: 32 of sequence number or tag, 16 of lane, one each for point-to-point, replies and tags,
/// and 13 of *context*, which names a communicator where several share links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Channel(u64);

const LANE: u64 = (u16::MAX as u64) << 32;
const POINT_TO_POINT: u64 = 1 << 48;
const REPLY: u64 = 1 << 49;
const TAGGED: u64 = 1 << 50;
const CONTEXT_SHIFT: u32 = 51;

impl Channel {
    /// How many communicators can share links.
    pub const CONTEXTS: usize = 1 << (u64::BITS - CONTEXT_SHIFT);

    /// The numbers of calls that run together must differ by less than this, because they wrap.
    pub const MOST_APART: u32 = 1 << 16;

    /// Numbers on the wire wrap this early, so that every job and test crosses the wrap, not only long ones.
    const FIRST: u32 = 0u32.wrapping_sub(50);

    /// The first lane of a communicator's collective call number `call`.
    #[inline]
    pub fn collective(call: u64) -> Self {
        Self(Self::FIRST.wrapping_add(call as u32).into())
    }

    /// Point-to-point message number `message` from one rank to another.
    #[inline]
    pub fn point_to_point(message: u64) -> Self {
        Self(Self::collective(message).0 | POINT_TO_POINT)
    }

    /// The messages with this tag from one rank to another. They go one at a time, and so need no number.
    pub fn tagged(tag: u32) -> Self {
        Self(u64::from(tag) | POINT_TO_POINT | TAGGED)
    }

    /// The same channel of the communicator with this context.
    #[inline]
    pub fn within(self, context: u16) -> Self {
        debug_assert!(usize::from(context) < Self::CONTEXTS);
        Self(self.0 | u64::from(context) << CONTEXT_SHIFT)
    }

    /// Its communicator's context.
    #[inline]
    pub fn context(self) -> u16 {
        (self.0 >> CONTEXT_SHIFT) as u16
    }

    /// The same transfer in a later call.
    pub fn later(self, calls: usize) -> Self {
        Self(self.0 & !u64::from(u32::MAX) | u64::from((self.0 as u32).wrapping_add(calls as u32)))
    }

    #[inline]
    pub(crate) fn is_tagged(self) -> bool {
        self.0 & TAGGED != 0
    }

    /// Whether its sender can run ahead, and so must be held back. Replies are awaited, and so are tagged messages.
    #[inline]
    pub(crate) fn is_metered(self) -> bool {
        self.0 & (REPLY | TAGGED) == 0
    }

    /// One of the call's transfers between two ranks.
    #[inline]
    pub fn lane(self, lane: u16) -> Self {
        Self(self.0 | u64::from(lane) << 32)
    }

    /// 0 for collectives and 1 for point-to-point messages. Within a class, calls between two ranks keep their order.
    #[inline]
    pub(crate) fn class(self) -> usize {
        usize::from(self.0 & POINT_TO_POINT != 0)
    }

    /// The number of the collective call whose data this channel carries, if it is one before `call` in `context`.
    pub(crate) fn call_before(self, context: u16, call: u64) -> Option<u64> {
        let behind = self.calls_before(Self::collective(call)) as i32;
        (self.0 & (POINT_TO_POINT | REPLY) == 0 && self.context() == context && behind > 0)
            .then(|| call - behind as u64)
    }

    /// The first lane of the call that it belongs to.
    #[inline]
    pub(crate) fn call(self) -> Self {
        Self(self.0 & !(LANE | REPLY))
    }

    /// How many calls of its class it comes before `other`. It wraps.
    #[inline]
    pub(crate) fn calls_before(self, other: Self) -> u32 {
        (other.0 as u32).wrapping_sub(self.0 as u32)
    }

    #[inline]
    pub(crate) fn is_reply(self) -> bool {
        self == self.replies()
    }

    /// The channel on which this one's receiver answers.
    #[inline]
    pub(crate) fn replies(self) -> Self {
        Self(self.0 | REPLY)
    }
}

/// The newest call of one class that has sent to a peer. It and older ones are never held back, so that holding a
/// sender back adds no deadlock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Newest(Option<Channel>);

impl Newest {
    #[inline(always)]
    pub fn covers(&self, channel: Channel) -> bool {
        self.0.is_some_and(|newest| channel.calls_before(newest) < Channel::MOST_APART)
    }

    #[inline(always)]
    pub fn note(&mut self, channel: Channel) {
        if !self.covers(channel) {
            self.0 = Some(channel);
        }
    }
}

/// Which of the packets on a channel are one call's. Messages are numbered for each peer and direction, so several
/// calls may have the same channel.
#[derive(Clone, Copy)]
pub enum Share {
    /// A collective's.
    All,
    /// Those of a send to this peer.
    DataTo(Rank),
    /// Those of a receive from it.
    RepliesTo(Rank),
}

impl Share {
    pub(crate) fn has(self, to: Rank, channel: Channel) -> bool {
        match self {
            Self::All => true,
            Self::DataTo(peer) => peer == to && !channel.is_reply(),
            Self::RepliesTo(peer) => peer == to && channel.is_reply(),
        }
    }
}

/// The head of every message.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    /// The transfer that it belongs to.
    pub channel: Channel,
    /// The sender's call.
    pub signature: Signature,
}

impl Label {
    /// For a message that is part of no call's data.
    pub(crate) fn bare(channel: Channel) -> Self {
        Self { channel, signature: Signature::default() }
    }
}

//! Messages that were moved out of a ring to let later ones through. They are older than any still in it.

use crate::Channel;
use crate::by_context::ByContext;
use crate::message::Head;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How much of one class of one communicator is kept before its sender is asked to start no further such call.
const MOST_BYTES: usize = 4 << 20;

/// What keeping even an empty message costs.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct SetAside {
    channels: HashMap<Channel, VecDeque<(Head, Vec<u8>)>>,
    /// Each by [`Channel::class`].
    bytes: ByContext<[usize; 2]>,
    /// The channels of collectives' data, as they came. The first of each context is still in `channels`.
    arrivals: ByContext<VecDeque<Channel>>,
}

/// A bit for each context and class, which a receiver sets while it keeps too much of that. All zeroes is none.
#[repr(C, align(128))]
pub struct Pauses([AtomicU64; 2 * Channel::CONTEXTS / 64]);

fn cost(channel: Channel, payload: &[u8]) -> usize {
    if channel.is_metered() { payload.len() + OVERHEAD } else { 0 }
}

impl SetAside {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.channels.is_empty()
    }

    /// Returns whether that made its class overfull.
    pub fn push(&mut self, head: Head, payload: Vec<u8>) -> bool {
        let (channel, cost) = (head.channel, cost(head.channel, &payload));
        let queue = self.channels.entry(channel).or_default();
        if queue.is_empty() && channel.is_metered() && channel.class() == 0 {
            self.arrivals.get_mut(channel.context()).push_back(channel);
        }
        queue.push_back((head, payload));
        self.count(channel, |bytes| bytes + cost)
    }

    pub fn first(&self, channel: Channel) -> Option<&(Head, Vec<u8>)> {
        self.channels.get(&channel)?.front()
    }

    /// Returns whether its class has ceased to be overfull.
    pub fn pop(&mut self, channel: Channel) -> bool {
        let Some(queue) = self.channels.get_mut(&channel) else { return false };
        let cost = queue.pop_front().map_or(0, |(_, payload)| cost(channel, &payload));
        if queue.is_empty() {
            self.channels.remove(&channel);
            let arrivals = self.arrivals.get_mut(channel.context());
            while arrivals.pop_front_if(|first| !self.channels.contains_key(first)).is_some() {}
        }
        self.count(channel, |bytes| bytes - cost)
    }

    /// Returns whether the change crosses the limit.
    fn count(&mut self, channel: Channel, change: impl Fn(usize) -> usize) -> bool {
        let bytes = &mut self.bytes.get_mut(channel.context())[channel.class()];
        let before = std::mem::replace(bytes, change(*bytes));
        (before > MOST_BYTES) != (*bytes > MOST_BYTES)
    }

    /// The head of the oldest message of any collective call in a context.
    pub fn oldest_collective(&self, context: u16) -> Option<Head> {
        Some(self.first(*self.arrivals.get(context)?.front()?)?.0)
    }

    /// Frees all of a context, whose pauses stay as they are.
    pub fn close(&mut self, context: u16) {
        self.bytes.take(context);
        self.arrivals.take(context);
        self.channels.retain(|channel, _| channel.context() != context);
    }
}

impl Pauses {
    fn bit(&self, channel: Channel) -> (&AtomicU64, u64) {
        let index = 2 * usize::from(channel.context()) + channel.class();
        (&self.0[index / 64], 1 << (index % 64))
    }

    pub fn holds(&self, channel: Channel) -> bool {
        let (word, bit) = self.bit(channel);
        word.load(Relaxed) & bit != 0
    }

    pub fn set(&self, channel: Channel, is_paused: bool) {
        let (word, bit) = self.bit(channel);
        if is_paused {
            word.fetch_or(bit, Relaxed)
        } else {
            word.fetch_and(!bit, Relaxed)
        };
    }
}

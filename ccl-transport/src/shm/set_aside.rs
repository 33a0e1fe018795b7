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
        self.channels.entry(channel).or_default().push_back((head, payload));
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
        }
        self.count(channel, |bytes| bytes - cost)
    }

    /// Returns whether the change crosses the limit.
    fn count(&mut self, channel: Channel, change: impl Fn(usize) -> usize) -> bool {
        let bytes = &mut self.bytes.get_mut(channel.context())[channel.class()];
        let before = std::mem::replace(bytes, change(*bytes));
        (before > MOST_BYTES) != (*bytes > MOST_BYTES)
    }

    /// The first head of each channel, unless none is a collective's in this context.
    pub fn heads(&self, context: u16) -> impl Iterator<Item = Head> {
        let has_any = self.bytes.get(context).is_some_and(|bytes| bytes[0] > 0);
        has_any
            .then(|| self.channels.values())
            .into_iter()
            .flatten()
            .filter_map(|queue| Some(queue.front()?.0))
    }

    /// Frees all of a context, whose pauses stay as they are.
    pub fn close(&mut self, context: u16) {
        self.bytes.take(context);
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

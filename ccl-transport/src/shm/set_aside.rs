//! Messages that were moved out of a ring to let later ones through. They are older than any still in it.

use crate::Channel;
use crate::message::Head;
use std::collections::{HashMap, VecDeque};

/// How much of one class is kept before its sender is asked to start no further call.
const MOST_BYTES: usize = 4 << 20;

/// What keeping even an empty message costs.
const OVERHEAD: usize = 256;

#[derive(Default)]
pub struct SetAside {
    channels: HashMap<Channel, VecDeque<(Head, Vec<u8>)>>,
    /// By [`Channel::class`].
    bytes: [usize; 2],
}

fn cost(channel: Channel, payload: &[u8]) -> usize {
    if channel.is_metered() { payload.len() + OVERHEAD } else { 0 }
}

impl SetAside {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.channels.is_empty()
    }

    pub fn push(&mut self, head: Head, payload: Vec<u8>) {
        self.bytes[head.channel.class()] += cost(head.channel, &payload);
        self.channels.entry(head.channel).or_default().push_back((head, payload));
    }

    pub fn first(&self, channel: Channel) -> Option<&(Head, Vec<u8>)> {
        self.channels.get(&channel)?.front()
    }

    pub fn pop(&mut self, channel: Channel) {
        let Some(queue) = self.channels.get_mut(&channel) else { return };
        self.bytes[channel.class()] -= queue.pop_front().map_or(0, |(_, payload)| cost(channel, &payload));
        if queue.is_empty() {
            self.channels.remove(&channel);
        }
    }

    /// The first head of each channel, unless none is a collective's.
    pub fn heads(&self) -> impl Iterator<Item = Head> {
        let queues = (self.bytes[0] > 0).then(|| self.channels.values()).into_iter().flatten();
        queues.filter_map(|queue| Some(queue.front()?.0))
    }

    /// The classes of which too much is kept, as bits.
    pub fn overfull(&self) -> u32 {
        u32::from(self.bytes[0] > MOST_BYTES) | u32::from(self.bytes[1] > MOST_BYTES) << 1
    }
}

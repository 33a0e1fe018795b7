//! The receiving half of the links.

use super::{Link, Links};
use crate::Channel;
use crate::message::{Arrival, FIRST_LINE_BYTES, Form, Head, INLINE_BYTES, Message, Reply};
use crate::shm::lobby::Introduction;
use crate::shm::ring;
use crate::shm::slots::Slot;
use branches::prefetch_read_data;
use ccl_core::{Rank, Signature};
use std::mem::offset_of;

impl Links {
    /// Starts fetching the rest of the next message from `peer`, if `bytes` of payload take it past one cache
    /// line. Polled together, its lines arrive together.
    #[inline(always)]
    pub fn prefetch(&self, peer: Rank, bytes: usize) {
        if (FIRST_LINE_BYTES + 1..=INLINE_BYTES).contains(&bytes) {
            let incoming = &self.links[peer].incoming;
            let payload =
                incoming.address(incoming.oldest()).cast::<u8>().wrapping_add(offset_of!(Message, payload));
            (FIRST_LINE_BYTES..bytes)
                .step_by(64)
                .for_each(|offset| prefetch_read_data::<_, 0>(payload.wrapping_add(offset)));
        }
    }

    #[inline(always)]
    pub fn peek(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        let link = &self.links[peer];
        if !link.set_aside.is_empty()
            && let Some(arrival) = link.peek_set_aside(peer, channel)
        {
            return Some(arrival);
        }
        let (position, message) = link.incoming.find(|message| { message.head.channel } == channel)?;
        Some(self.arrival(peer, position, message))
    }

    #[inline(always)]
    fn arrival(&self, peer: Rank, position: u32, message: &Message) -> Arrival {
        let (head, word) = (message.head, message.word());
        let data = match head.form() {
            Form::Shown | Form::Given => self.segment.slot(Slot::from_word(word)),
            _ => message.payload.as_ptr(),
        };
        Arrival { peer, head, position: Some(position), word, data, bytes: head.bytes() }
    }

    #[inline(always)]
    pub fn consume(&mut self, arrival: Arrival) {
        let link = &mut self.links[arrival.peer];
        let Some(position) = arrival.position else { return self.consume_set_aside(arrival) };
        link.released_quietly += link.incoming.consume(position);
        if let Some(slot) = arrival.gift() {
            self.pool.accept(slot, arrival.peer);
        }
        // A sender that waits for a cell has a ringful of messages ahead of it, so it need not hear of each one.
        if link.released_quietly >= ring::CELLS / 4 || arrival.head.form() == Form::Shown {
            self.note_to_wake(arrival.peer);
        }
    }

    /// If the ring from `peer` is full, copies its messages out so that later ones can come, and returns true.
    ///
    /// Call it only for a peer whose message is awaited, and with no [`Arrival`] in hand.
    pub fn make_room(&mut self, peer: Rank) -> bool {
        self.links[peer].incoming.is_full() && self.empty_ring(peer)
    }

    /// The same however few messages wait.
    pub fn empty_ring(&mut self, peer: Rank) -> bool {
        let had_any = self.links[peer].incoming.find(|_| true).is_some();
        for _ in 0..ring::CELLS {
            let Some((position, message)) = self.links[peer].incoming.find(|_| true) else { break };
            let arrival @ Arrival { mut head, data, bytes, .. } = self.arrival(peer, position, message);
            let payload = match head.form() {
                Form::Inline | Form::Shown | Form::Given => {
                    head = Head::new(Form::Inline, bytes, head.channel, head.signature);
                    // SAFETY: the message is not consumed, so its payload is there and unchanging.
                    unsafe { std::slice::from_raw_parts(data, bytes) }.to_vec()
                }
                _ => arrival.word.to_ne_bytes().to_vec(),
            };
            let is_wanted = !self.closed.contains(&{ head.channel }.context());
            if is_wanted && self.links[peer].set_aside.push(head, payload) {
                self.pause(peer, head.channel, true);
            }
            self.consume(arrival);
        }
        had_any
    }

    /// Whether `arrival` is the only message from its sender, or the first, so that none was passed over.
    #[inline(always)]
    pub fn is_first(&self, arrival: &Arrival) -> bool {
        let link = &self.links[arrival.peer];
        arrival.position == Some(link.incoming.oldest()) && link.set_aside.is_empty()
    }

    pub fn stray(&self, peer: Rank, context: u16, call: u64) -> Option<(u64, Signature)> {
        let (link, stray) = (&self.links[peer], |head: Head| {
            Some((head.channel.call_before(context, call)?, head.signature))
        });
        let in_ring = link.incoming.find(|message| stray(message.head).is_some());
        in_ring
            .map(|(_, message)| message.head)
            .into_iter()
            .chain(link.set_aside.oldest_collective(context))
            .find_map(stray)
    }

    /// Starts fetching the head of the message after `arrival`, to have it by the time that this one is read.
    #[inline]
    pub(crate) fn prefetch_after(&self, arrival: &Arrival) {
        if let Some(position) = arrival.position {
            prefetch_read_data::<_, 0>(self.links[arrival.peer].incoming.address(position.wrapping_add(1)));
        }
    }

    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub(crate) unsafe fn read_loan(&self, loan: &Arrival, offset: usize, to: *mut u8, bytes: usize) -> bool {
        let lender = self.record(loan.peer);
        // SAFETY: the caller vouches for `to`.
        let read = |it: &Introduction| unsafe { it.process.read(loan.word as usize + offset, to, bytes) };
        lender.arrival.get().is_some_and(read) && !lender.has_given_up()
    }

    #[inline(always)]
    pub(crate) fn take_reply(&mut self, peer: Rank, channel: Channel) -> Option<Reply> {
        let arrival = self.peek(peer, channel)?;
        self.consume(arrival);
        let word = arrival.word as usize;
        Some(if arrival.head.form() == Form::Limit { Reply::Limit(word) } else { Reply::Borrowed(word) })
    }

    #[cold]
    fn consume_set_aside(&mut self, arrival: Arrival) {
        if self.links[arrival.peer].set_aside.pop(arrival.head.channel) {
            self.pause(arrival.peer, arrival.head.channel, false);
            self.note_to_wake(arrival.peer);
        }
    }

    fn pause(&mut self, peer: Rank, channel: Channel, is_paused: bool) {
        self.segment.pauses(peer, self.rank).set(channel, is_paused);
        let link = &mut self.links[peer];
        link.pauses = if is_paused { link.pauses + 1 } else { link.pauses - 1 };
        link.incoming.leave_note(link.pauses);
    }
}

impl Link {
    #[cold]
    fn peek_set_aside(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        let (head, payload) = self.set_aside.first(channel)?;
        let word = payload.first_chunk().copied().map_or(0, u64::from_ne_bytes);
        Some(Arrival { peer, head: *head, position: None, word, data: payload.as_ptr(), bytes: head.bytes() })
    }
}

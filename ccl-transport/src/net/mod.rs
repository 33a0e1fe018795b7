//! Links between ranks on different hosts.
//!
//! A message is one packet: a [header] and its payload. A [wire] carries packets, over [tcp] or as a fabric's
//! [packets]. The [inbox] puts them back in order and matches them to channels, and [credit] bounds what it holds.

mod credit;
pub mod dial;
pub mod header;
mod inbox;
pub mod interfaces;
mod packets;
mod pool;
mod tcp;
mod wire;

pub use packets::Packets;
pub use tcp::Tcp;
pub use wire::{Want, Wire};

use crate::message::{Arrival, Form, Head, Room, Space};
use crate::service::{Fate, Service};
use crate::{Channel, Label, Share};
use ccl_core::plan::Port;
use ccl_core::{Error, Rank, Signature};
use credit::Verdict;
use header::{Header, Kind};
use inbox::{Inbox, Payload};
use pool::Buffer;
use std::sync::Arc;
use std::time::Duration;

/// How long data may trail the news of its sender's end, where the wire can't tell that no more will come.
pub const TRAIL_OF_FAILED: Duration = Duration::from_millis(300);
const TRAIL_OF_LEFT: Duration = Duration::from_secs(2);

/// A rank's ends of its links to other hosts.
pub struct Links {
    wire: Box<dyn Wire>,
    inbox: Inbox,
    /// The buffer behind the space that is reserved.
    reserved: Option<Buffer>,
    service: Arc<Service>,
    name: String,
}

impl Links {
    pub fn new(wire: Box<dyn Wire>, name: String, service: Arc<Service>) -> Self {
        Self { wire, inbox: Inbox::new(service.directory().size()), reserved: None, service, name }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn ranks(&self) -> usize {
        self.inbox.ranks()
    }

    pub fn most_payload(&self) -> usize {
        self.wire.most_payload()
    }

    pub fn poll(&mut self) {
        self.wire.poll(&mut self.inbox);
        self.send_grants();
    }

    /// Whether any byte has moved since this was last asked. If so it wakes the rank's other threads.
    pub fn take_activity(&mut self) -> bool {
        let is_active = std::mem::take(&mut self.inbox.is_active);
        if is_active {
            self.service.ring();
        }
        is_active
    }

    pub fn has_room(&mut self, peer: Rank, channel: Channel) -> bool {
        if self.wire.has_room(peer, &mut self.inbox) {
            match self.inbox.credit(peer, channel).map_or(Verdict::Go, |credit| credit.ask(channel)) {
                Verdict::Go => return true,
                Verdict::Plead => self.send_bare(peer, Kind::Plea, channel),
                Verdict::Wait => self.drain(peer),
            }
        }
        false
    }

    pub fn reserve(&mut self, bytes: usize) -> Space {
        let data = self.reserved.insert(self.inbox.pool.take(bytes)).payload();
        Space {
            data,
            bytes,
            slot: None,
            kind: if self.wire.sends_in_place() { Room::Optional } else { Room::Warm },
        }
    }

    /// Sends what lies in `space`, which need not be one of [`reserve`](Self::reserve)'s.
    pub fn publish(&mut self, ports: &[Port], label: Label, space: Space) {
        for (index, port) in ports.iter().enumerate() {
            let is_last_use =
                |buffer: &mut Buffer| index == ports.len() - 1 && buffer.payload() == space.data;
            let payload = self.reserved.take_if(is_last_use).map_or(Payload::At(space.data), Payload::Pooled);
            let channel = label.channel.lane(port.lane);
            self.inbox.credit(port.peer, channel).into_iter().for_each(|it| it.spend(channel, space.bytes));
            // SAFETY: a space holds its bytes.
            unsafe { self.send(port.peer, Kind::Message, Label { channel, ..label }, payload, space.bytes) };
        }
        self.reserved.take().into_iter().for_each(|unused| self.inbox.pool.give(unused));
    }

    pub fn send_limit(&mut self, peer: Rank, channel: Channel, limit: usize) {
        let payload = Payload::Pooled(self.inbox.pool.copy(&limit.to_le_bytes()));
        // SAFETY: the payload is the word.
        unsafe { self.send(peer, Kind::Message, Label::bare(channel), payload, size_of::<usize>()) };
    }

    /// With `fetches`, it looks beyond what is in the inbox already.
    pub fn take_limit(&mut self, peer: Rank, channel: Channel, fetches: bool) -> Option<usize> {
        let want = Want { label: Label::bare(channel), bytes: 0, to: std::ptr::null_mut() };
        // SAFETY: no memory is offered.
        let arrival = if fetches { unsafe { self.fetch(peer, want) } } else { self.peek(peer, channel) }?;
        // SAFETY: even the smallest buffer holds a word.
        let limit = usize::from_le_bytes(unsafe { arrival.data.cast::<[u8; 8]>().read() });
        self.inbox.consume(peer, channel);
        Some(limit)
    }

    /// The first message on a channel among those that have been fetched.
    pub fn peek(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        let entry = self.inbox.tray(peer)?.first(channel)?;
        let bytes = entry.header.payload_bytes();
        let head = Head::new(Form::Remote, bytes, channel, entry.header.signature);
        Some(Arrival { peer, head, position: None, word: 0, data: entry.payload.data(), bytes })
    }

    /// # Safety
    /// As for [`Wire::receive`].
    pub unsafe fn fetch(&mut self, peer: Rank, want: Want) -> Option<Arrival> {
        self.peek(peer, want.label.channel).or_else(|| {
            // SAFETY: this function has the same terms.
            unsafe { self.wire.receive(peer, Some(want), &mut self.inbox) };
            self.send_grants();
            self.peek(peer, want.label.channel)
        })
    }

    /// Fetches all that `peer` has sent.
    pub fn drain(&mut self, peer: Rank) {
        // SAFETY: no memory is offered.
        unsafe { self.wire.receive(peer, None, &mut self.inbox) };
        self.send_grants();
    }

    pub fn consume(&mut self, arrival: Arrival) {
        self.inbox.consume(arrival.peer, arrival.head.channel);
        self.send_grants();
    }

    /// The channel and signature of the oldest collective message from `peer` that waits in a context.
    pub fn oldest_collective(&self, peer: Rank, context: u16) -> Option<(Channel, Signature)> {
        self.inbox.tray(peer)?.oldest_collective(context).map(|header| (header.channel, header.signature))
    }

    pub fn unsent(&self, call: Channel, share: Share, each: &mut dyn FnMut(Rank)) {
        let is_wanted = |to, channel: Channel| channel.call() == call && share.has(to, channel);
        self.wire.unsent(&is_wanted, &self.inbox, each);
    }

    pub fn flush(&mut self, call: Channel) -> bool {
        const POLLS: usize = 4;
        let is_flushed = (0..POLLS).any(|_| {
            let mut is_flushed = true;
            self.unsent(call, Share::All, &mut |_| is_flushed = false);
            if !is_flushed {
                self.poll();
            }
            is_flushed
        });
        self.take_activity();
        is_flushed
    }

    pub fn close(&mut self, context: u16) {
        self.inbox.close(context);
    }

    pub fn watch(&mut self, peers: &[Rank]) -> bool {
        self.wire.watch(peers, self.service.alarm(), &self.inbox)
    }

    pub fn fault(&self, peer: Rank, name: Rank) -> Option<String> {
        let mishap = || {
            self.inbox
                .mishap
                .as_ref()
                .filter(|_| self.lacks_claimed(peer) == Some(true))
                .map(Error::to_string)
        };
        let cause = self.inbox.tray(peer).and_then(|tray| tray.fault.clone()).or_else(mishap)?;
        Some(format!(
            "the link to {} over {} broke ({cause})",
            self.service.directory().describe_as(peer, name),
            self.name
        ))
    }

    /// See [`crate::Links::has_all_from`].
    pub fn has_all_from(&mut self, peer: Rank, waited: Duration) -> bool {
        let fate = self.service.bulletin().fate(peer).cloned();
        self.poll();
        self.drain(peer);
        let Some((fate, since)) = fate else { return self.lacks_claimed(peer) == Some(false) };
        let quiet = waited.min(since.elapsed());
        match (fate, self.wire.is_exhausted(peer, &self.inbox)) {
            (Fate::Unreachable(_), _) | (_, Some(true)) => true,
            (Fate::Failed { .. }, _) | (Fate::Died, None) => quiet >= TRAIL_OF_FAILED,
            (Fate::Left { .. }, None) => quiet >= TRAIL_OF_LEFT,
            (_, Some(false)) => quiet >= dial::SILENCE,
        }
    }

    /// Whether fewer packets have come from `peer` than it last said it had sent.
    fn lacks_claimed(&self, peer: Rank) -> Option<bool> {
        let received = self.inbox.tray(peer).map_or(0, |tray| tray.expected);
        Some((received.wrapping_sub(*self.service.bulletin().claims.get(&peer)?) as i32) < 0)
    }

    fn send_grants(&mut self) {
        while let Some((peer, channel)) = self.inbox.grants.pop() {
            self.send_bare(peer, Kind::Grant, channel.replies());
        }
    }

    fn send_bare(&mut self, peer: Rank, kind: Kind, channel: Channel) {
        let payload = Payload::Pooled(self.inbox.pool.take(0));
        // SAFETY: there is no payload.
        unsafe { self.send(peer, kind, Label::bare(channel), payload, 0) };
    }

    /// # Safety
    /// The payload must hold `bytes`.
    unsafe fn send(&mut self, peer: Rank, kind: Kind, label: Label, payload: Payload, bytes: usize) {
        let header = Header {
            bytes: bytes as u32,
            kind: kind as u8,
            next_rail: 0,
            source: self.service.directory().rank() as u16,
            number: self.service.next_packet(peer),
            freed: self
                .inbox
                .tray_mut(peer)
                .accounts
                .get_mut(label.channel.context())
                .credit
                .map(|credit| credit.freed()),
            reserved: 0,
            channel: label.channel,
            signature: label.signature,
        };
        // SAFETY: the caller vouches for the payload.
        unsafe { self.wire.send(peer, header, payload, &mut self.inbox) };
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        if !self.wire.close() {
            std::mem::forget(std::mem::take(&mut self.inbox.pool));
        }
    }
}

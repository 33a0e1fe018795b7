//! The packets that have come from the network and are not consumed yet, put back in order.

use super::credit::Credit;
use super::header::{Header, Kind};
use super::pool::{Buffer, Pool};
use crate::Channel;
use ccl_core::{Error, Rank};
use std::collections::{HashMap, VecDeque};

/// Where a packet's payload lies.
pub enum Payload {
    Pooled(Buffer),
    /// In memory of the caller's.
    At(*mut u8),
}

// SAFETY: the caller's memory is touched only during its call.
unsafe impl Send for Payload {}

impl Payload {
    #[inline]
    pub fn data(&self) -> *mut u8 {
        match self {
            Self::Pooled(buffer) => buffer.payload(),
            Self::At(data) => *data,
        }
    }

    #[inline]
    pub fn release(self, pool: &mut Pool) {
        if let Self::Pooled(buffer) = self {
            pool.give(buffer);
        }
    }
}

pub struct Entry {
    pub header: Header,
    pub payload: Payload,
}

/// All that concerns one peer, made when it is first needed.
#[derive(Default)]
pub struct Tray {
    /// By [`Channel::class`].
    pub credit: [Credit; 2],
    /// The number of the next packet in order, and the TCP connection that it comes on.
    pub expected: u32,
    pub expected_rail: usize,
    /// The call that the latest packet belonged to.
    pub latest_call: Option<Channel>,
    /// Why nothing more can be sent or received, if so.
    pub fault: Option<String>,
    /// By class, with replies last. Calls of a class are consumed in order, which keeps searches short.
    queues: [VecDeque<Entry>; 3],
    early: HashMap<u32, Entry>,
}

fn queue_of(channel: Channel) -> usize {
    if channel.is_reply() { 2 } else { channel.class() }
}

impl Tray {
    #[inline]
    pub fn first(&self, channel: Channel) -> Option<&Entry> {
        self.queues[queue_of(channel)].iter().find(|entry| entry.header.channel == channel)
    }

    /// The oldest waiting message of any collective call.
    pub fn oldest_collective(&self) -> Option<&Header> {
        self.queues[0].front().map(|entry| &entry.header)
    }
}

pub struct Inbox {
    pub pool: Pool,
    trays: Box<[Option<Box<Tray>>]>,
    /// The grants that are to be sent, each to a peer and for a channel's class.
    pub grants: Vec<(Rank, Channel)>,
    /// Whether any byte has moved since this was last cleared.
    pub is_active: bool,
    /// Why a packet of some peer was not received, if one wasn't.
    pub mishap: Option<Error>,
}

impl Inbox {
    pub fn new(ranks: usize) -> Self {
        Self {
            pool: Pool::default(),
            trays: (0..ranks).map(|_| None).collect(),
            grants: Vec::new(),
            is_active: false,
            mishap: None,
        }
    }

    pub fn ranks(&self) -> usize {
        self.trays.len()
    }

    #[inline]
    pub fn tray(&self, peer: Rank) -> Option<&Tray> {
        self.trays[peer].as_deref()
    }

    #[inline]
    pub fn tray_mut(&mut self, peer: Rank) -> &mut Tray {
        self.trays[peer].get_or_insert_default()
    }

    /// Keeps the first cause only.
    #[cold]
    pub fn break_off(&mut self, peer: Rank, cause: impl ToString) {
        self.tray_mut(peer).fault.get_or_insert_with(|| cause.to_string());
    }

    /// Takes a whole packet, whose header has been decoded.
    #[inline]
    pub fn deliver(&mut self, entry: Entry) {
        let peer = usize::from(entry.header.source);
        let tray = self.trays[peer].get_or_insert_default();
        if entry.header.number != tray.expected {
            tray.early.insert(entry.header.number, entry);
            return;
        }
        let mut next = Some(entry);
        while let Some(entry @ Entry { header, .. }) = next {
            (tray.expected, tray.expected_rail) = (header.number.wrapping_add(1), header.next_rail.into());
            tray.latest_call = Some(header.channel.call());
            tray.credit.iter_mut().zip(header.freed).for_each(|(credit, freed)| credit.hear_freed(freed));
            let credit = &mut tray.credit[header.channel.class()];
            match header.kind() {
                Kind::Message if header.channel.is_reply() => {}
                Kind::Message => credit.take(header.payload_bytes()),
                Kind::Plea => credit.hear_plea(),
                Kind::Grant => credit.hear_grant(),
            }
            self.grants.extend(credit.grants().then_some((peer, header.channel)));
            match header.kind() {
                Kind::Message => tray.queues[queue_of(header.channel)].push_back(entry),
                _ => entry.payload.release(&mut self.pool),
            }
            next = if tray.early.is_empty() { None } else { tray.early.remove(&tray.expected) };
        }
    }

    /// Finishes with the first message on a channel.
    #[inline]
    pub fn consume(&mut self, peer: Rank, channel: Channel) {
        let tray = self.trays[peer].get_or_insert_default();
        let queue = &mut tray.queues[queue_of(channel)];
        let index = queue.iter().position(|entry| entry.header.channel == channel);
        let Some(Entry { header, payload }) = index.and_then(|index| queue.remove(index)) else { return };
        payload.release(&mut self.pool);
        if !channel.is_reply() {
            let credit = &mut tray.credit[channel.class()];
            credit.free(header.payload_bytes());
            self.grants.extend(credit.grants().then_some((peer, channel)));
        }
    }
}

//! The packets that have come from the network and are not consumed yet, put back in order.

use super::credit::Credit;
use super::header::{Header, Kind};
use super::pool::{Buffer, Pool};
use crate::Channel;
use crate::by_context::ByContext;
use ccl_core::{Error, Rank};
use std::collections::{BTreeSet, HashMap, VecDeque};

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
    /// The number of the next packet in order, and the TCP connection that it comes on.
    pub expected: u32,
    pub expected_rail: usize,
    /// The call that the latest packet belonged to.
    pub latest_call: Option<Channel>,
    /// Why nothing more can be sent or received, if so.
    pub fault: Option<String>,
    pub accounts: ByContext<Account>,
    early: HashMap<u32, Entry>,
}

/// One communicator's part of a tray. So its messages neither use up another's credit, nor lengthen its searches.
#[derive(Default)]
pub struct Account {
    /// By [`Channel::class`].
    pub credit: [Credit; 2],
    /// By class, and last what is not metered. Calls of a class are consumed in order, which keeps searches short.
    queues: [VecDeque<Entry>; 3],
}

fn queue_of(channel: Channel) -> usize {
    if channel.is_metered() { channel.class() } else { 2 }
}

impl Account {
    /// Takes the next packet in order, and returns it unless it is a message.
    #[inline]
    fn enter(&mut self, entry: Entry, grants: &mut Vec<(Rank, Channel)>) -> Option<Entry> {
        let header = entry.header;
        self.credit.iter_mut().zip(header.freed).for_each(|(credit, freed)| credit.hear_freed(freed));
        let credit = &mut self.credit[header.channel.class()];
        match header.kind() {
            Kind::Message if header.channel.is_metered() => credit.take(header.payload_bytes()),
            Kind::Message => {}
            Kind::Plea => credit.hear_plea(),
            Kind::Grant => credit.hear_grant(),
        }
        grants.extend(credit.grants().then_some((header.source.into(), header.channel)));
        if header.kind() != Kind::Message {
            return Some(entry);
        }
        self.queues[queue_of(header.channel)].push_back(entry);
        None
    }
}

impl Tray {
    #[inline]
    pub fn first(&self, channel: Channel) -> Option<&Entry> {
        let queue = &self.accounts.get(channel.context())?.queues[queue_of(channel)];
        queue.iter().find(|entry| entry.header.channel == channel)
    }

    /// The oldest waiting message of any collective call in a context.
    pub fn oldest_collective(&self, context: u16) -> Option<&Header> {
        self.accounts.get(context)?.queues[0].front().map(|entry| &entry.header)
    }
}

pub struct Inbox {
    pub pool: Pool,
    trays: Box<[Option<Box<Tray>>]>,
    /// The contexts that this rank has left. What comes for them is dropped, and gets no grant.
    closed: BTreeSet<u16>,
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
            closed: BTreeSet::new(),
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

    /// The credit with `peer` that a channel's messages take, if they take any.
    #[inline]
    pub fn credit(&mut self, peer: Rank, channel: Channel) -> Option<&mut Credit> {
        let account = self.tray_mut(peer).accounts.get_mut(channel.context());
        channel.is_metered().then(|| &mut account.credit[channel.class()])
    }

    /// Frees all that is kept for a context, now and later.
    pub fn close(&mut self, context: u16) {
        self.closed.insert(context);
        for tray in self.trays.iter_mut().flatten() {
            let entries = tray.accounts.take(context).queues.into_iter().flatten();
            entries.for_each(|entry| entry.payload.release(&mut self.pool));
        }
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
            let unkept = match header.channel.context() {
                context if self.closed.contains(&context) => Some(entry),
                context => tray.accounts.get_mut(context).enter(entry, &mut self.grants),
            };
            unkept.into_iter().for_each(|entry| entry.payload.release(&mut self.pool));
            next = if tray.early.is_empty() { None } else { tray.early.remove(&tray.expected) };
        }
    }

    /// Finishes with the first message on a channel.
    #[inline]
    pub fn consume(&mut self, peer: Rank, channel: Channel) {
        let account = self.trays[peer].get_or_insert_default().accounts.get_mut(channel.context());
        let queue = &mut account.queues[queue_of(channel)];
        let index = queue.iter().position(|entry| entry.header.channel == channel);
        let Some(Entry { header, payload }) = index.and_then(|index| queue.remove(index)) else { return };
        payload.release(&mut self.pool);
        if channel.is_metered() {
            let credit = &mut account.credit[channel.class()];
            credit.free(header.payload_bytes());
            self.grants.extend(credit.grants().then_some((peer, channel)));
        }
    }
}

//! Packets over a [fabric](crate::fabric), through memory that is registered with it.
//!
//! The caller's buffers are never registered, so no NIC can touch them once a call has returned or failed. A few
//! receives are posted for all peers together, so memory does not grow with the ranks.

use super::header::{HEADER_BYTES, Header, MOST_PAYLOAD};
use super::inbox::{Entry, Inbox, Payload};
use super::pool::{Buffer, Pool};
use super::wire::{Want, Wire};
use crate::Channel;
use crate::fabric::{Completion, Endpoint, Packet, Wait};
use crate::service::Alarm;
use ccl_core::{Error, Rank, Result};
use std::collections::VecDeque;

/// The receives posted on each endpoint. The library keeps what comes beyond them. They fill in turn, so where this
/// core does the copying, few stay in its cache. A NIC that does it needs enough to keep busy.
const RECEIVES_BY_CPU: usize = 2;
const RECEIVES_BY_NIC: usize = 16;

const MOST_SENDS: usize = 256;

/// The most packets on their way to one peer, so that one which is late can't take every send.
const SENDS_TO_ONE: u32 = 16;

pub struct Packets {
    rails: Vec<Rail>,
    turn: usize,
    most_payload: usize,
    /// For each peer, the packets that are posted or waiting.
    on_way: Box<[u32]>,
    /// The packets that no endpoint has taken yet.
    waiting: VecDeque<Outgoing>,
    completions: Vec<Completion>,
}

/// One NIC.
struct Rail {
    endpoint: Box<dyn Endpoint>,
    /// How many of the pool's chunks it knows.
    registered: usize,
    /// By ticket.
    sends: Vec<Option<Outgoing>>,
    free_tickets: Vec<usize>,
    /// By ticket, where posted.
    receives: Vec<Option<Buffer>>,
}

struct Outgoing {
    peer: Rank,
    buffer: Buffer,
    bytes: usize,
    channel: Channel,
}

impl Rail {
    fn packet(&mut self, buffer: &Buffer, bytes: usize, ticket: usize, pool: &mut Pool) -> Result<Packet> {
        while self.registered <= buffer.chunk as usize {
            let (memory, length) = pool.chunk(self.registered);
            // SAFETY: the links close the wire before they drop the pool.
            unsafe { self.endpoint.register(memory, length) }?;
            self.registered += 1;
        }
        Ok(Packet { data: buffer.packet(), bytes, region: buffer.chunk as usize, ticket })
    }

    /// Returns the packet if it has to wait.
    fn send(&mut self, outgoing: Outgoing, inbox: &mut Inbox) -> Option<Outgoing> {
        let is_broken = inbox.tray_mut(outgoing.peer).fault.is_some();
        let Some(&ticket) = self.free_tickets.last().filter(|_| !is_broken) else { return Some(outgoing) };
        let packet = self.packet(&outgoing.buffer, outgoing.bytes, ticket, &mut inbox.pool);
        // SAFETY: the buffer is kept under its ticket until the completion.
        match packet.and_then(|packet| unsafe { self.endpoint.send(outgoing.peer, packet) }) {
            Ok(true) => {
                self.free_tickets.pop();
                self.sends[ticket].replace(outgoing)
            }
            Ok(false) => Some(outgoing),
            Err(error) => {
                inbox.break_off(outgoing.peer, error);
                Some(outgoing)
            }
        }
    }

    fn post_receives(&mut self, most_payload: usize, pool: &mut Pool) -> Result<()> {
        while let Some(ticket) = self.receives.iter().position(Option::is_none) {
            let buffer = pool.take(most_payload);
            let room = self.packet(&buffer, HEADER_BYTES + most_payload, ticket, pool)?;
            // SAFETY: likewise.
            if !unsafe { self.endpoint.receive(room) }? {
                pool.give(buffer);
                break;
            }
            self.receives[ticket] = Some(buffer);
        }
        Ok(())
    }
}

impl Packets {
    pub fn new(endpoints: Vec<Box<dyn Endpoint>>, ranks: usize, is_rdma: bool) -> Self {
        let receives = if is_rdma { RECEIVES_BY_NIC } else { RECEIVES_BY_CPU };
        let longest = endpoints.iter().map(|endpoint| endpoint.limits().packet_bytes).min().unwrap_or(0);
        let rail = |endpoint: Box<dyn Endpoint>| {
            let (sends, receives) =
                (endpoint.limits().sends.min(MOST_SENDS), endpoint.limits().receives.min(receives));
            let (free_tickets, receives) =
                ((0..sends).rev().collect(), (0..receives).map(|_| None).collect());
            Rail {
                endpoint,
                registered: 0,
                sends: (0..sends).map(|_| None).collect(),
                free_tickets,
                receives,
            }
        };
        Self {
            rails: endpoints.into_iter().map(rail).collect(),
            turn: 0,

            most_payload: longest.saturating_sub(HEADER_BYTES).min(MOST_PAYLOAD) / 64 * 64,
            on_way: vec![0; ranks].into(),
            waiting: VecDeque::new(),
            completions: Vec::new(),
        }
    }

    fn post(&mut self, outgoing: Outgoing, inbox: &mut Inbox) {
        self.turn = (self.turn + 1) % self.rails.len();
        self.waiting.extend(self.rails[self.turn].send(outgoing, inbox));
    }

    fn poll_rail(&mut self, rail: usize, inbox: &mut Inbox) -> Result<()> {
        let rail = &mut self.rails[rail];
        // Receives are posted again only now, after the last packets have been acted on.
        rail.post_receives(self.most_payload, &mut inbox.pool)?;
        rail.endpoint.poll(&mut self.completions)?;
        inbox.is_active |= !self.completions.is_empty();
        for completion in self.completions.drain(..) {
            let (Completion::Sent { ticket } | Completion::NotSent { ticket, .. }) = completion else {
                take_received(completion, &mut rail.receives, self.most_payload, inbox)?;
                continue;
            };
            let outgoing = rail.sends[ticket].take().expect("only a posted send completes");
            rail.free_tickets.push(ticket);
            if let Completion::NotSent { error, .. } = completion {
                inbox.break_off(outgoing.peer, error);
                // It stays unsent, so that its call cannot succeed.
                self.waiting.push_back(outgoing);
            } else {
                self.on_way[outgoing.peer] -= 1;
                inbox.pool.give(outgoing.buffer);
            }
        }
        Ok(())
    }
}

fn take_received(
    completion: Completion,
    receives: &mut [Option<Buffer>],
    room: usize,
    inbox: &mut Inbox,
) -> Result<()> {
    let (Completion::Received { ticket, .. } | Completion::NotReceived { ticket, .. }) = completion else {
        return Ok(());
    };
    let buffer = receives[ticket].take().expect("only a posted receive completes");
    let Completion::Received { bytes, .. } = completion else {
        // It leaves a gap in its sender's numbers. If that sender has not died, this is what explains the wait.
        inbox.mishap =
            if let Completion::NotReceived { error, .. } = completion { Some(error) } else { None };
        inbox.pool.give(buffer);
        return Ok(());
    };
    // SAFETY: the buffer has room for a header, whatever came.
    let header = Header::decode(unsafe { &*buffer.packet().cast() }, inbox.ranks());
    let header = header.ok().filter(|header| HEADER_BYTES + header.payload_bytes() == bytes);
    let header = header.ok_or_else(|| Error::system("use the fabric", "a malformed packet came"))?;
    // A short packet may wait long, and must not hold a whole buffer meanwhile.
    let payload = if header.payload_bytes() < room / 16 {
        // SAFETY: so many bytes came.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.payload(), header.payload_bytes()) };
        let copy = inbox.pool.copy(bytes);
        inbox.pool.give(buffer);
        copy
    } else {
        buffer
    };
    inbox.deliver(Entry { header, payload: Payload::Pooled(payload) });
    Ok(())
}

impl Wire for Packets {
    fn most_payload(&self) -> usize {
        self.most_payload
    }

    fn poll(&mut self, inbox: &mut Inbox) {
        for rail in 0..self.rails.len() {
            if let Err(error) = self.poll_rail(rail, inbox) {
                (0..inbox.ranks()).for_each(|peer| inbox.break_off(peer, &error));
            }
        }
        for _ in 0..self.waiting.len() {
            let outgoing = self.waiting.pop_front().expect("posting puts back no more than it took");
            self.post(outgoing, inbox);
        }
    }

    fn has_room(&mut self, peer: Rank, _: &mut Inbox) -> bool {
        self.on_way[peer] < SENDS_TO_ONE
    }

    unsafe fn send(&mut self, peer: Rank, header: Header, payload: Payload, inbox: &mut Inbox) {
        let mut buffer = match payload {
            Payload::Pooled(buffer) => buffer,
            Payload::At(data) => {
                // SAFETY: the caller vouches for the payload.
                inbox.pool.copy(unsafe { std::slice::from_raw_parts(data, header.payload_bytes()) })
            }
        };
        buffer.write_header(header);
        self.on_way[peer] += 1;
        self.post(
            Outgoing { peer, buffer, bytes: HEADER_BYTES + header.payload_bytes(), channel: header.channel },
            inbox,
        );
    }

    /// A poll has fetched all there is.
    unsafe fn receive(&mut self, _: Rank, _: Option<Want>, _: &mut Inbox) {}

    fn unsent(&self, is_wanted: &dyn Fn(Rank, Channel) -> bool, _: &Inbox, each: &mut dyn FnMut(Rank)) {
        let posted = self
            .rails
            .iter()
            .flat_map(|rail| rail.sends.iter().flatten().take(rail.sends.len() - rail.free_tickets.len()));
        posted.chain(&self.waiting).filter(|it| is_wanted(it.peer, it.channel)).for_each(|it| each(it.peer));
    }

    fn watch(&mut self, _: &[Rank], alarm: &Alarm, _: &Inbox) -> bool {
        let set = |rail: &mut Rail| matches!(rail.endpoint.wait(), Wait::Readable(signal) if alarm.set(signal, true, false));
        self.waiting.is_empty() && self.rails.iter_mut().all(set)
    }

    fn is_exhausted(&self, _: Rank, _: &Inbox) -> Option<bool> {
        None
    }

    fn close(&mut self) -> bool {
        self.rails.drain(..).fold(true, |all, rail| rail.endpoint.close() & all)
    }
}

//! Packets over TCP, through connections that are made when a rank first sends to another.
//!
//! A payload goes to the kernel from where it lies. Two ranks may have several connections, or *rails*, which take
//! turns. Each packet names the rail of the next, so a receiver always has just one socket to ask.

#[cfg(test)]
mod fuzz;
mod reader;

use super::header::{HEADER_BYTES, Header, Kind, MOST_PAYLOAD};
use super::inbox::{Inbox, Payload};
use super::pool::Buffer;
use super::wire::{Want, Wire};
use crate::Channel;
use crate::fork::Private;
use crate::service::{Alarm, Delivery, Service};
use ccl_core::Rank;
use reader::Reader;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags};
use std::cell::Cell;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::slice;
use std::sync::Arc;

/// A rail's turn lasts for this many bytes. Short messages in a row then share acknowledgements.
const TURN_BYTES: usize = 32 << 10;

/// Up to this length, copying a payload behind its header is cheaper than telling the kernel of two pieces.
const JOINED_BYTES: usize = 4 << 10;

const FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct Tcp {
    links: Box<[Option<Box<Link>>]>,
    /// The peers whose links have unsent packets.
    backlogged: Vec<Rank>,
    /// The peers whose links may have an [`unseen`](Link::unseen) call.
    written: Vec<Rank>,
    /// Counts the polls.
    round: u64,
    service: Arc<Service>,
}

struct Link {
    rails: Box<[Rail]>,
    /// How many rails are not connected yet, and whether this rank has asked for them.
    missing: usize,
    has_called: bool,
    /// The rail whose turn it is, and what it has carried in this turn.
    turn: (usize, usize),
    unsent: VecDeque<Unsent>,
    /// By class, the last call that wrote, until its bytes are seen to have left this host.
    ///
    /// The kernel soon drops what an exited process left for a peer that isn't reading, so a call waits for that.
    unseen: [Cell<Option<Channel>>; 2],
    is_listed: bool,
}

#[derive(Default)]
struct Rail {
    socket: Option<Private<TcpStream>>,
    reader: Reader,
    /// Whether nothing more can be read from it.
    has_ended: bool,
}

/// A packet that the kernel has not taken whole.
struct Unsent {
    rail: usize,
    buffer: Buffer,
    left: std::ops::Range<usize>,
    channel: Channel,
}

impl Tcp {
    pub fn new(service: Arc<Service>) -> Self {
        let links = (0..service.directory().size()).map(|_| None).collect();
        Self { links, backlogged: Vec::new(), written: Vec::new(), round: 1, service }
    }

    fn link(&mut self, peer: Rank) -> &mut Link {
        self.links[peer].get_or_insert_with(|| {
            let rails: Box<[_]> =
                (0..self.service.directory().rails(peer)).map(|_| Rail::default()).collect();
            Box::new(Link {
                missing: rails.len(),
                rails,
                has_called: false,
                turn: (0, 0),
                unsent: VecDeque::new(),
                unseen: Default::default(),
                is_listed: false,
            })
        })
    }
}

impl Link {
    /// How many bytes a rail took now. After a failure it takes none, so that the call waits and is examined.
    fn write(&self, rail: usize, pieces: &[IoSlice], peer: Rank, inbox: &mut Inbox) -> usize {
        let Some(socket) = &self.rails[rail].socket else { return 0 };
        let outcome = match pieces {
            [whole] => rustix::net::send(&**socket, whole, FLAGS),
            _ => rustix::net::sendmsg(&**socket, pieces, &mut SendAncillaryBuffer::default(), FLAGS),
        };
        outcome.unwrap_or_else(|error| {
            if error != Errno::AGAIN && error != Errno::INTR {
                inbox.break_off(peer, error);
            }
            0
        })
    }

    /// Whether the kernel has yet to transmit some of what it has taken.
    fn is_held_back(&self) -> bool {
        self.rails.iter().filter_map(|rail| rail.socket.as_ref()).any(|socket| {
            let mut bytes: libc::c_int = 0;
            // SAFETY: the request writes one integer.
            unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &mut bytes) == 0 && bytes > 0 }
        })
    }

    fn has_unseen(&self) -> bool {
        self.unseen.iter().any(|call| call.get().is_some())
    }

    /// Returns whether anything is left.
    fn flush(&mut self, peer: Rank, inbox: &mut Inbox) -> bool {
        while let Some(Unsent { rail, buffer, left, .. }) = self.unsent.front() {
            // SAFETY: the buffer holds the packet, which ends where `left` does.
            let rest = unsafe { slice::from_raw_parts(buffer.packet().add(left.start), left.len()) };
            let written = self.write(*rail, &[IoSlice::new(rest)], peer, inbox);
            inbox.is_active |= written > 0;
            self.unsent[0].left.start += written;
            let Some(sent) = self.unsent.pop_front_if(|unsent| unsent.left.is_empty()) else { return true };
            inbox.pool.give(sent.buffer);
        }
        false
    }
}

impl Wire for Tcp {
    fn most_payload(&self) -> usize {
        MOST_PAYLOAD
    }

    fn sends_in_place(&self) -> bool {
        true
    }

    fn poll(&mut self, inbox: &mut Inbox) {
        self.round += 1;
        for Delivery { peer, rail, socket } in self.service.take_deliveries() {
            let link = self.link(peer);
            match socket {
                Ok(socket) => (link.rails[rail].socket, link.missing) = (Some(socket), link.missing - 1),
                Err(cause) => {
                    link.rails[rail].has_ended = true;
                    inbox.break_off(peer, cause);
                }
            }
            inbox.is_active = true;
        }
        self.written.retain(|&peer| {
            self.links[peer].as_mut().is_some_and(|link| {
                link.is_listed = link.has_unseen();
                link.is_listed
            })
        });
        self.backlogged.retain(|&peer| self.links[peer].as_mut().is_some_and(|link| link.flush(peer, inbox)));
    }

    fn has_room(&mut self, peer: Rank, _: &mut Inbox) -> bool {
        let link = self.link(peer);
        let has_room = link.missing == 0 && link.unsent.is_empty();
        if link.missing > 0 && !std::mem::replace(&mut link.has_called, true) {
            self.service.connect(peer);
        }
        has_room
    }

    unsafe fn send(&mut self, peer: Rank, mut header: Header, payload: Payload, inbox: &mut Inbox) {
        // The other packets go to a peer that is waiting for them, or that this rank then waits for.
        if header.kind() == Kind::Message && !header.channel.is_reply() {
            let link = self.link(peer);
            link.unseen[header.channel.class()].set(Some(header.channel.call()));
            if !std::mem::replace(&mut link.is_listed, true) {
                self.written.push(peer);
            }
        }
        let (link, total) = (self.link(peer), HEADER_BYTES + header.payload_bytes());
        let (rail, carried) = link.turn;
        link.turn = if carried + total < TURN_BYTES {
            (rail, carried + total)
        } else {
            ((rail + 1) % link.rails.len(), 0)
        };
        header.next_rail = link.turn.0 as u8;
        // SAFETY: the caller vouches for the payload.
        let data = unsafe { slice::from_raw_parts(payload.data(), header.payload_bytes()) };
        let is_next = link.unsent.is_empty();
        let (mut buffer, mut written) = match payload {
            Payload::Pooled(buffer) => (buffer, None),
            Payload::At(_) if data.len() <= JOINED_BYTES || !is_next => (inbox.pool.copy(data), None),
            Payload::At(_) => {
                let written =
                    link.write(rail, &[bytemuck::bytes_of(&header), data].map(IoSlice::new), peer, inbox);
                if written == total {
                    return;
                }
                let (buffer, taken) = (inbox.pool.take(data.len()), written.saturating_sub(HEADER_BYTES));
                // SAFETY: the buffer has room for the whole payload.
                unsafe {
                    buffer
                        .payload()
                        .add(taken)
                        .copy_from_nonoverlapping(data[taken..].as_ptr(), data.len() - taken)
                };
                (buffer, Some(written))
            }
        };
        buffer.write_header(header);
        if written.is_none() && is_next {
            // SAFETY: the buffer now holds the whole packet.
            let packet = unsafe { slice::from_raw_parts(buffer.packet(), total) };
            written = Some(link.write(rail, &[IoSlice::new(packet)], peer, inbox));
        }
        if written == Some(total) {
            return inbox.pool.give(buffer);
        }
        link.unsent.push_back(Unsent {
            rail,
            buffer,
            left: written.unwrap_or(0)..total,
            channel: header.channel,
        });
        self.backlogged.extend(is_next.then_some(peer));
    }

    unsafe fn receive(&mut self, peer: Rank, want: Option<Want>, inbox: &mut Inbox) {
        let Some(link) = &mut self.links[peer] else { return };
        while want.is_none_or(|want| inbox.tray_mut(peer).first(want.label.channel).is_none()) {
            let Some(rail) = link.rails.get_mut(inbox.tray_mut(peer).expected_rail) else {
                return inbox.break_off(peer, "it named a connection that does not exist");
            };
            let Rail { socket: Some(socket), reader, has_ended: false } = rail else { return };
            // SAFETY: the caller vouches for the wanted memory.
            match unsafe { reader.read(socket.as_fd(), peer, want, self.round, inbox) } {
                Ok(true) => inbox.is_active = true,
                Ok(false) => return,
                Err(cause) => {
                    rail.has_ended = true;
                    return inbox.break_off(peer, cause);
                }
            }
        }
    }

    fn unsent(&self, is_wanted: &dyn Fn(Rank, Channel) -> bool, inbox: &Inbox, each: &mut dyn FnMut(Rank)) {
        let link_of = |&peer: &Rank| Some((peer, self.links[peer].as_ref()?));
        for (peer, link) in self.backlogged.iter().filter_map(link_of) {
            link.unsent.iter().filter(|it| is_wanted(peer, it.channel)).for_each(|_| each(peer));
        }
        for (peer, link) in self.written.iter().filter_map(link_of) {
            for (unseen, call) in link
                .unseen
                .iter()
                .filter_map(|it| Some((it, it.get().filter(|&call| is_wanted(peer, call))?)))
            {
                // A peer that has sent in the same collective is reading, which spares most calls the question.
                let is_read =
                    call.class() == 0 && inbox.tray(peer).is_some_and(|it| it.latest_call == Some(call));
                if !is_read && link.is_held_back() {
                    each(peer);
                } else if link.unsent.is_empty() {
                    unseen.set(None);
                }
            }
        }
    }

    fn watch(&mut self, peers: &[Rank], alarm: &Alarm, inbox: &Inbox) -> bool {
        let mut is_set = true;
        for (&peer, link) in peers.iter().filter_map(|peer| Some((peer, self.links[*peer].as_ref()?))) {
            let Some(tray) = inbox.tray(peer).filter(|tray| tray.fault.is_none()) else { continue };
            // Nothing signals that the kernel has sent what it held back.
            is_set &= !link.has_unseen();
            let writing = link.unsent.front().map(|unsent| unsent.rail);
            for rail in [tray.expected_rail].into_iter().chain(writing) {
                let socket = link.rails.get(rail).and_then(|rail| rail.socket.as_ref());
                is_set &= socket.is_none_or(|socket| {
                    alarm.set(socket.as_fd(), rail == tray.expected_rail, writing == Some(rail))
                });
            }
        }
        is_set
    }

    fn is_exhausted(&self, peer: Rank, inbox: &Inbox) -> Option<bool> {
        let Some(link) = &self.links[peer] else { return Some(true) };
        // A peer sends only once all rails are up, and those that it called for were delivered before it knew.
        let never_sent = link.missing > 0 && !link.has_called;
        let rail = link.rails.get(inbox.tray(peer).map_or(0, |tray| tray.expected_rail));
        Some(never_sent || rail.is_none_or(|rail| rail.has_ended))
    }
}

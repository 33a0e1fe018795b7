//! The connections to one peer.

use super::reader::Reader;
use crate::Channel;
use crate::fork::Private;
use crate::net::header::{HEADER_BYTES, Header, Kind};
use crate::net::inbox::{Inbox, Payload};
use crate::net::pool::Buffer;
use crate::net::wire::Want;
use crate::service::Alarm;
use ccl_core::Rank;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags};
use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::slice;

/// A rail's turn lasts for this many bytes. Short messages in a row then share acknowledgements.
const TURN_BYTES: usize = 32 << 10;

/// Up to this length, copying a payload behind its header is cheaper than telling the kernel of two pieces.
const JOINED_BYTES: usize = 4 << 10;

const FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

pub struct Link {
    peer: Rank,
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
    /// Whether the wire counts it as busy.
    pub is_listed: bool,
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

impl Link {
    pub fn new(peer: Rank, rails: usize) -> Self {
        let (unsent, unseen) = Default::default();
        let (missing, rails) = (rails, (0..rails).map(|_| Rail::default()).collect());
        Self { peer, rails, missing, has_called: false, turn: (0, 0), unsent, unseen, is_listed: false }
    }

    pub fn connect(&mut self, rail: usize, socket: io::Result<Private<TcpStream>>, inbox: &mut Inbox) {
        match socket {
            Ok(socket) => (self.rails[rail].socket, self.missing) = (Some(socket), self.missing - 1),
            Err(cause) => {
                self.rails[rail].has_ended = true;
                inbox.break_off(self.peer, cause);
            }
        }
    }

    /// True once, if connections are missing.
    pub fn must_call(&mut self) -> bool {
        self.missing > 0 && !std::mem::replace(&mut self.has_called, true)
    }

    pub fn has_room(&self) -> bool {
        self.missing == 0 && self.unsent.is_empty()
    }

    /// # Safety
    /// The payload must be as long as the header says.
    #[inline]
    pub unsafe fn send(&mut self, mut header: Header, payload: Payload, inbox: &mut Inbox) {
        // The other packets go to a peer that is waiting for them, or that this rank then waits for.
        if header.kind() == Kind::Message && !header.channel.is_reply() {
            self.unseen[header.channel.class()].set(Some(header.channel.call()));
        }
        let total = HEADER_BYTES + header.payload_bytes();
        let (rail, carried) = self.turn;
        self.turn = if carried + total < TURN_BYTES {
            (rail, carried + total)
        } else {
            ((rail + 1) % self.rails.len(), 0)
        };
        header.next_rail = self.turn.0 as u8;
        // SAFETY: the caller vouches for the payload.
        let data = unsafe { slice::from_raw_parts(payload.data(), header.payload_bytes()) };
        let is_next = self.unsent.is_empty();
        let (mut buffer, mut written) = match payload {
            Payload::Pooled(buffer) => (buffer, None),
            Payload::At(_) if data.len() <= JOINED_BYTES || !is_next => (inbox.pool.copy(data), None),
            Payload::At(_) => {
                let written = self.write(rail, &[bytemuck::bytes_of(&header), data].map(IoSlice::new), inbox);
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
            written = Some(self.write(rail, &[IoSlice::new(packet)], inbox));
        }
        if written == Some(total) {
            return inbox.pool.give(buffer);
        }
        self.unsent.push_back(Unsent {
            rail,
            buffer,
            left: written.unwrap_or(0)..total,
            channel: header.channel,
        });
    }

    /// # Safety
    /// As for [`Wire::receive`](crate::net::Wire::receive).
    #[inline]
    pub unsafe fn receive(&mut self, want: Option<Want>, round: u64, inbox: &mut Inbox) {
        let peer = self.peer;
        while want.is_none_or(|want| inbox.tray_mut(peer).first(want.label.channel).is_none()) {
            let Some(rail) = self.rails.get_mut(inbox.tray_mut(peer).expected_rail) else {
                return inbox.break_off(peer, "it named a connection that does not exist");
            };
            let Rail { socket: Some(socket), reader, has_ended: false } = rail else { return };
            // SAFETY: the caller vouches for the wanted memory.
            match unsafe { reader.read(socket.as_fd(), peer, want, round, inbox) } {
                Ok(true) => inbox.is_active = true,
                Ok(false) => return,
                Err(cause) => {
                    rail.has_ended = true;
                    return inbox.break_off(peer, cause);
                }
            }
        }
    }

    /// Whether a packet on a wanted channel still needs this rank, before it is sure to arrive.
    #[inline]
    pub fn holds(&self, is_wanted: impl Fn(Channel) -> bool, inbox: &Inbox) -> bool {
        let is_held = |unseen: &Cell<Option<Channel>>| {
            let Some(call) = unseen.get().filter(|&call| is_wanted(call)) else { return false };
            // A peer that has sent in the same collective is reading, which spares most calls the question.
            let is_read =
                call.class() == 0 && inbox.tray(self.peer).is_some_and(|it| it.latest_call == Some(call));
            let is_held = !is_read && self.is_held_back();
            unseen.set(is_held.then_some(call));
            is_held
        };
        self.unsent.iter().any(|it| is_wanted(it.channel)) || self.unseen.iter().any(is_held)
    }

    /// Sets the alarm. Returns false if that may miss something.
    pub fn watch(&self, alarm: &Alarm, inbox: &Inbox) -> bool {
        let Some(tray) = inbox.tray(self.peer).filter(|tray| tray.fault.is_none()) else { return true };
        let (reading, writing) = (tray.expected_rail, self.unsent.front().map(|unsent| unsent.rail));
        let set = |rail: usize| {
            let socket = self.rails.get(rail).and_then(|rail| rail.socket.as_ref());
            socket.is_none_or(|socket| alarm.set(socket.as_fd(), rail == reading, writing == Some(rail)))
        };
        // Nothing signals that the kernel has sent what it held back.
        [reading].into_iter().chain(writing).all(set) && (writing.is_some() || !self.has_unseen())
    }

    /// Whether all has come that the peer, which has gone, ever sent.
    pub fn is_exhausted(&self, inbox: &Inbox) -> bool {
        // A peer sends only once all rails are up, and those that it called for were delivered before it knew.
        let never_sent = self.missing > 0 && !self.has_called;
        let rail = self.rails.get(inbox.tray(self.peer).map_or(0, |tray| tray.expected_rail));
        never_sent || rail.is_none_or(|rail| rail.has_ended)
    }

    /// How many bytes a rail took now. After a failure it takes none, so that the call waits and is examined.
    fn write(&self, rail: usize, pieces: &[IoSlice], inbox: &mut Inbox) -> usize {
        let Some(socket) = &self.rails[rail].socket else { return 0 };
        let outcome = match pieces {
            [whole] => rustix::net::send(&**socket, whole, FLAGS),
            _ => rustix::net::sendmsg(&**socket, pieces, &mut SendAncillaryBuffer::default(), FLAGS),
        };
        outcome.unwrap_or_else(|error| {
            if error != Errno::AGAIN && error != Errno::INTR {
                inbox.break_off(self.peer, error);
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

    pub fn has_unseen(&self) -> bool {
        self.unseen.iter().any(|call| call.get().is_some())
    }

    /// Returns whether anything is left.
    pub fn flush(&mut self, inbox: &mut Inbox) -> bool {
        while let Some(Unsent { rail, buffer, left, .. }) = self.unsent.front() {
            // SAFETY: the buffer holds the packet, which ends where `left` does.
            let rest = unsafe { slice::from_raw_parts(buffer.packet().add(left.start), left.len()) };
            let written = self.write(*rail, &[IoSlice::new(rest)], inbox);
            inbox.is_active |= written > 0;
            self.unsent[0].left.start += written;
            let Some(sent) = self.unsent.pop_front_if(|unsent| unsent.left.is_empty()) else { return true };
            inbox.pool.give(sent.buffer);
        }
        false
    }
}

//! Cutting one connection's bytes into packets.
//!
//! A packet is read straight to where it belongs: into the receiver's own buffer if it is long and only has to be
//! stored, and otherwise into memory that stays in the cache. The next packet is usually the wanted one, so unless it
//! is long, one system call reads its header and payload together. Only a wrong guess costs a copy.

use crate::net::header::{HEADER_BYTES, Header, Kind};
use crate::net::inbox::{Entry, Inbox, Payload};
use crate::net::wire::Want;
use ccl_core::Rank;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use std::io::{self, IoSliceMut};
use std::os::fd::BorrowedFd;

/// The least that a guess reads, so that short packets in a row share a system call.
const LEAST_GUESS: usize = (2 << 10) - 64;
/// The most, for a packet that could be stored in place and for one that can't. Beyond that, reading the header first
/// costs less than the copy, or than the risk of one.
const MOST_GUESS: [usize; 2] = [16 << 10, 127 << 10];

#[derive(Default)]
pub struct Reader {
    /// The part of the next header that has come.
    head: Vec<u8>,
    body: Option<Body>,
    /// The last round of polling in which the socket had nothing more. Rounds count from 1.
    dry_in: u64,
}

/// A packet whose header has come.
struct Body {
    header: Header,
    /// Chosen when the first byte of it is read.
    payload: Option<Payload>,
    filled: usize,
    /// The round in which it was first left for the task that it belongs to.
    passed_in: Option<u64>,
}

impl Reader {
    /// Reads once, and delivers the packets that are then whole. Returns whether it got any byte.
    ///
    /// # Safety
    /// As for [`Wire::receive`](crate::net::Wire::receive).
    #[inline]
    pub unsafe fn read(
        &mut self,
        socket: BorrowedFd,
        peer: Rank,
        want: Option<Want>,
        round: u64,
        inbox: &mut Inbox,
    ) -> io::Result<bool> {
        if self.dry_in == round
            || self.body.as_mut().is_some_and(|body| body.is_left_for_another(want, round))
        {
            return Ok(false);
        }
        let (expected, most) = want.map_or((MOST_GUESS[0], MOST_GUESS[0]), |it| {
            (it.bytes, MOST_GUESS[usize::from(it.to.is_null())])
        });
        if self.body.is_none() && self.head.is_empty() && expected <= most {
            // SAFETY: this function has the same terms.
            return unsafe { self.guess(socket, peer, want, expected.max(LEAST_GUESS), round, inbox) };
        }
        let rest: &mut [u8] = match &mut self.body {
            // SAFETY: likewise.
            Some(body) => unsafe { body.rest(want, inbox) },
            None => &mut [],
        };
        let (next_head, for_body) = (&mut [0; HEADER_BYTES][self.head.len()..], rest.len());
        let asked = for_body + next_head.len();
        let pieces = &mut [IoSliceMut::new(rest), IoSliceMut::new(next_head)];
        let outcome = rustix::net::recvmsg(socket, pieces, &mut Default::default(), RecvFlags::empty());
        let read = self.count(outcome.map(|message| message.bytes), asked, round)?;
        self.fill(read.min(for_body), inbox);
        // SAFETY: likewise.
        unsafe { self.parse(&next_head[..read.saturating_sub(for_body)], peer, want, inbox) }?;
        Ok(read > 0)
    }

    /// Reads a header and up to `room` bytes after it.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[inline]
    unsafe fn guess(
        &mut self,
        socket: BorrowedFd,
        peer: Rank,
        want: Option<Want>,
        room: usize,
        round: u64,
        inbox: &mut Inbox,
    ) -> io::Result<bool> {
        let buffer = inbox.pool.take(room);
        // SAFETY: the buffer has this much room, and nothing else points to it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(buffer.packet(), HEADER_BYTES + room) };
        let outcome = rustix::net::recv(socket, &mut *bytes, RecvFlags::empty()).map(|(read, _)| read);
        let bytes = &bytes[..self.count(outcome, bytes.len(), round)?];
        if let Some((head, payload)) = bytes.split_first_chunk() {
            let header = decode(head, peer, inbox)?;
            let is_wanted = want.is_some_and(|want| want.label.channel == header.channel);
            if is_wanted && (payload.len()..=room).contains(&header.payload_bytes()) {
                self.body =
                    Some(Body { header, payload: Some(Payload::Pooled(buffer)), filled: 0, passed_in: None });
                self.fill(payload.len(), inbox);
                return Ok(true);
            }
        }
        // SAFETY: this function has the same terms.
        unsafe { self.parse(bytes, peer, want, inbox) }?;
        inbox.pool.give(buffer);
        Ok(!bytes.is_empty())
    }

    /// How many bytes a read got.
    #[inline]
    fn count(&mut self, outcome: rustix::io::Result<usize>, asked: usize, round: u64) -> io::Result<usize> {
        let read = match outcome {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")),
            Err(Errno::AGAIN | Errno::INTR) => 0,
            outcome => outcome?,
        };
        if read < asked {
            self.dry_in = round;
        }
        Ok(read)
    }

    /// # Safety
    /// As for [`read`](Self::read).
    #[inline]
    unsafe fn parse(
        &mut self,
        mut bytes: &[u8],
        peer: Rank,
        want: Option<Want>,
        inbox: &mut Inbox,
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            let used = match &mut self.body {
                Some(body) => {
                    // SAFETY: the caller vouches for the wanted memory.
                    let rest = unsafe { body.rest(want, inbox) };
                    let used = rest.len().min(bytes.len());
                    rest[..used].copy_from_slice(&bytes[..used]);
                    self.fill(used, inbox);
                    used
                }
                None => {
                    let used = (HEADER_BYTES - self.head.len()).min(bytes.len());
                    self.head.extend_from_slice(&bytes[..used]);
                    if let Some(head) = self.head.first_chunk() {
                        let header = decode(head, peer, inbox)?;
                        self.head.clear();
                        self.body = Some(Body { header, payload: None, filled: 0, passed_in: None });
                        self.fill(0, inbox);
                    }
                    used
                }
            };
            bytes = &bytes[used..];
        }
        Ok(())
    }

    /// Counts bytes that have been put in the body, and delivers it if it is whole.
    #[inline]
    fn fill(&mut self, bytes: usize, inbox: &mut Inbox) {
        let is_whole = |body: &mut Body| {
            body.filled += bytes;
            body.filled == body.header.payload_bytes()
        };
        if let Some(Body { header, payload, .. }) = self.body.take_if(is_whole) {
            let payload = payload.unwrap_or_else(|| Payload::Pooled(inbox.pool.take(0)));
            inbox.deliver(Entry { header, payload });
        }
    }
}

#[inline]
fn decode(head: &[u8; HEADER_BYTES], peer: Rank, inbox: &Inbox) -> io::Result<Header> {
    match Header::decode(head, inbox.ranks()).map_err(io::Error::other)? {
        header if usize::from(header.source) == peer => Ok(header),
        _ => Err(io::Error::other("it sent a packet in another rank's name")),
    }
}

impl Body {
    /// Whether to wait one round for the task whose packet this is, which may have a better place for it.
    fn is_left_for_another(&mut self, want: Option<Want>, round: u64) -> bool {
        let is_anothers = want.is_some_and(|want| want.label.channel != self.header.channel);
        self.payload.is_none() && is_anothers && *self.passed_in.get_or_insert(round) == round
    }

    /// The part of the payload that has yet to come.
    ///
    /// # Safety
    /// As for [`Reader::read`]. The result must not be used once the body is delivered.
    #[inline]
    unsafe fn rest<'a>(&mut self, want: Option<Want>, inbox: &mut Inbox) -> &'a mut [u8] {
        let (header, bytes) = (&self.header, self.header.payload_bytes());
        let payload = self.payload.get_or_insert_with(|| {
            let tray = inbox.tray_mut(header.source.into());
            let fits = |want: &Want| {
                !want.to.is_null()
                    && bytes <= want.bytes
                    && (header.kind(), header.channel, header.signature)
                        == (Kind::Message, want.label.channel, want.label.signature)
                    && header.number == tray.expected
                    && tray.first(header.channel).is_none()
            };
            want.filter(fits)
                .map_or_else(|| Payload::Pooled(inbox.pool.take(bytes)), |want| Payload::At(want.to))
        });
        // SAFETY: either place has room for the whole payload.
        unsafe { std::slice::from_raw_parts_mut(payload.data().add(self.filled), bytes - self.filled) }
    }
}

//! Cutting one connection's bytes into packets.
//!
//! Short packets are read several at a time and copied out. A long one is read straight to where it belongs: into
//! the receiver's own buffer if it only has to be stored, and otherwise into memory that stays in the cache.

use crate::net::header::{HEADER_BYTES, Header, Kind};
use crate::net::inbox::{Entry, Inbox, Payload};
use crate::net::wire::Want;
use ccl_core::Rank;
use rustix::io::Errno;
use std::io::{self, IoSliceMut};
use std::os::fd::BorrowedFd;

/// How much is read when the next packet's length is not known. Copying more would cost more than a second call.
const AHEAD_BYTES: usize = 16 << 10;

/// What all readers of a rank share.
pub struct Round {
    /// Counts the polls of the wire.
    number: u64,
    ahead: Box<[u8]>,
}

impl Default for Round {
    fn default() -> Self {
        Self { number: 1, ahead: vec![0; HEADER_BYTES + AHEAD_BYTES].into() }
    }
}

impl Round {
    pub fn advance(&mut self) {
        self.number += 1;
    }
}

#[derive(Default)]
pub struct Reader {
    /// The part of the next header that has come.
    head: Vec<u8>,
    body: Option<Body>,
    /// The last round in which the socket had nothing more.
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
        round: &mut Round,
        inbox: &mut Inbox,
    ) -> io::Result<bool> {
        if self.dry_in == round.number
            || self.body.as_mut().is_some_and(|body| body.is_left_for_another(want, round.number))
        {
            return Ok(false);
        }
        let rest: &mut [u8] = match &mut self.body {
            // SAFETY: the caller vouches for the wanted memory.
            Some(body) => unsafe { body.rest(want, inbox) },
            None => &mut [],
        };
        let is_long = rest.len() > AHEAD_BYTES || want.is_some_and(|want| want.bytes > AHEAD_BYTES);
        let ahead =
            if is_long { &mut round.ahead[..HEADER_BYTES - self.head.len()] } else { &mut round.ahead[..] };
        let (for_body, asked) = (rest.len(), rest.len() + ahead.len());
        let outcome = match for_body {
            0 => {
                rustix::net::recv(socket, &mut *ahead, rustix::net::RecvFlags::empty()).map(|(read, _)| read)
            }
            _ => rustix::io::readv(socket, &mut [IoSliceMut::new(rest), IoSliceMut::new(ahead)]),
        };
        let read = match outcome {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")),
            Err(Errno::AGAIN | Errno::INTR) => 0,
            outcome => outcome?,
        };
        if read < asked {
            self.dry_in = round.number;
        }
        self.fill(read.min(for_body), inbox);
        // SAFETY: likewise.
        unsafe { self.parse(&ahead[..read.saturating_sub(for_body)], peer, want, inbox) }?;
        Ok(read > 0)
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
                        let header = Header::decode(head, inbox.ranks()).map_err(io::Error::other)?;
                        if usize::from(header.source) != peer {
                            return Err(io::Error::other("it sent a packet in another rank's name"));
                        }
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

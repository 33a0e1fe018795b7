//! A transfer as a stream of bytes, with flow control.
//!
//! A sender may be one *window* ahead of its receiver, which extends the limit as it goes. So a receiver never
//! has to set aside more than a window of a transfer that it has not started, and a short transfer needs no
//! reply at all. Both ends know the length, so every reply that is sent is also awaited.
//!
//! A sender may instead *lend* its buffer, and the receiver replies how far it has read. It reads memory of the
//! [heap](crate::heap) where that lies, and other memory with one copy. If the system denies that, the sender stages
//! the rest.
//!
//! A tagged transfer that needs no reply gets one as a *receipt*, since nothing else holds its sender back.

use crate::heap::Location;
use crate::message::{Arrival, Form, Reply};
use crate::{Channel, Label, Links, Want};
use ccl_core::plan::Port;
use ccl_core::{Rank, Signature};

/// The sending end of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Outflow {
    peer: Rank,
    channel: Channel,
    total: usize,
    window: usize,
    /// How far the receiver lets it send.
    limit: usize,
    may_lend: bool,
    is_lent: bool,
    awaits_receipt: bool,
}

fn needs_receipt(channel: Channel, total: usize, window: usize) -> bool {
    channel.is_tagged() && total <= window
}

impl Outflow {
    /// Both ends must give the same `total` and `window`. A window holds at least two of the sender's fragments.
    pub fn new(peer: Rank, channel: Channel, total: usize, window: usize) -> Self {
        let awaits_receipt = needs_receipt(channel, total, window);
        Self {
            peer,
            channel,
            total,
            window,
            limit: window,
            may_lend: !awaits_receipt,
            is_lent: false,
            awaits_receipt,
        }
    }

    /// Whether the bytes up to `end` may be sent now.
    #[inline]
    pub fn may_send(&mut self, links: &mut Links, end: usize) -> bool {
        self.may_lend = false;
        // Replies are taken before they are needed, because a waiting message holds up the reuse of its ring.
        while self.limit < self.total {
            let Some(Reply::Limit(limit)) =
                links.take_reply(self.peer, self.channel.replies(), end > self.limit)
            else {
                break;
            };
            self.limit = limit;
        }
        end <= self.limit
    }

    /// Offers the receiver all bytes at `data`, in place of sending them, and returns whether it did. Only the
    /// first try can succeed, because bytes may be sent once it has failed.
    ///
    /// The bytes must not change until [`settle`](Self::settle) has answered, or this rank has failed.
    pub fn lend(&mut self, links: &mut Links, signature: Signature, data: *const u8) -> bool {
        if std::mem::take(&mut self.may_lend) {
            self.is_lent = links.lend(self.peer, Label { channel: self.channel, signature }, data);
        }
        self.is_lent
    }

    /// [`lend`](Self::lend) for the `flows` to all of a task's `ports`, of bytes in the heap. If it returns false
    /// `lend` may still succeed.
    pub fn lend_mapped(
        flows: &mut [Self],
        ports: &[Port],
        links: &mut Links,
        label: Label,
        at: &Location,
    ) -> bool {
        let is_lent = flows.iter().all(|flow| flow.may_lend) && links.lend_mapped(ports, label, at);
        for flow in flows.iter_mut().filter(|_| is_lent) {
            (flow.may_lend, flow.is_lent) = (false, true);
        }
        is_lent
    }

    /// Whether the receiver has sent any receipt that it owes.
    pub fn has_receipt(&mut self, links: &mut Links) -> bool {
        self.awaits_receipt =
            self.awaits_receipt && links.take_reply(self.peer, self.channel.replies(), true).is_none();
        !self.awaits_receipt
    }

    /// Whether the receiver may be reading the buffer.
    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    /// Once the receiver has finished with a loan, how many bytes it read. The rest must be sent.
    pub fn settle(&mut self, links: &mut Links) -> Option<usize> {
        let Reply::Borrowed(read) = links.take_reply(self.peer, self.channel.replies(), true)? else {
            return None;
        };
        if read < self.total {
            links.stop_lending(self.peer);
        }
        (self.is_lent, self.limit) = (false, read + self.window);
        Some(read)
    }

    /// Whether a reply from the receiver is still to come.
    pub fn awaits_reply(&self) -> bool {
        self.is_lent || self.awaits_receipt || self.limit < self.total
    }
}

/// The receiving end of a transfer.
#[derive(Clone, Copy, Debug)]
pub struct Inflow {
    peer: Rank,
    channel: Channel,
    total: usize,
    window: usize,
    limit: usize,
    taken: usize,
    /// How much of the first waiting message has been taken.
    offset: usize,
    /// A reply that has found no room yet.
    owed: Option<Reply>,
    /// The word of a loan from the heap. Its message has been consumed, so as not to hold up the ring.
    mapped: Option<u64>,
}

impl Inflow {
    /// See [`Outflow::new`].
    pub fn new(peer: Rank, channel: Channel, total: usize, window: usize) -> Self {
        Self { peer, channel, total, window, limit: window, taken: 0, offset: 0, owed: None, mapped: None }
    }

    /// Whether the next message is here.
    pub fn has_come(&self, links: &Links) -> bool {
        self.mapped.is_some() || links.peek(self.peer, self.channel).is_some()
    }

    /// What is left of the next message, if it has come. The receiver can take `bytes` now. Unless `to` is null
    /// they belong there, and may be put there at once if the sender has this `signature`.
    ///
    /// # Safety
    /// As for [`Links::fetch`].
    #[inline]
    pub unsafe fn fetch(
        &mut self,
        links: &mut Links,
        signature: Signature,
        to: *mut u8,
        bytes: usize,
    ) -> Option<Arrival> {
        let label = Label { channel: self.channel, signature };
        let word = match self.mapped {
            Some(word) => word,
            None => {
                // SAFETY: this function has the same terms.
                let arrival = unsafe { links.fetch(self.peer, Want { label, bytes, to }) }?;
                links.prefetch_after(&arrival);
                if !arrival.is_mapped() || arrival.signature() != signature {
                    return Some(arrival.skip(self.offset));
                }
                links.consume(arrival);
                *self.mapped.insert(arrival.word)
            }
        };
        let data = links.mapped(self.peer, word, self.total)?;
        Some(Arrival::new(self.peer, Form::Mapped, label, data, self.total).skip(self.taken))
    }

    /// Takes the first `bytes` of what [`fetch`](Self::fetch) gave.
    #[inline]
    pub fn take(&mut self, links: &mut Links, arrival: Arrival, bytes: usize) {
        self.taken += bytes;
        if self.mapped.is_some() {
            if self.taken == self.total {
                self.owe(links, Reply::Borrowed(self.total));
            }
            return;
        }
        self.offset += bytes;
        if bytes == arrival.bytes() {
            self.offset = 0;
            links.consume(arrival);
        }
        if self.limit < self.total && self.limit - self.taken <= self.window / 2 {
            self.limit = self.taken + self.window;
            // Only the latest limit matters, but the answer to a loan must get through: until it has, the
            // sender sends nothing, so this line is not reached.
            self.owe(links, Reply::Limit(self.limit));
        } else if self.taken == self.total && needs_receipt(self.channel, self.total, self.window) {
            self.owe(links, Reply::Limit(self.total));
        }
    }

    /// Reads the next `bytes` of a loan. If that is denied it gives the loan up, and the rest comes as messages.
    ///
    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub unsafe fn borrow(&mut self, links: &mut Links, loan: Arrival, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: the caller vouches for `to`.
        let was_read = unsafe { links.read_loan(&loan, self.taken, to, bytes) };
        self.taken += if was_read { bytes } else { 0 };
        if !was_read || self.taken == self.total {
            links.consume(loan);
            self.limit = self.taken + self.window;
            self.owe(links, Reply::Borrowed(self.taken));
        }
        was_read
    }

    #[inline]
    fn owe(&mut self, links: &mut Links, reply: Reply) {
        self.owed = Some(reply);
        self.reply(links);
    }

    /// Sends any reply that is owed. Returns whether none is left.
    #[inline]
    pub fn reply(&mut self, links: &mut Links) -> bool {
        self.owed.take_if(|reply| links.reply(self.peer, self.channel.replies(), *reply));
        self.owed.is_none()
    }
}

//! The sending end of a transfer.

use super::{Invitation, needs_receipt};
use crate::heap::Location;
use crate::message::Reply;
use crate::{Channel, Label, Links};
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
    has_invited: bool,
    writing: Option<(Invitation, Signature)>,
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
            has_invited: false,
            writing: None,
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

    /// [`lend`](Self::lend) for all of `flows` or none, of bytes in the heap. If it returns false `lend` may still
    /// succeed.
    pub fn lend_mapped(flows: &mut [Self], links: &mut Links, signature: Signature, at: &Location) -> bool {
        let is_lent = flows.iter().all(|flow| flow.may_lend && links.may_name(flow.peer, at));
        for flow in flows.iter_mut().filter(|_| is_lent) {
            links.lend_mapped(flow.peer, Label { channel: flow.channel, signature }, at);
            (flow.may_lend, flow.is_lent) = (false, true);
        }
        is_lent
    }

    /// Whether none of its bytes has been sent, lent or written.
    #[inline]
    pub fn is_untouched(&self) -> bool {
        self.may_lend
    }

    /// Starts all of the untouched `flows`, or none, with an invitation to write a transfer back. A wish gives that
    /// transfer's signature, place and length.
    pub fn invite(
        flows: &mut [Self],
        wishes: impl Iterator<Item = Option<(Signature, Location, usize)>> + Clone,
        links: &mut Links,
    ) -> bool {
        let invites = flows
            .iter()
            .zip(wishes.clone())
            .all(|(flow, wish)| wish.is_some_and(|it| links.may_name(flow.peer, &it.1)));
        for (flow, (signature, location, bytes)) in flows.iter_mut().zip(wishes.flatten()).filter(|_| invites)
        {
            links.invite(flow.peer, Label { channel: flow.channel, signature }, location, bytes);
            flow.has_invited = true;
        }
        invites
    }

    /// Whether it began with an invitation.
    #[inline]
    pub fn has_invited(&self) -> bool {
        self.has_invited
    }

    /// Must be called once its call has finished, and so nothing more will be written.
    #[inline]
    pub fn close_invitation(&self, links: &mut Links) {
        if self.has_invited {
            links.close_invitation(self.peer, self.channel.call());
        }
    }

    /// Lets an untouched transfer be [written](Self::write) where an invitation with its `signature` says.
    pub fn accept(&mut self, invitation: Invitation, signature: Signature) {
        (self.may_lend, self.limit, self.writing) = (false, self.total, Some((invitation, signature)));
    }

    /// Whether it has accepted an invitation, and has yet to say that it is written.
    #[inline]
    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// Passes `write` the `places` where the bytes of such `flows` from `offset` on belong, which are valid until it
    /// returns. The error is a receiver that has given up.
    pub fn write(
        flows: &[Self],
        offset: usize,
        places: &mut Vec<usize>,
        links: &Links,
        write: impl FnOnce(&[usize]),
    ) -> Result<(), Rank> {
        links.mark_writing(true);
        places.clear();
        let found = flows.iter().try_for_each(|flow| {
            let start =
                flow.writing.and_then(|(Invitation(word), _)| links.mapped(flow.peer, word, flow.total));
            let start = start.filter(|_| !links.has_given_up(flow.peer)).ok_or(flow.peer)?;
            places.push(start.expose_provenance() + offset);
            Ok(())
        });
        let outcome = found.map(|()| write(places));
        links.mark_writing(false);
        outcome
    }

    /// Follows its last byte. Returns whether the receiver has been told of what was written, and has sent any
    /// receipt that it owes.
    pub fn conclude(&mut self, links: &mut Links) -> bool {
        let channel = self.channel;
        self.writing
            .take_if(|&mut (_, signature)| links.post_written(self.peer, Label { channel, signature }));
        self.awaits_receipt =
            self.awaits_receipt && links.take_reply(self.peer, channel.replies(), true).is_none();
        self.is_concluded()
    }

    /// Whether, its last byte having gone, it needs nothing more of the receiver.
    pub fn is_concluded(&self) -> bool {
        self.writing.is_none() && !self.awaits_receipt && !self.is_lent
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

//! The receiving end of a transfer.

use super::{Invitation, needs_receipt};
use crate::message::{Arrival, Form, Reply};
use crate::{Channel, Label, Links, Want};
use ccl_core::{Rank, Signature};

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
    has_begun: bool,
    invitation: Option<(Invitation, Signature)>,
}

impl Inflow {
    /// See [`Outflow::new`](super::Outflow::new).
    pub fn new(peer: Rank, channel: Channel, total: usize, window: usize) -> Self {
        Self {
            peer,
            channel,
            total,
            window,
            limit: window,
            taken: 0,
            offset: 0,
            owed: None,
            mapped: None,
            has_begun: false,
            invitation: None,
        }
    }

    /// Whether the next message is here.
    pub fn has_come(&self, links: &Links) -> bool {
        self.mapped.is_some() || links.peek(self.peer, self.channel).is_some()
    }

    /// Whether its first message has come, and so any invitation.
    pub fn has_begun(&mut self, links: &mut Links) -> bool {
        if !self.has_begun
            && let Some(arrival) = links.peek(self.peer, self.channel)
        {
            self.begin(links, arrival);
        }
        self.has_begun
    }

    /// Returns whether the message was an invitation, and so has been consumed.
    #[inline]
    fn begin(&mut self, links: &mut Links, arrival: Arrival) -> bool {
        let is_invitation = arrival.head.form() == Form::Invitation;
        if is_invitation {
            self.invitation = Some((Invitation(arrival.word), arrival.signature()));
            links.consume(arrival);
        }
        self.has_begun = true;
        is_invitation
    }

    /// The invitation that it began with, if that is for a transfer with this `signature`.
    #[inline]
    pub fn invitation(&self, signature: Signature) -> Option<Invitation> {
        self.invitation.filter(|&(_, its)| its == signature).map(|(invitation, _)| invitation)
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
                let mut arrival = unsafe { links.fetch(self.peer, Want { label, bytes, to }) }?;
                if self.begin(links, arrival) {
                    arrival = links.peek(self.peer, self.channel)?;
                }
                links.prefetch_after(&arrival);
                if !arrival.is_mapped() || arrival.signature() != signature {
                    return Some(arrival.skip(self.offset));
                }
                links.consume(arrival);
                *self.mapped.insert(arrival.word)
            }
        };
        let data = links.mapped(self.peer, word, self.total)?;
        Some(Arrival::new(self.peer, Form::Mapped, label, data.cast_const(), self.total).skip(self.taken))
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

    /// Whether a reply has found no room yet.
    pub fn owes_reply(&self) -> bool {
        self.owed.is_some()
    }

    /// Sends any reply that is owed. Returns whether none is left.
    #[inline]
    pub fn reply(&mut self, links: &mut Links) -> bool {
        self.owed.take_if(|reply| links.reply(self.peer, self.channel.replies(), *reply));
        self.owed.is_none()
    }
}

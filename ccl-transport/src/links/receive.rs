//! The receiving half of the links.

use super::{Links, Span, Way};
use crate::message::{Arrival, Form, Reply};
use crate::net::Want;
use crate::{Channel, Label};
use ccl_core::{Rank, Signature};

impl Links {
    /// Starts fetching the next message from `peer` into the cache, given that its payload has `bytes`.
    #[inline(always)]
    pub fn prefetch(&self, peer: Rank, bytes: usize) {
        if let Way::Local(seat) = self.way(peer) {
            self.local.prefetch(seat, bytes);
        }
    }

    /// The oldest waiting message from `peer` on `channel`. Messages on other channels don't hide it.
    #[inline(always)]
    pub fn peek(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        let linked = match self.way(peer) {
            Way::Local(seat) => self.local.peek(seat, channel),
            Way::Remote(remote) => remote.peek(peer, channel),
        };
        linked.or_else(|| self.peek_put_back(peer, channel))
    }

    /// Makes a message from `peer` out of part of another. It must be the only one on its channel.
    pub fn put_back(&mut self, peer: Rank, label: Label, payload: &[u8]) {
        self.put_back.insert((peer, label.channel), (label.signature, payload.into()));
    }

    #[inline(always)]
    fn peek_put_back(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        #[cold]
        fn look(links: &Links, peer: Rank, channel: Channel) -> Option<Arrival> {
            let &(signature, ref payload) = links.put_back.get(&(peer, channel))?;
            Some(Arrival::new(
                peer,
                Form::PutBack,
                Label { channel, signature },
                payload.as_ptr(),
                payload.len(),
            ))
        }
        if self.put_back.is_empty() { None } else { look(self, peer, channel) }
    }

    /// [`peek`](Self::peek), which also reads from the network. The payload may then lie where it is wanted.
    ///
    /// # Safety
    /// The wanted memory must be valid for writing, and be left alone until the channel's next message is consumed,
    /// or the links are no longer used.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, peer: Rank, want: Want) -> Option<Arrival> {
        let linked = match self.way_mut(peer) {
            Way::Local(seat) => self.local.peek(seat, want.label.channel),
            // SAFETY: this function has the same terms.
            Way::Remote(remote) => unsafe { remote.fetch(peer, want) },
        };
        linked.or_else(|| self.peek_put_back(peer, want.label.channel))
    }

    /// Finishes with a message, whose payload must not be read again.
    #[inline(always)]
    pub fn consume(&mut self, arrival: Arrival) {
        match arrival.position {
            Some(_) => self.local.consume(arrival),
            None => self.consume_outside_rings(arrival),
        }
    }

    fn consume_outside_rings(&mut self, arrival: Arrival) {
        match (arrival.head.form(), &mut self.span) {
            (Form::Remote, Some(span)) => span.remote.consume(arrival),
            (Form::PutBack, _) => _ = self.put_back.remove(&(arrival.peer, arrival.head.channel)),
            _ => self.local.consume(arrival),
        }
    }

    /// Takes in other messages from `peer`, if they may hold up an awaited one. Returns whether that made room in
    /// a ring. Call it with no [`Arrival`] in hand.
    pub fn make_room(&mut self, peer: Rank) -> bool {
        match self.way_mut(peer) {
            Way::Local(seat) => return self.local.make_room(seat),
            Way::Remote(remote) => remote.drain(peer),
        }
        false
    }

    /// Like [`make_room`](Self::make_room), for a call with more transfers from `peer` than that has slots for: those
    /// that must wait could hold every slot.
    pub fn free_slots(&mut self, peer: Rank) -> bool {
        match self.way_mut(peer) {
            Way::Local(seat) => self.local.empty_ring(seat),
            Way::Remote(_) => self.make_room(peer),
        }
    }

    /// Takes in all that has come over the network.
    pub fn take_in_all(&mut self) {
        if let Some(Span { remote, .. }) = self.span.as_deref_mut() {
            remote.poll();
            (0..remote.ranks()).for_each(|peer| remote.drain(peer));
            remote.take_activity();
        }
    }

    /// Whether no message of another call from the same sender was passed over to get to `arrival`.
    #[inline(always)]
    pub fn is_first(&self, arrival: &Arrival) -> bool {
        match &self.span {
            Some(span) if arrival.head.form() == Form::Remote => {
                let oldest = span.remote.oldest_collective(arrival.peer, { arrival.head.channel }.context());
                oldest.is_none_or(|(channel, _)| channel.call() == { arrival.head.channel }.call())
            }
            _ if arrival.position.is_none() => false,
            _ => self.local.is_first(arrival),
        }
    }

    /// The number and signature of a collective call before number `call` from which `peer`'s data still waits
    /// in `context`.
    pub fn stray(&self, peer: Rank, context: u16, call: u64) -> Option<(u64, Signature)> {
        match self.way(peer) {
            Way::Local(seat) => self.local.stray(seat, context, call),
            Way::Remote(remote) => {
                let (channel, signature) = remote.oldest_collective(peer, context)?;
                Some((channel.call_before(context, call)?, signature))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_after(&self, arrival: &Arrival) {
        self.local.prefetch_after(arrival);
    }

    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub(crate) unsafe fn read_loan(&self, loan: &Arrival, offset: usize, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: this function has the same terms.
        unsafe { self.local.read_loan(loan, offset, to, bytes) }
    }

    /// A reply that has come. The network is asked only if it `is_needed`.
    #[inline(always)]
    pub(crate) fn take_reply(&mut self, peer: Rank, channel: Channel, is_needed: bool) -> Option<Reply> {
        match self.way_mut(peer) {
            Way::Local(seat) => self.local.take_reply(seat, channel),
            Way::Remote(remote) => remote.take_limit(peer, channel, is_needed).map(Reply::Limit),
        }
    }
}

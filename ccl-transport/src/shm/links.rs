//! One rank's links to all ranks on its host, itself included.
//!
//! Nothing here blocks. To send, [`reserve`](Links::reserve) space, write it, and [`publish`](Links::publish).
//! To receive, [`peek`](Links::peek), read the payload where it lies, and [`consume`](Links::consume).

use super::Doorbell;
use super::message::{Arrival, FIRST_LINE_BYTES, Form, Head, INLINE_BYTES, Message, Reply};
use super::ring::{self, Consumer, Producer};
use super::segment::Segment;
use super::set_aside::SetAside;
use super::slots::{self, Pool, Slot};
use crate::{Channel, Label};
use branches::prefetch_read_data;
use ccl_core::plan::Port;
use ccl_core::{Rank, Signature};
use std::mem::offset_of;
use std::sync::Arc;

/// A rank's ends of its links.
pub struct Links {
    segment: Arc<Segment>,
    links: Box<[Link]>,
    pool: Pool,
    /// The peers that may be asleep on something that this rank has since done.
    to_wake: Vec<Rank>,
}

struct Link {
    outgoing: Producer<Message>,
    incoming: Consumer<Message>,
    is_to_wake: bool,
    /// The incoming cells released since the peer was last to be woken.
    released_quietly: u32,
    /// Whether the peer has been able to read every loan so far.
    takes_loans: bool,
    set_aside: SetAside,
    /// For each outgoing cell, the slot that it shows.
    shown: [Option<u32>; ring::CELLS as usize],
}

// SAFETY: the pointers lead into the segment, which the links keep mapped, and no thread is special to them.
unsafe impl Send for Links {}

/// Room for one message's payload.
pub struct Space {
    data: *mut u8,
    bytes: usize,
    slot: Option<Slot>,
    is_cold: bool,
}

impl Space {
    /// Where to write.
    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.data
    }

    /// Whether it is a slot that other cores may have read last.
    #[inline(always)]
    pub fn is_cold(&self) -> bool {
        self.is_cold
    }
}

impl Links {
    /// # Safety
    /// No other `Links` may ever be made for this rank of this segment.
    pub(super) unsafe fn new(segment: Arc<Segment>, rank: Rank) -> Self {
        let link = |peer| Link {
            // SAFETY: the rings are as new, and `Links` keeps them mapped. The caller vouches for the rest.
            outgoing: unsafe { Producer::new(segment.ring(rank, peer)) },
            // SAFETY: likewise.
            incoming: unsafe { Consumer::new(segment.ring(peer, rank)) },
            is_to_wake: false,
            released_quietly: 0,
            takes_loans: true,
            set_aside: SetAside::default(),
            shown: [None; _],
        };
        let ranks = segment.ranks();
        let links = (0..ranks).map(link).collect();
        Self { segment, links, pool: Pool::new(rank, ranks), to_wake: Vec::with_capacity(ranks) }
    }

    /// The most payload that one message carries. It is the same on every rank.
    #[inline(always)]
    pub fn fragment_bytes(&self) -> usize {
        self.segment.slot_bytes()
    }

    /// How many fragments a transfer may have on their way. It is the same on every rank.
    pub fn window_fragments(&self) -> usize {
        slots::window(self.links.len())
    }

    /// Room for one payload of `bytes` that goes to all of `ports`, if there is any now. It must be published.
    #[inline(always)]
    pub fn reserve(&mut self, ports: &[Port], channel: Channel, bytes: usize) -> Option<Space> {
        debug_assert!(bytes <= self.fragment_bytes());
        if !ports.iter().all(|port| self.has_room(port.peer) && !self.is_paused(port.peer, channel)) {
            return None;
        }
        if bytes <= INLINE_BYTES {
            return Some(Space { data: self.next_payload(ports[0].peer), bytes, slot: None, is_cold: false });
        }
        let held = if let [only] = ports { self.pool.take_held(only.peer) } else { None };
        let slot = held.or_else(|| self.take_own_slot(ports))?;
        Some(Space { data: self.segment.slot(slot), bytes, slot: Some(slot), is_cold: held.is_none() })
    }

    /// Room for an answer in the very memory that `arrival` came in, if that is possible. The answer must be as
    /// long as the arrival, and must be published before the arrival is consumed.
    #[inline(always)]
    pub fn reserve_over(&mut self, ports: &[Port], arrival: &mut Arrival) -> Option<Space> {
        let (slot, head) = (arrival.gift()?, arrival.head);
        if !matches!(ports, [only] if only.peer == arrival.peer)
            || arrival.bytes != head.bytes()
            || !self.has_room(arrival.peer)
        {
            return None;
        }
        self.pool.accept(slot, arrival.peer);
        let taken = if slot.home as usize == arrival.peer { self.pool.take_held(arrival.peer) } else { None };
        let slot = taken.or_else(|| self.pool.take_own())?;
        arrival.head = Head::new(Form::Shown, head.bytes(), head.channel, head.signature);
        Some(Space { data: self.segment.slot(slot), bytes: arrival.bytes, slot: Some(slot), is_cold: false })
    }

    /// Sends what was written to `space`, on each port's lane of the label's channel.
    #[inline(always)]
    pub fn publish(&mut self, ports: &[Port], label: Label, space: Space) {
        let form = match (space.slot, ports) {
            (None, _) => Form::Inline,
            (Some(slot), [only]) if self.pool.give(slot, only.peer) => Form::Given,
            (Some(slot), _) => {
                self.pool.show(slot, ports);
                Form::Shown
            }
        };
        for (index, port) in ports.iter().enumerate() {
            let head = Head::new(form, space.bytes, label.channel.lane(port.lane), label.signature);
            let link = &mut self.links[port.peer];
            match space.slot {
                Some(slot) if form == Form::Shown => {
                    link.shown[ring::index(link.outgoing.position())] = Some(slot.index)
                }
                // SAFETY: `reserve` found room in this ring, and the payload lies in the first port's.
                None if index > 0 => unsafe {
                    self.next_payload(port.peer).copy_from_nonoverlapping(space.data, space.bytes)
                },
                _ => {}
            }
            self.post(port.peer, head, space.slot.map(Slot::word));
        }
    }

    /// Starts fetching the rest of the next message from `peer`, if `bytes` of payload take it past one cache
    /// line. Polled together, its lines arrive together.
    #[inline(always)]
    pub fn prefetch(&self, peer: Rank, bytes: usize) {
        if (FIRST_LINE_BYTES + 1..=INLINE_BYTES).contains(&bytes) {
            let incoming = &self.links[peer].incoming;
            let payload =
                incoming.address(incoming.oldest()).cast::<u8>().wrapping_add(offset_of!(Message, payload));
            (FIRST_LINE_BYTES..bytes)
                .step_by(64)
                .for_each(|offset| prefetch_read_data::<_, 0>(payload.wrapping_add(offset)));
        }
    }

    /// The oldest waiting message from `peer` on `channel`. Messages on other channels don't hide it.
    #[inline(always)]
    pub fn peek(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        let link = &self.links[peer];
        if !link.set_aside.is_empty()
            && let Some(arrival) = link.peek_set_aside(peer, channel)
        {
            return Some(arrival);
        }
        let (position, message) = link.incoming.find(|message| { message.head.channel } == channel)?;
        Some(self.arrival(peer, position, message))
    }

    #[inline(always)]
    fn arrival(&self, peer: Rank, position: u32, message: &Message) -> Arrival {
        let (head, word) = (message.head, message.word());
        let data = match head.form() {
            Form::Shown | Form::Given => self.segment.slot(Slot::from_word(word)),
            _ => message.payload.as_ptr(),
        };
        Arrival { peer, head, position: Some(position), word, data, bytes: head.bytes() }
    }

    /// Finishes with a message, whose payload must not be read again.
    #[inline(always)]
    pub fn consume(&mut self, arrival: Arrival) {
        let link = &mut self.links[arrival.peer];
        let Some(position) = arrival.position else { return self.consume_set_aside(arrival) };
        link.released_quietly += link.incoming.consume(position);
        if let Some(slot) = arrival.gift() {
            self.pool.accept(slot, arrival.peer);
        }
        // A sender that waits for a cell has a ringful of messages ahead of it, so it need not hear of each one.
        if link.released_quietly >= ring::CELLS / 4 || arrival.head.form() == Form::Shown {
            self.note_to_wake(arrival.peer);
        }
    }

    /// If the ring from `peer` is full, copies its messages out so that later ones can come, and returns true.
    ///
    /// Call it only for a peer whose message is awaited, and with no [`Arrival`] in hand.
    pub fn make_room(&mut self, peer: Rank) -> bool {
        let was_full = self.links[peer].incoming.is_full();
        for _ in 0..if was_full { ring::CELLS } else { 0 } {
            let Some((position, message)) = self.links[peer].incoming.find(|_| true) else { break };
            let arrival @ Arrival { mut head, data, bytes, .. } = self.arrival(peer, position, message);
            let payload = match head.form() {
                Form::Inline | Form::Shown | Form::Given => {
                    head = Head::new(Form::Inline, bytes, head.channel, head.signature);
                    // SAFETY: the message is not consumed, so its payload is there and unchanging.
                    unsafe { std::slice::from_raw_parts(data, bytes) }.to_vec()
                }
                _ => arrival.word.to_ne_bytes().to_vec(),
            };
            let link = &mut self.links[peer];
            link.set_aside.push(head, payload);
            link.incoming.leave_note(link.set_aside.overfull());
            self.consume(arrival);
        }
        was_full
    }

    /// Whether `arrival` is the only message from its sender, or the first, so that none was passed over.
    #[inline(always)]
    pub fn is_first(&self, arrival: &Arrival) -> bool {
        let link = &self.links[arrival.peer];
        arrival.position == Some(link.incoming.oldest()) && link.set_aside.is_empty()
    }

    /// The number and signature of a collective call before number `call` from which `peer`'s data still waits.
    pub fn stray(&self, peer: Rank, call: u64) -> Option<(u64, Signature)> {
        let (link, stray) =
            (&self.links[peer], |head: Head| Some((head.channel.call_before(call)?, head.signature)));
        let in_ring = link.incoming.find(|message| stray(message.head).is_some());
        in_ring.map(|(_, message)| message.head).into_iter().chain(link.set_aside.heads()).find_map(stray)
    }

    /// Wakes even the peers for which only a few cells have been released. It must be called before sleeping.
    pub fn wake_all_senders(&mut self) {
        for peer in 0..self.links.len() {
            if self.links[peer].released_quietly > 0 {
                self.note_to_wake(peer);
            }
        }
        self.wake_peers();
    }

    /// Wakes the peers that sleep and may now have work. It must be called before waiting or returning.
    ///
    /// It is apart from sending because its fence waits for this core's writes to reach the peers.
    #[inline(always)]
    pub fn wake_peers(&mut self) {
        if !self.to_wake.is_empty() {
            Doorbell::ring_all(self.to_wake.iter().map(|&peer| &self.segment.records()[peer].doorbell));
            self.to_wake.drain(..).for_each(|peer| self.links[peer].is_to_wake = false);
        }
    }

    /// Wakes the peers at once if one seems to sleep, and otherwise leaves that to a later `wake_peers`.
    #[inline]
    pub fn wake_peers_if_asleep(&mut self) {
        if self.to_wake.iter().any(|&peer| self.segment.records()[peer].doorbell.seems_armed()) {
            self.wake_peers();
        }
    }

    /// Starts fetching the head of the message after `arrival`, to have it by the time that this one is read.
    #[inline]
    pub(crate) fn prefetch_after(&self, arrival: &Arrival) {
        if let Some(position) = arrival.position {
            prefetch_read_data::<_, 0>(self.links[arrival.peer].incoming.address(position.wrapping_add(1)));
        }
    }

    pub(crate) fn stop_lending(&mut self, peer: Rank) {
        self.links[peer].takes_loans = false;
    }

    pub(crate) fn lend(&mut self, peer: Rank, label: Label, data: *const u8) -> bool {
        let head = Head::new(Form::Loan, 0, label.channel, label.signature);
        self.links[peer].takes_loans && self.post_word(peer, head, data.expose_provenance())
    }

    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub(crate) unsafe fn read_loan(&self, loan: &Arrival, offset: usize, to: *mut u8, bytes: usize) -> bool {
        let lender = &self.segment.records()[loan.peer];
        // SAFETY: the caller vouches for `to`.
        let read = |it: &super::roster::Introduction| unsafe {
            it.process.read(loan.word as usize + offset, to, bytes)
        };
        lender.arrival.get().is_some_and(read) && !lender.has_given_up()
    }

    pub(crate) fn reply(&mut self, peer: Rank, channel: Channel, reply: Reply) -> bool {
        let (form, word) = match reply {
            Reply::Limit(limit) => (Form::Limit, limit),
            Reply::Borrowed(bytes) => (Form::Borrowed, bytes),
        };
        self.post_word(peer, Head::new(form, 0, channel, Signature::default()), word)
    }

    #[inline(always)]
    pub(crate) fn take_reply(&mut self, peer: Rank, channel: Channel) -> Option<Reply> {
        let arrival = self.peek(peer, channel)?;
        self.consume(arrival);
        let word = arrival.word as usize;
        Some(if arrival.head.form() == Form::Limit { Reply::Limit(word) } else { Reply::Borrowed(word) })
    }

    #[inline(always)]
    fn has_room(&mut self, peer: Rank) -> bool {
        if !self.links[peer].outgoing.has_room() {
            self.reclaim(peer);
        }
        self.links[peer].outgoing.has_room()
    }

    fn reclaim(&mut self, peer: Rank) {
        let Link { outgoing, shown, .. } = &mut self.links[peer];
        outgoing.reclaim(|position| {
            shown[ring::index(position)].take().into_iter().for_each(|slot| self.pool.release(slot))
        });
    }

    #[inline(always)]
    fn take_own_slot(&mut self, ports: &[Port]) -> Option<Slot> {
        if !self.pool.allows(ports) {
            ports.iter().for_each(|port| self.reclaim(port.peer));
            // Slots shown to several may have had other readers.
            if ports.len() > 1 && !self.pool.allows(ports) {
                (0..self.links.len()).for_each(|peer| self.reclaim(peer));
            }
        }
        self.pool.allows(ports).then(|| self.pool.take_own())?
    }

    /// Whether `peer` has set aside so many messages of this class that it wants no more for now.
    #[inline(always)]
    fn is_paused(&mut self, peer: Rank, channel: Channel) -> bool {
        let is_noted = |links: &Self| links.links[peer].outgoing.note >> channel.class() & 1 != 0;
        self.links[peer].outgoing.note != 0 && is_noted(self) && {
            self.reclaim(peer);
            is_noted(self)
        }
    }

    #[cold]
    fn consume_set_aside(&mut self, arrival: Arrival) {
        let link = &mut self.links[arrival.peer];
        link.set_aside.pop(arrival.head.channel);
        if link.incoming.leave_note(link.set_aside.overfull()) {
            self.note_to_wake(arrival.peer);
        }
    }

    #[inline(always)]
    fn next_payload(&mut self, peer: Rank) -> *mut u8 {
        self.links[peer].outgoing.next().cast::<u8>().wrapping_add(offset_of!(Message, payload))
    }

    fn post_word(&mut self, peer: Rank, head: Head, word: usize) -> bool {
        let has_room = self.has_room(peer);
        if has_room {
            self.post(peer, head, Some(word as u64));
        }
        has_room
    }

    /// Completes the next cell to `peer`, and publishes it.
    #[inline(always)]
    fn post(&mut self, peer: Rank, head: Head, word: Option<u64>) {
        let outgoing = &mut self.links[peer].outgoing;
        assert!(outgoing.has_room());
        // SAFETY: there is room, so the cell is this end's until it is published.
        let message = unsafe { &mut *outgoing.next() };
        if let Some(word) = word {
            message.payload[..8].copy_from_slice(&word.to_ne_bytes());
        }
        message.head = head;
        outgoing.publish();
        self.note_to_wake(peer);
    }

    #[inline(always)]
    fn note_to_wake(&mut self, peer: Rank) {
        let link = &mut self.links[peer];
        link.released_quietly = 0;
        if !std::mem::replace(&mut link.is_to_wake, true) {
            self.to_wake.push(peer);
        }
    }
}

impl Link {
    #[cold]
    fn peek_set_aside(&self, peer: Rank, channel: Channel) -> Option<Arrival> {
        let (head, payload) = self.set_aside.first(channel)?;
        let word = payload.first_chunk().copied().map_or(0, u64::from_ne_bytes);
        Some(Arrival { peer, head: *head, position: None, word, data: payload.as_ptr(), bytes: head.bytes() })
    }
}

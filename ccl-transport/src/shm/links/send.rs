//! The sending half of the links.

use super::{Link, Links};
use crate::message::{Arrival, Form, Head, INLINE_BYTES, Message, Reply, Room, Space};
use crate::shm::ring;
use crate::shm::slots::Slot;
use crate::{Channel, Label};
use ccl_core::plan::Port;
use ccl_core::{Rank, Signature};
use std::mem::offset_of;

impl Links {
    #[inline(always)]
    pub fn reserve(&mut self, ports: &[Port], channel: Channel, bytes: usize) -> Option<Space> {
        debug_assert!(bytes <= self.fragment_bytes());
        if !ports.iter().all(|port| self.has_room(port.peer) && !self.is_paused(port.peer, channel)) {
            return None;
        }
        if bytes <= INLINE_BYTES {
            return Some(Space {
                data: self.next_payload(ports[0].peer),
                bytes,
                slot: None,
                kind: Room::Warm,
            });
        }
        let held = if let [only] = ports { self.pool.take_held(only.peer) } else { None };
        let slot = held.or_else(|| self.take_own_slot(ports))?;
        Some(Space {
            data: self.segment.slot(slot),
            bytes,
            slot: Some(slot),
            kind: if held.is_some() { Room::Warm } else { Room::Cold },
        })
    }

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
        Some(Space {
            data: self.segment.slot(slot),
            bytes: arrival.bytes,
            slot: Some(slot),
            kind: Room::Warm,
        })
    }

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
            if label.channel.is_metered() {
                link.newest.get_mut(label.channel.context())[label.channel.class()].note(label.channel);
            }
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

    pub(crate) fn stop_lending(&mut self, peer: Rank) {
        self.links[peer].takes_loans = false;
    }

    pub(crate) fn lend(&mut self, peer: Rank, label: Label, data: *const u8) -> bool {
        let head = Head::new(Form::Loan, 0, label.channel, label.signature);
        self.links[peer].takes_loans && self.post_word(peer, head, data.expose_provenance())
    }

    pub(crate) fn reply(&mut self, peer: Rank, channel: Channel, reply: Reply) -> bool {
        let (form, word) = match reply {
            Reply::Limit(limit) => (Form::Limit, limit),
            Reply::Borrowed(bytes) => (Form::Borrowed, bytes),
        };
        self.post_word(peer, Head::new(form, 0, channel, Signature::default()), word)
    }

    #[inline(always)]
    pub(super) fn has_room(&mut self, peer: Rank) -> bool {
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

    /// Whether `peer` has set aside so many messages of this kind that it wants none of further calls for now.
    #[inline(always)]
    fn is_paused(&self, peer: Rank, channel: Channel) -> bool {
        #[cold]
        fn look(links: &Links, peer: Rank, channel: Channel) -> bool {
            let newest = links.links[peer].newest.get(channel.context());
            channel.is_metered()
                && !newest.is_some_and(|newest| newest[channel.class()].covers(channel))
                && links.segment.pauses(links.rank, peer).holds(channel)
        }
        self.links[peer].outgoing.note != 0 && look(self, peer, channel)
    }

    #[inline(always)]
    fn next_payload(&mut self, peer: Rank) -> *mut u8 {
        self.links[peer].outgoing.next().cast::<u8>().wrapping_add(offset_of!(Message, payload))
    }

    pub(super) fn post_word(&mut self, peer: Rank, head: Head, word: usize) -> bool {
        let has_room = self.has_room(peer);
        if has_room {
            self.post(peer, head, Some(word as u64));
        }
        has_room
    }

    /// Completes the next cell to `peer`, and publishes it.
    #[inline(always)]
    pub(super) fn post(&mut self, peer: Rank, head: Head, word: Option<u64>) {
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
}

//! Packets over TCP, through connections that are made when a rank first sends to another.
//!
//! A payload goes to the kernel from where it lies. Two ranks may have several connections, or *rails*, which take
//! turns. Each packet names the rail of the next, so a receiver always has just one socket to ask.

#[cfg(test)]
mod fuzz;
mod link;
mod reader;

use super::header::{Header, MOST_PAYLOAD};
use super::inbox::{Inbox, Payload};
use super::wire::{Want, Wire};
use crate::Channel;
use crate::service::{Alarm, Delivery, Service};
use ccl_core::Rank;
use link::Link;
use std::sync::Arc;

pub struct Tcp {
    links: Box<[Option<Box<Link>>]>,
    /// The peers whose links may still hold something that was sent.
    busy: Vec<Rank>,
    /// Counts the polls.
    round: u64,
    service: Arc<Service>,
}

impl Tcp {
    pub fn new(service: Arc<Service>) -> Self {
        let links = (0..service.directory().size()).map(|_| None).collect();
        Self { links, busy: Vec::new(), round: 1, service }
    }

    fn link(&mut self, peer: Rank) -> &mut Link {
        self.links[peer]
            .get_or_insert_with(|| Box::new(Link::new(peer, self.service.directory().rails(peer))))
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
            self.link(peer).connect(rail, socket, inbox);
            inbox.is_active = true;
        }
        self.busy.retain(|&peer| {
            self.links[peer].as_mut().is_some_and(|link| {
                link.is_listed = link.flush(inbox) || link.has_unseen();
                link.is_listed
            })
        });
    }

    fn has_room(&mut self, peer: Rank, _: &mut Inbox) -> bool {
        let link = self.link(peer);
        let has_room = link.has_room();
        if link.must_call() {
            self.service.connect(peer);
        }
        has_room
    }

    unsafe fn send(&mut self, peer: Rank, header: Header, payload: Payload, inbox: &mut Inbox) {
        let link = self.link(peer);
        // SAFETY: this function has the same terms.
        unsafe { link.send(header, payload, inbox) };
        if !std::mem::replace(&mut link.is_listed, true) {
            self.busy.push(peer);
        }
    }

    unsafe fn receive(&mut self, peer: Rank, want: Option<Want>, inbox: &mut Inbox) {
        if let Some(link) = &mut self.links[peer] {
            // SAFETY: likewise.
            unsafe { link.receive(want, self.round, inbox) };
        }
    }

    fn unsent(&self, is_wanted: &dyn Fn(Rank, Channel) -> bool, inbox: &Inbox, each: &mut dyn FnMut(Rank)) {
        let holds = |&peer: &Rank| {
            self.links[peer].as_ref().is_some_and(|it| it.holds(|channel| is_wanted(peer, channel), inbox))
        };
        self.busy.iter().copied().filter(holds).for_each(each);
    }

    fn watch(&mut self, peers: &[Rank], alarm: &Alarm, inbox: &Inbox) -> bool {
        peers
            .iter()
            .filter_map(|&peer| self.links[peer].as_ref())
            .fold(true, |all, link| link.watch(alarm, inbox) & all)
    }

    fn is_exhausted(&self, peer: Rank, inbox: &Inbox) -> Option<bool> {
        Some(self.links[peer].as_ref().is_none_or(|link| link.is_exhausted(inbox)))
    }
}

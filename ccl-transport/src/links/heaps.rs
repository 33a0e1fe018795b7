//! The links' part in lending memory of the [heap](crate::heap). It stays on its host.

use super::{Links, Way};
use crate::Label;
use crate::heap::{Location, Mapping};
use ccl_core::Rank;
use ccl_core::plan::Port;
use std::sync::Arc;

impl Links {
    /// Tells the neighbours that this rank would lend from the arena of `location`.
    pub fn offer(&mut self, location: &Location) {
        self.local.offer(location);
    }

    /// Maps what `peer` has offered since this was last called, as far as the system allows.
    #[inline]
    pub fn take_offers(&mut self, peer: Rank) {
        if let Way::Local(seat) = self.way(peer) {
            self.local.take_offers(seat);
        }
    }

    /// Maps the arena of a location in `peer`'s heap now, if the system allows, and takes loans from it.
    pub fn map_arena(&mut self, peer: Rank, location: &Location) -> Option<Arc<Mapping>> {
        let Way::Local(seat) = self.way(peer) else { return None };
        self.local.map_arena(seat, location.arena, &location.card)
    }

    /// Lends what lies at `location` to all of `ports`, or returns false and lends to none.
    pub(crate) fn lend_mapped(&mut self, ports: &[Port], label: Label, location: &Location) -> bool {
        let seat = |links: &Self, port: &Port| {
            if let Way::Local(seat) = links.way(port.peer) { Some(seat) } else { None }
        };
        if !ports
            .iter()
            .all(|port| seat(self, port).is_some_and(|it| self.local.may_lend_mapped(it, location)))
        {
            return false;
        }
        for port in ports {
            let label = Label { channel: label.channel.lane(port.lane), ..label };
            seat(self, port).into_iter().for_each(|seat| self.local.lend_mapped(seat, label, location));
        }
        true
    }

    #[inline]
    pub(crate) fn mapped(&self, peer: Rank, word: u64, bytes: usize) -> Option<*const u8> {
        if let Way::Local(seat) = self.way(peer) { self.local.mapped(seat, word, bytes) } else { None }
    }

    /// Whether what was just read of a loan from `peer` may be wrong, because its call has ended in failure.
    #[inline]
    pub fn has_given_up(&self, peer: Rank) -> bool {
        matches!(self.way(peer), Way::Local(seat) if self.local.has_given_up(seat))
    }
}

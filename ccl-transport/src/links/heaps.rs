//! The links' part in reading and writing memory of the [heap](crate::heap). It stays on its host.

use super::{Links, Way};
use crate::heap::{Location, Mapping};
use crate::{Channel, Label};
use ccl_core::Rank;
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

    #[inline]
    fn seat_of(&self, peer: Rank) -> Option<Rank> {
        if let Way::Local(seat) = self.way(peer) { Some(seat) } else { None }
    }

    /// Whether `peer` can be told of a `location` now, in a loan or an invitation.
    pub(crate) fn may_name(&mut self, peer: Rank, location: &Location) -> bool {
        self.seat_of(peer).is_some_and(|seat| self.local.may_name(seat, location))
    }

    pub(crate) fn lend_mapped(&mut self, peer: Rank, label: Label, location: &Location) {
        self.seat_of(peer).into_iter().for_each(|seat| self.local.lend_mapped(seat, label, location));
    }

    pub(crate) fn invite(&mut self, peer: Rank, label: Label, location: Location, bytes: usize) {
        self.seat_of(peer).into_iter().for_each(|seat| self.local.invite(seat, label, location, bytes));
    }

    pub(crate) fn close_invitation(&mut self, peer: Rank, call: Channel) {
        self.seat_of(peer).into_iter().for_each(|seat| self.local.close_invitation(seat, call));
    }

    pub(crate) fn post_written(&mut self, peer: Rank, label: Label) -> bool {
        self.seat_of(peer).is_some_and(|seat| self.local.post_written(seat, label))
    }

    pub(crate) fn mark_writing(&self, is_writing: bool) {
        self.local.mark_writing(is_writing);
    }

    /// Returns once no peer can write to this rank's buffers. It must follow the posting of a failure. Meanwhile
    /// it lets `call_roll` look for the dead.
    pub fn withdraw_invitations(&mut self, call_roll: impl Fn()) {
        self.local.withdraw_invitations(call_roll);
    }

    #[inline]
    pub(crate) fn mapped(&self, peer: Rank, word: u64, bytes: usize) -> Option<*mut u8> {
        self.local.mapped(self.seat_of(peer)?, word, bytes)
    }

    /// Whether what was just read of a loan from `peer` may be wrong, because its call has ended in failure.
    #[inline]
    pub fn has_given_up(&self, peer: Rank) -> bool {
        matches!(self.way(peer), Way::Local(seat) if self.local.has_given_up(seat))
    }
}

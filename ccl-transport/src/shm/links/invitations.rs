//! Letting a sender write a transfer straight into the receiver's buffer, which must lie in the [heap].
//!
//! A writer marks its shelf and then asks whether the receiver has given up. A rank that gives up says so and then
//! looks at the marks of those that it has invited. A full fence on each side means that one sees what the other did.

use super::Links;
use super::heaps::word_of;
use crate::heap::{self, Location};
use crate::message::{Form, Head};
use crate::{Channel, Label};
use ccl_core::Rank;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

/// A writer that takes longer over one piece has been stopped.
const PATIENCE: Duration = Duration::from_millis(300);

/// Memory that a peer may be writing.
pub struct Invitation {
    call: Channel,
    location: Location,
    bytes: usize,
}

impl Links {
    /// There must be room, and `peer` must have mapped the arena, as for a loan.
    pub fn invite(&mut self, peer: Rank, label: Label, location: Location, bytes: usize) {
        self.links[peer].invitations.push(Invitation { call: label.channel.call(), location, bytes });
        self.post(
            peer,
            Head::new(Form::Invitation, 0, label.channel, label.signature),
            Some(word_of(&location)),
        );
    }

    pub fn close_invitation(&mut self, peer: Rank, call: Channel) {
        self.links[peer].invitations.retain(|it| it.call != call);
    }

    pub fn post_written(&mut self, peer: Rank, label: Label) -> bool {
        self.post_word(peer, Head::new(Form::Written, 0, label.channel, label.signature), 0)
    }

    /// Makes this rank's count of strokes odd while it writes, and even again afterwards.
    #[inline]
    pub fn mark_writing(&self, is_writing: bool) {
        let strokes = &self.segment.shelf(self.rank).strokes.0;
        strokes.store(strokes.load(Relaxed) + 1, Release); // Pairs with the acquire in `withdraw_invitations`.
        if is_writing {
            fence(SeqCst); // Pairs with the fence there.
        }
    }

    pub fn withdraw_invitations(&mut self, call_roll: impl Fn()) {
        fence(SeqCst);
        let started = Instant::now();
        for peer in 0..self.links.len() {
            let invitations = std::mem::take(&mut self.links[peer].invitations);
            if invitations.is_empty() {
                continue;
            }
            let strokes = &self.segment.shelf(peer).strokes.0;
            let before = strokes.load(Acquire);
            let is_writing =
                || before % 2 == 1 && strokes.load(Acquire) == before && !self.record(peer).is_gone();
            // A thread of this process writes through this rank's own mapping, and so cannot be shut out.
            let process = |rank| self.record(rank).arrival.get().map(|it| it.process);
            let is_thread =
                process(peer).zip(process(self.rank)).is_some_and(|(theirs, own)| theirs.is(&own));
            while is_writing() && (started.elapsed() < PATIENCE || is_thread) {
                std::thread::sleep(started.elapsed().min(PATIENCE) / 8);
                call_roll();
            }
            if is_writing() {
                invitations.iter().for_each(|it| heap::withdraw(&it.location, it.bytes));
            }
        }
    }
}

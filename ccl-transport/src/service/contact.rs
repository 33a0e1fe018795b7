//! What a rank has yet to tell one peer.
//!
//! A line gives up on a peer whose kernel takes nothing for a while, and a stopped process reads nothing. So only as
//! much news is written as any socket holds, until the peer says that it has heard it.

use super::news::Note;
use crate::session::Message;
use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::sync::mpsc;
use std::time::Instant;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const MOST_UNHEARD: usize = 24 << 10;
/// How much a [`Note::Heard`] stands for.
const HEARD: usize = MOST_UNHEARD / 3;

/// A note, and whatever waits for it to be written.
pub struct Outgoing(
    Note,
    #[expect(dead_code, reason = "it is there to be dropped")] Option<mpsc::Sender<()>>,
);

impl Borrow<Note> for Outgoing {
    fn borrow(&self) -> &Note {
        &self.0
    }
}

/// A line that is up, or will be.
pub struct Contact {
    queue: UnboundedSender<Outgoing>,
    /// The queue's other end, until the line is up.
    pub parked: Option<UnboundedReceiver<Outgoing>>,
    /// By context, when each question was put that the peer has yet to answer.
    pub asked: HashMap<u16, Instant>,
    /// When it was asked for the time, if it has yet to answer, and how many such questions were left.
    pub timed: Option<(u64, u8)>,
    backlog: VecDeque<Note>,
    /// The bytes of news that each end has yet to confirm.
    unheard: usize,
    unconfirmed: usize,
}

impl Contact {
    pub fn new() -> Self {
        let (queue, parked) = unbounded_channel();
        Self {
            queue,
            parked: Some(parked),
            asked: HashMap::new(),
            timed: None,
            backlog: VecDeque::new(),
            unheard: 0,
            unconfirmed: 0,
        }
    }

    /// Sends news in its turn.
    pub fn tell(&mut self, note: Note) {
        self.backlog.push_back(note);
        self.flush();
    }

    /// Sends one of the few notes that can't wait. `written` is dropped once it is, or at once if the line is not up.
    pub fn tell_now(&mut self, note: Note, written: Option<mpsc::Sender<()>>) {
        self.unheard += weight(&note);
        _ = self.queue.send(Outgoing(note, written.filter(|_| self.parked.is_none())));
    }

    /// Does the accounts for a note that has come.
    pub fn count(&mut self, note: &Note) {
        if let Note::Heard = note {
            self.unheard = self.unheard.saturating_sub(HEARD);
            self.flush();
        }
        self.unconfirmed += weight(note);
        if self.unconfirmed >= HEARD {
            self.unconfirmed -= HEARD;
            self.tell_now(Note::Heard, None);
        }
    }

    fn flush(&mut self) {
        while let Some(note) = self.backlog.pop_front_if(|_| self.unheard < MOST_UNHEARD) {
            self.tell_now(note, None);
        }
    }
}

fn weight(note: &Note) -> usize {
    /// The kernel's share of even the shortest.
    const OVERHEAD: usize = 64;
    if let Note::News(..) = note { note.encode().len() + OVERHEAD } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::super::news::{Item, News};
    use super::*;

    #[test]
    fn a_peer_that_reads_nothing_is_sent_little_and_later_gets_all_in_order() {
        let (mut teller, mut hearer) = (Contact::new(), Contact::new());
        let (mut told, mut confirmed) = (teller.parked.take().unwrap(), hearer.parked.take().unwrap());
        let news = News::Within(0, Item::Surveyed(1, Default::default()));
        (0..4096).for_each(|rank| teller.tell(Note::News(rank, news.clone())));
        assert!(told.len() < 100);
        let mut next = 0;
        while let Ok(Outgoing(note, _)) = told.try_recv() {
            assert!(matches!(note, Note::News(rank, _) if rank == next));
            next += 1;
            hearer.count(&note);
            confirmed.try_recv().into_iter().for_each(|Outgoing(note, _)| teller.count(&note));
        }
        assert_eq!(next, 4096);
    }
}

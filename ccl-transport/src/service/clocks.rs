//! Looking at the clocks of the rank's neighbours in the graph, for those who put traces on one timeline.

use super::lines::{Line, Switchboard};
use super::news::Note;
use super::{Command, Service};
use ccl_core::Rank;
use rustix::time::{ClockId, clock_gettime};

/// How many questions follow each other. The first finds the peer's thread asleep, and any may be delayed.
const ROUNDS: u8 = 4;

/// A look at a peer's clock. Times are nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// Its number in the communicator that joined.
    pub peer: Rank,
    /// When the question left.
    pub asked: u64,
    /// What the peer's clock showed.
    pub shown: u64,
    /// When the answer came.
    pub answered: u64,
}

pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Service {
    /// Each neighbour's quickest reading since this was last called. It also asks for new ones.
    pub fn read_clocks(&self) -> Vec<ClockReading> {
        let readings = std::mem::take(&mut self.shared.board().clocks);
        _ = self.commands.send(Command::ReadClocks);
        readings.into_values().collect()
    }
}

impl Switchboard {
    pub fn read_clocks(&self) {
        let directory = &self.shared.directory;
        let is_far = |&peer: &Rank| !directory.host_mates(directory.rank()).any(|mate| mate == peer);
        self.graph.borrow().iter().copied().filter(is_far).for_each(|peer| self.ask_time(peer, ROUNDS));
    }

    /// One question at a time, so that they don't pile up before a stopped process.
    fn ask_time(&self, peer: Rank, rounds: u8) {
        let mut contacts = self.contacts.borrow_mut();
        if let Some(contact) = contacts.get_mut(&(peer, Line::News)).filter(|it| it.timed.is_none()) {
            contact.timed = Some((now(), rounds));
            contact.tell_now(Note::TimeWanted, None);
        }
    }

    pub fn hear_time(&self, peer: Rank, shown: u64) {
        let timed = self.contacts.borrow_mut().get_mut(&(peer, Line::News)).and_then(|it| it.timed.take());
        let Some((asked, rounds)) = timed else { return };
        let reading = ClockReading { peer, asked, shown, answered: now() };
        let mut board = self.shared.board();
        let best = board.clocks.entry(peer).or_insert(reading);
        *best = std::cmp::min_by_key(*best, reading, |it| it.answered - it.asked);
        if rounds > 1 {
            self.ask_time(peer, rounds - 1);
        }
    }
}

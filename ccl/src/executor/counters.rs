//! The numbers by which ranks match their calls.

use ccl_core::{Collective, Rank};
use ccl_transport::{Channel, Roster};

pub struct Counters {
    /// How many collective calls have started, and how many of them still run.
    collectives: u64,
    unfinished: usize,
    /// How many messages have been sent to, and received from, each rank.
    messages: Box<[[u64; 2]]>,
}

impl Counters {
    pub fn new(ranks: usize) -> Self {
        Self { collectives: 0, unfinished: 0, messages: vec![[0; 2]; ranks].into() }
    }

    /// A new call's place among the collectives, or among the messages to or from `peer`, and its channel.
    #[inline(always)]
    pub fn start(&mut self, collective: Collective, peer: Rank) -> (u64, Channel) {
        let next = |counter: &mut u64| std::mem::replace(counter, *counter + 1);
        if collective.is_point_to_point() {
            let number = next(&mut self.messages[peer][usize::from(collective == Collective::Recv)]);
            return (number, Channel::point_to_point(number));
        }
        self.unfinished += 1;
        let number = next(&mut self.collectives);
        (number, Channel::collective(number))
    }

    #[inline(always)]
    pub fn finish(&mut self, collective: Collective, roster: &Roster) {
        if !collective.is_point_to_point() {
            self.unfinished -= 1;
            if self.unfinished == 0 {
                roster.post_finished(self.collectives);
            }
        }
    }
}

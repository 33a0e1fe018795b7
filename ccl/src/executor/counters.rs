//! The numbers by which ranks match their calls.

use ccl_core::{Collective, Rank, Signature};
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
    pub fn start(
        &mut self,
        collective: Collective,
        peer: Rank,
        signature: Signature,
        roster: &Roster,
    ) -> (u64, Channel) {
        let next = |counter: &mut u64| std::mem::replace(counter, *counter + 1);
        if collective.is_point_to_point() {
            let is_receive = collective == Collective::Recv;
            let number = next(&mut self.messages[peer][usize::from(is_receive)]);
            roster.post_message(number, signature, peer, is_receive);
            return (number, Channel::point_to_point(number));
        }
        self.unfinished += 1;
        let number = next(&mut self.collectives);
        roster.post_call(number, signature);
        (number, Channel::collective(number))
    }

    /// The number of the next collective call.
    pub fn next_collective(&self) -> u64 {
        self.collectives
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

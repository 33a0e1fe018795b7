//! The numbers by which ranks match their calls.

use crate::job::Job;
use ccl_core::{Collective, Rank, Signature};
use ccl_transport::{Channel, Roster};
use std::collections::BTreeSet;

pub struct Counters {
    /// How many collective calls have been made.
    collectives: u64,
    /// All before this number have finished, and so have the later ones in `overtakers`.
    finished: u64,
    overtakers: BTreeSet<u64>,
    /// How many messages with no tag have been sent to, and received from, each rank.
    messages: Box<[[u64; 2]]>,
    tagged: u64,
}

fn next(counter: &mut u64) -> u64 {
    std::mem::replace(counter, *counter + 1)
}

impl Counters {
    pub fn new(ranks: usize) -> Self {
        let messages = vec![[0; 2]; ranks].into();
        Self { collectives: 0, finished: 0, overtakers: BTreeSet::new(), messages, tagged: 0 }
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
        if !collective.is_point_to_point() {
            return Self::start_numbered(self.reserve(1), signature, roster);
        }
        let is_receive = collective == Collective::Recv;
        let number = next(&mut self.messages[peer][usize::from(is_receive)]);
        roster.post_message(number, signature, peer, is_receive);
        (number, Channel::point_to_point(number).within(roster.context()))
    }

    /// The same for a job, which may have a tag.
    pub fn start_job(&mut self, job: &Job, signature: Signature, roster: &Roster) -> (u64, Channel) {
        if job.tag == 0 {
            return self.start(job.collective, job.root, signature, roster);
        }
        let number = next(&mut self.tagged);
        roster.post_message(number, signature, job.root, job.collective == Collective::Recv);
        (number, Channel::tagged(job.tag).within(roster.context()))
    }

    /// The first number for so many collective calls, which will start later.
    #[inline(always)]
    pub fn reserve(&mut self, calls: usize) -> u64 {
        self.collectives += calls as u64;
        self.collectives - calls as u64
    }

    #[inline(always)]
    pub fn start_numbered(number: u64, signature: Signature, roster: &Roster) -> (u64, Channel) {
        roster.post_call(number, signature);
        (number, Channel::collective(number).within(roster.context()))
    }

    /// The number of the next collective call.
    pub fn next_collective(&self) -> u64 {
        self.collectives
    }

    /// The channel of the next message with this tag from `peer`.
    pub fn next_from(&self, peer: Rank, tag: u32, roster: &Roster) -> Channel {
        let channel =
            if tag == 0 { Channel::point_to_point(self.messages[peer][1]) } else { Channel::tagged(tag) };
        channel.within(roster.context())
    }

    /// Notes that so many collective calls from number `first` on have finished.
    #[inline(always)]
    pub fn finish(&mut self, first: u64, calls: usize, roster: &Roster) {
        if first == self.finished && self.overtakers.is_empty() {
            self.finished += calls as u64;
        } else {
            self.finish_out_of_order(first, calls);
        }
        roster.post_finished(self.finished);
    }

    #[cold]
    fn finish_out_of_order(&mut self, first: u64, calls: usize) {
        self.overtakers.extend(first..first + calls as u64);
        while self.overtakers.remove(&self.finished) {
            self.finished += 1;
        }
    }
}

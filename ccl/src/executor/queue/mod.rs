//! The calls of a communicator that have not finished, whoever made them. Any thread that waits advances them all.
//!
//! They form *strands*: one of collectives, and one for each peer, direction and tag. Strands advance together, and
//! each runs one call at a time, which bounds the slots and scratch that they take. [`order`] has the exception.

mod any_rank;
mod order;
mod sweep;
mod tickets;
mod traced;

pub use tickets::{Stub, Ticket};

use super::bundle::Bundle;
use super::pipeline::Pipeline;
use super::watch::Watch;
use crate::ANY_RANK;
use crate::job::Job;
use any_rank::Unmatched;
use ccl_core::{Collective, Rank};
use order::{Order, Place};
use std::collections::{HashMap, VecDeque};
use std::time::Instant;
use tickets::Tickets;

/// What a queue is given to do.
pub enum Work {
    Job(Job),
    Bundle(Bundle),
}

pub struct Queue {
    pub tickets: Tickets,
    /// Whether its communicator is among the worker's clients.
    pub is_client: bool,
    /// Collectives of a higher priority come first.
    running: Vec<Running>,
    collectives: Order,
    /// The sends and receives that have not started. A strand is here for as long as it has a call.
    messages: HashMap<Strand, VecDeque<(Job, Ticket)>>,
    /// The strands of messages in which none runs.
    ready: Vec<Strand>,
    /// The receives from any rank, and the later ones with their tags, which may take only what those leave.
    unmatched: VecDeque<Unmatched>,
    sweeps: u32,
    last_patrol: Instant,
}

/// Sends or receives, with a peer and a tag.
type Strand = (Collective, Rank, u32);

fn strand_of(job: &Job) -> Strand {
    (job.collective, job.root, job.tag)
}

pub struct Waiting {
    work: Work,
    ticket: Ticket,
}

struct Running {
    pipeline: Pipeline,
    /// The calls that the pipeline stands for, if they are several.
    bundle: Option<Bundle>,
    ticket: Ticket,
    /// `None` for a message.
    place: Option<Place>,
    watch: Watch,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            tickets: Tickets::new(),
            is_client: false,
            running: Vec::with_capacity(1),
            collectives: Order::default(),
            messages: HashMap::with_capacity(1),
            ready: Vec::with_capacity(1),
            unmatched: VecDeque::new(),
            sweeps: 0,
            last_patrol: Instant::now(),
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.tickets.is_finished(None)
    }

    /// Whether such a call could start now.
    #[inline(always)]
    pub fn admits(&self, collective: Collective, peer: Rank, tag: u32) -> bool {
        self.is_empty() || self.has_nothing_before((collective, peer, tag))
    }

    #[inline(never)]
    fn has_nothing_before(&self, strand @ (collective, _, tag): Strand) -> bool {
        match collective {
            Collective::Recv if self.is_claimed(tag) => false,
            Collective::Send | Collective::Recv => !self.messages.contains_key(&strand),
            _ => self.collectives.is_empty() && self.places().next().is_none(),
        }
    }

    fn is_claimed(&self, tag: u32) -> bool {
        self.unmatched.iter().any(|it| it.job.tag == tag)
    }

    fn places(&self) -> impl Iterator<Item = Place> + Clone {
        self.running.iter().filter_map(|it| it.place)
    }

    /// Takes over a call that it [admitted](Self::admits), and that has started.
    pub fn resume(&mut self, pipeline: Pipeline, priority: u64, ticket: Ticket) {
        let operation = pipeline.operation();
        let place = operation.peer().is_none().then_some(Place { number: operation.terms.number, priority });
        if place.is_none() {
            self.messages.insert(strand_of(operation.job), VecDeque::new());
        }
        self.tickets.add(ticket, 1);
        self.run(Running { pipeline, bundle: None, ticket, place, watch: Watch::default() });
    }

    fn run(&mut self, running: Running) {
        let is_lower = |other: &Running| {
            other.place.zip(running.place).is_some_and(|(it, own)| it.priority < own.priority)
        };
        let index = running.place.and_then(|_| self.running.iter().position(is_lower));
        self.running.insert(index.unwrap_or(self.running.len()), running);
    }

    /// Keeps the order of the collectives, without shifting thousands of messages for each one that ends.
    fn remove(&mut self, index: usize) -> Running {
        let is_last_a_message = self.running.last().is_some_and(|it| it.place.is_none());
        if is_last_a_message { self.running.swap_remove(index) } else { self.running.remove(index) }
    }

    /// Adds collectives, of which the first has this number.
    pub fn push_collective(&mut self, mut work: Work, number: u64, priority: u64, ticket: Ticket) {
        self.tickets.add(ticket, work.calls());
        if let Work::Bundle(bundle) = &mut work {
            bundle.assign(0, ticket);
        }
        self.collectives.push(Place { number, priority }, Waiting { work, ticket });
    }

    /// The bundle that a call of this number would come right after, if that has not started.
    pub fn bundle_before(&mut self, number: u64) -> Option<&mut Bundle> {
        match self.collectives.newest()? {
            (first, Waiting { work: Work::Bundle(bundle), .. }) if first + bundle.len() as u64 == number => {
                Some(bundle)
            }
            _ => None,
        }
    }

    pub fn push_message(&mut self, job: Job, ticket: Ticket) {
        self.tickets.add(ticket, 1);
        if job.collective == Collective::Recv && (job.root == ANY_RANK || self.is_claimed(job.tag)) {
            return self.unmatched.push_back(Unmatched { job, ticket, watch: Watch::default() });
        }
        self.line_up(job, ticket);
    }

    fn line_up(&mut self, job: Job, ticket: Ticket) {
        let strand = strand_of(&job);
        let line = self.messages.entry(strand).or_insert_with(|| {
            self.ready.push(strand);
            VecDeque::new()
        });
        line.push_back((job, ticket));
    }
}

impl Work {
    pub fn calls(&self) -> usize {
        if let Self::Bundle(bundle) = self { bundle.len() } else { 1 }
    }
}

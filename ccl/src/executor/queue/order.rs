//! Which collective starts next.
//!
//! The oldest unfinished call always runs, so all ranks get on whatever else each has started. Beside it a few may
//! run that overtake. Each rank decides that alone: it changes when data moves, and never which data.

use super::Waiting;
use ccl_transport::Channel;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Each takes slots and scratch, and its first messages wait at peers that have not started it.
const MOST_RUNNING: usize = 3;

/// The collectives that have not started.
#[derive(Default)]
pub struct Order {
    /// By number, with their priorities.
    calls: BTreeMap<u64, (u64, Waiting)>,
    /// The priorities and numbers of those that may overtake.
    urgent: BTreeSet<(u64, Reverse<u64>)>,
}

/// A collective's place in the order.
#[derive(Clone, Copy)]
pub struct Place {
    pub number: u64,
    /// With 0 it overtakes nothing.
    pub priority: u64,
}

impl Order {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn push(&mut self, Place { number, priority }: Place, waiting: Waiting) {
        self.calls.insert(number, (priority, waiting));
        self.urgent.extend((priority > 0).then_some((priority, Reverse(number))));
    }

    pub fn newest(&mut self) -> Option<(u64, &mut Waiting)> {
        self.calls.iter_mut().next_back().map(|(&number, (_, waiting))| (number, waiting))
    }

    /// The call that should start beside those that are `running`, if any should.
    pub fn pop(&mut self, running: impl Iterator<Item = Place> + Clone) -> Option<(Place, Waiting)> {
        let first = *self.calls.first_key_value()?.0;
        let number = match running.clone().map(|it| it.number).min().filter(|&oldest| oldest < first) {
            None => first,
            Some(oldest) => {
                let &(priority, Reverse(number)) = self.urgent.last()?;
                let overtakes = running.clone().count() < MOST_RUNNING
                    && running.into_iter().all(|it| it.priority < priority)
                    && number - oldest < Channel::MOST_APART.into();
                overtakes.then_some(number)?
            }
        };
        let (priority, waiting) = self.calls.remove(&number)?;
        self.urgent.remove(&(priority, Reverse(number)));
        Some((Place { number, priority }, waiting))
    }
}

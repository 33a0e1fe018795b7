//! Collecting what is known to have happened before what.

use super::fit::Limits;
use crate::meetings::Needs;
use crate::trace::{Time, Trace};
use ccl_core::Collective;

/// The limits on each clock, as a time on it and one on its parent.
pub struct Evidence {
    parents: Vec<Option<usize>>,
    pub limits: Vec<Limits>,
    /// For each clock in the meeting at hand, the latest start that others need, and the earliest end that needs it.
    at_hand: Vec<(Option<Time>, Option<Time>)>,
    present: Vec<usize>,
}

impl Evidence {
    pub fn new(tree: &[(usize, usize)], count: usize) -> Self {
        let mut parents = vec![None; count];
        tree.iter().for_each(|&(clock, parent)| parents[clock] = Some(parent));
        let limits = (0..count).map(|_| Limits::default()).collect();
        Self { parents, limits, at_hand: vec![(None, None); count], present: Vec::new() }
    }

    pub fn gather(&mut self, trace: &Trace, clock_of: &[usize]) {
        for reading in &trace.readings {
            let (asker, shown) = (clock_of[reading.asker], (clock_of[reading.peer], reading.shown));
            self.precedes((asker, reading.asked), shown);
            self.precedes(shown, (asker, reading.answered));
        }
        for communicator in &trace.communicators {
            let members =
                communicator.members.iter().map(|&member| (clock_of[member], &trace.members[member]));
            self.meet(members.map(|(clock, member)| (clock, Some(member.joining), Some(member.joined))));
        }
        for meeting in trace.meetings.iter() {
            // An empty or uneven call may have nothing to take from a rank.
            let is_telling = |&&call: &&u32| {
                let (kind, has_data) = (trace.kind_of(call), trace.call(call).bytes > 0);
                let exchanges = |it: Collective| it == Collective::Barrier || has_data && !it.is_uneven();
                kind.is_complete() && kind.collective.is_some_and(exchanges)
            };
            let has_source = meeting.iter().any(|&call| trace.needs(call) == Needs::Source);
            self.meet(meeting.iter().filter(is_telling).map(|&index| {
                let (call, is_needed) = (trace.call(index), !has_source || trace.is_source(index));
                let end = (trace.needs(index) != Needs::Nobody).then_some(call.end);
                (clock_of[trace.kind_of(index).member], is_needed.then_some(call.start), end)
            }));
        }
    }

    /// Takes in that each of these starts came before each of these ends.
    fn meet(&mut self, parts: impl Iterator<Item = (usize, Option<Time>, Option<Time>)>) {
        let mut present = std::mem::take(&mut self.present);
        for (clock, start, end) in parts {
            let (latest, earliest) = self.at_hand[clock];
            present.extend((latest.or(earliest).is_none() && start.or(end).is_some()).then_some(clock));
            self.at_hand[clock] = (latest.max(start), earliest.into_iter().chain(end).min());
        }
        for &clock in &present {
            let Some(parent) = self.parents[clock] else { continue };
            for (first, second) in [(clock, parent), (parent, clock)] {
                if let (Some(start), Some(end)) = (self.at_hand[first].0, self.at_hand[second].1) {
                    self.precedes((first, start), (second, end));
                }
            }
        }
        present.drain(..).for_each(|clock| self.at_hand[clock] = (None, None));
        self.present = present;
    }

    fn precedes(&mut self, (first, earlier): (usize, Time), (second, later): (usize, Time)) {
        if self.parents[first] == Some(second) {
            self.limits[first].upper.push((earlier, later));
        } else if self.parents[second] == Some(first) {
            self.limits[second].lower.push((later, earlier));
        }
    }
}

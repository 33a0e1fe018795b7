//! Counts and times, for the report of a run. Nothing is asserted about them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

#[derive(Default)]
pub struct Tally {
    pub results: usize,
    faults: BTreeMap<String, usize>,
    /// This round's, by the generation that it ends.
    shrinks: BTreeMap<u32, Shrink>,
    /// A stopped rank holds the others up, so its round is not timed.
    has_stop: bool,
    death_to_error: Vec<Duration>,
    shrinking: Vec<Duration>,
    death_to_successor: Vec<Duration>,
}

#[derive(Default)]
struct Shrink {
    first_death: Option<Duration>,
    death_to_error: Vec<Duration>,
    last_call: Duration,
    last_return: Duration,
}

impl Tally {
    pub fn faults(&self) -> usize {
        self.faults.values().sum()
    }

    pub fn count_fault(&mut self, kind: String) {
        *self.faults.entry(kind).or_default() += 1;
    }

    pub fn count_stop(&mut self) {
        self.count_fault("Stop".into());
        self.has_stop = true;
    }

    pub fn note_failure(&mut self, generation: u32, death: Option<Duration>, time: Duration) {
        let shrink = self.shrinks.entry(generation).or_default();
        shrink.first_death = shrink.first_death.into_iter().chain(death).min();
        shrink.death_to_error.extend(death.map(|death| time.saturating_sub(death)));
        shrink.last_call = shrink.last_call.max(time);
    }

    pub fn note_move(&mut self, generation: u32, time: Duration) {
        let shrink = self.shrinks.get_mut(&generation.wrapping_sub(1));
        shrink.into_iter().for_each(|it| it.last_return = it.last_return.max(time));
    }

    pub fn end_round(&mut self) {
        let (shrinks, has_stop) = (std::mem::take(&mut self.shrinks), std::mem::take(&mut self.has_stop));
        for it in shrinks.into_values().filter(|_| !has_stop) {
            self.death_to_error.extend(it.death_to_error);
            self.shrinking.push(it.last_return.saturating_sub(it.last_call));
            self.death_to_successor.extend(it.first_death.map(|death| it.last_return.saturating_sub(death)));
        }
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "chaos: {} results checked, {} faults: {:?}", self.results, self.faults(), self.faults)?;
        for (name, times) in [
            ("from a death to a survivor's error", &self.death_to_error),
            ("from the last call of shrink to its last return", &self.shrinking),
            ("from a death to that last return", &self.death_to_successor),
        ] {
            let mut times = times.clone();
            times.sort();
            let Some(last) = times.len().checked_sub(1) else { continue };
            let [median, most, nearly_all, all] =
                [50, 90, 99, 100].map(|percent| times[last * percent / 100]);
            let spread = format!("50% {median:.1?}, 90% {most:.1?}, 99% {nearly_all:.1?}, all {all:.1?}");
            writeln!(f, "chaos: {name}, {} times: {spread}", times.len())?;
        }
        Ok(())
    }
}

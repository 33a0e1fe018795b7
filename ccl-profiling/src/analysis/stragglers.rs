//! Deciding whom to name.
//!
//! In every call some rank is last, so all ranks of a balanced job are charged with something. A rank is named only if
//! its charges are large, come often or are gross, and stand out from those of the ranks that it keeps waiting.

use super::blame::Account;
use super::ledger::{Ledger, Spent};
use super::{NOTABLE_SHARE, median, share};
use std::collections::HashMap;

/// Habitual lateness is this many delays, which without the longest add up to more than a few time slices.
const LEAST_DELAYS: u64 = 3;
const LEAST_HABITUAL_DELAY: f64 = 20e6;
/// How many times as late as its victims a straggler is. Amid jitter, less is enough if it is this many standard
/// deviations more than chance would give.
const STANDS_OUT: f64 = 3.0;
const DEVIATIONS: f64 = 4.0;
/// Equal work may take longer by this share on a core that others use too.
const EQUAL_WORK: f64 = 0.15;

pub struct Judge<'a> {
    ledger: &'a Ledger<'a>,
    accounts: &'a [Account],
    pub totals: Vec<Spent>,
    /// By communicator, the time of its rank that has the median share of work.
    ordinary: Vec<Spent>,
    /// The share of each rank's work that neither an ordinary rank nor those that it keeps waiting have. Where cores are
    /// short, that share of its waits for one is due to its work too.
    surpluses: Vec<f64>,
    /// What a nanosecond of charges costs the job. All of them together cost what the rank that waits most waits.
    price: f64,
    duration: f64,
}

impl<'a> Judge<'a> {
    pub fn new(ledger: &'a Ledger<'a>, accounts: &'a [Account]) -> Self {
        let totals = Vec::from_iter((0..accounts.len()).map(|rank| ledger.total(rank)));
        let waits = || totals.iter().map(|total| total.waiting);
        let (price, window) = (share(waits().fold(0.0, f64::max), waits().sum()), &ledger.trace.window);
        let ordinary = Vec::from_iter(ledger.trace.communicators.iter().map(|communicator| {
            let mut all =
                Vec::from_iter(communicator.members.iter().map(|&it| totals[ledger.trace.members[it].rank]));
            all.sort_by(|a, b| a.own_share().total_cmp(&b.own_share()));
            all[(all.len() - 1) / 2]
        }));
        let surplus = |(account, total): (&Account, &Spent)| {
            let usual = account
                .among_victims(|victim| totals[victim].own)
                .max(ordinary[account.main_communicator()].own);
            Some(1.0 - share(usual, total.own))
                .filter(|&it| it >= EQUAL_WORK && !account.victims.is_empty())
                .unwrap_or(0.0)
        };
        let surpluses = accounts.iter().zip(&totals).map(surplus).collect();
        Self {
            ledger,
            accounts,
            totals,
            ordinary,
            surpluses,
            price,
            duration: (window.end - window.start) as f64,
        }
    }

    /// The nanoseconds that a rank's own lateness has cost the job.
    pub fn cost(&self, rank: usize) -> f64 {
        (self.accounts[rank].own * self.price).min(self.accounts[rank].delay()) + self.stretch(rank)
    }

    /// The part of its cost that comes from having to wait for a core for its extra work.
    pub fn stretch(&self, rank: usize) -> f64 {
        (self.surpluses[rank] * self.totals[rank].starved).min(self.accounts[rank].starved * self.price)
    }

    pub fn starvation_cost(&self, rank: usize) -> f64 {
        (self.accounts[rank].starved * self.price).min(self.totals[rank].starved) - self.stretch(rank)
    }

    pub fn is_notable(&self, cost: f64) -> bool {
        cost >= (NOTABLE_SHARE * self.duration).max(LEAST_HABITUAL_DELAY)
    }

    /// What the lateness of these ranks costs, if that is notable and not mostly one's.
    pub fn cost_of_turns(&self, ranks: impl Iterator<Item = usize>) -> Option<f64> {
        let (total, most) = self.total_and_most(ranks);
        (self.is_notable(total) && 3.0 * most <= 2.0 * total).then_some(total)
    }

    fn total_and_most(&self, ranks: impl Iterator<Item = usize>) -> (f64, f64) {
        ranks
            .map(|rank| self.cost(rank))
            .fold((0.0, 0.0), |(total, most), cost| (total + cost, cost.max(most)))
    }

    /// The ranks that are late because they were kept waiting.
    pub fn messengers(&self) -> impl Iterator<Item = usize> {
        (0..self.accounts.len()).filter(|&rank| self.is_notable(self.accounts[rank].passed_on * self.price))
    }

    /// The stragglers, the most costly first. Where ordinary ranks seem late, it also gives those with too little work.
    pub fn verdict(&self) -> (Vec<usize>, Vec<usize>) {
        let ranks = 0..self.accounts.len();
        let mut named = Vec::from_iter(ranks.clone().filter(|&rank| self.keeps_others_waiting(rank)));
        // Ranks that are late together share the cost, as those of a slow host do.
        let (total, most) = self.total_and_most(named.iter().copied());
        named.retain(|&rank| {
            self.is_notable(self.cost(rank)) || self.is_notable(total) && self.cost(rank) >= most / STANDS_OUT
        });
        // A server waits for whichever worker it asks first, and that one is no slower than the others.
        let suspects = named.len();
        named.retain(|&rank| {
            self.has_more_work(rank, self.ordinary[self.accounts[rank].main_communicator()].own_share())
        });
        let mut idle = Vec::new();
        if named.len() < suspects {
            let usual = median(self.totals.iter().map(Spent::own_share));
            idle.extend(ranks.filter(|&rank| self.totals[rank].own_share() <= usual - NOTABLE_SHARE));
        }
        named.sort_by(|&a, &b| self.cost(b).total_cmp(&self.cost(a)));
        (named, idle)
    }

    fn has_more_work(&self, rank: usize, usual_share: f64) -> bool {
        let total = &self.totals[rank];
        share(total.own + self.stretch(rank), total.total()) >= usual_share + NOTABLE_SHARE / 2.0
    }

    fn keeps_others_waiting(&self, rank: usize) -> bool {
        let account = &self.accounts[rank];
        let is_habitual = account.times_late() >= LEAST_DELAYS
            && account.delay() - account.longest_delay >= LEAST_HABITUAL_DELAY;
        // Stages of a pipeline wait for each other in turn, and have equal work.
        let victims_work = account.among_victims(|victim| self.totals[victim].own_share());
        let (delay, usual) = (account.delay(), account.among_victims(|victim| self.accounts[victim].delay()));
        let deviation =
            (account.squared_delays + account.among_victims(|it| self.accounts[it].squared_delays)).sqrt();
        (is_habitual || account.has_gross_delay)
            && self.has_more_work(rank, victims_work)
            && (delay >= STANDS_OUT * usual
                || delay >= 1.5 * usual && delay - usual >= DEVIATIONS * deviation)
    }

    /// The user's range in which a straggler spends most of its extra time, if one has much of it.
    pub fn range_at_fault(&self, rank: usize) -> Option<u32> {
        let victim = *self.accounts[rank].victims.iter().max_by(|a, b| a.1.total_cmp(b.1))?.0;
        let (own, usual) = (self.time_in_ranges(rank), self.time_in_ranges(victim));
        let extra = |name: &u32| own[name].0 - usual.get(name).map_or(0.0, |it| it.0);
        let most = own.keys().map(extra).fold(self.accounts[rank].delay() / 2.0, f64::max);
        // A step explains as much as the backward pass within it does, but says less.
        let telling = own.iter().filter(|(name, _)| extra(name) >= 0.8 * most);
        telling.min_by_key(|&(&name, &(_, length))| (length, name)).map(|(&name, _)| name)
    }

    /// For each name, the rank's own time within its ranges, and their whole length.
    fn time_in_ranges(&self, rank: usize) -> HashMap<u32, (f64, i64)> {
        let (mut times, span) = (HashMap::<u32, (f64, i64)>::new(), self.ledger.span(rank));
        for range in &self.ledger.trace.ranks[rank].ranges {
            let within = range.start.max(span.start)..range.end.unwrap_or(span.end).min(span.end);
            let (own, length) = times.entry(range.name).or_default();
            *length = length.saturating_add((within.end - within.start).max(0));
            *own += self.ledger.spent(rank, within).0.own;
        }
        times
    }
}

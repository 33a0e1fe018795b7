//! Following each wait back to its cause.
//!
//! Each moment for which a rank waits is charged in equal parts to the ranks that are still missing. A rank that is
//! charged is compared with one that was early, over the time since their previous meeting. As far as it spent longer on
//! its own work, the charge is its fault. As far as it spent longer waiting, the charge is added to those waits, and so
//! reaches their causes in whichever communicator. That needs later meetings to be settled before earlier ones.

use super::heat::{Heat, Layer};
use super::ledger::Ledger;
use super::{Class, share};
use crate::Progress;
use crate::meetings::Needs;
use crate::trace::Time;
use crate::waits::in_order_of_arrival;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

/// A rank counts as late if its own work took longer than another's by this many nanoseconds, and by this share.
const LEAST_DELAY: f64 = 20_000.0;
const LEAST_DELAY_SHARE: f64 = 0.03;
/// A delay this long is no accident of scheduling, if it makes the work take this many times as long, or is this share
/// of the job.
const GROSS_DELAY: f64 = 200e6;
const GROSS_FACTOR: f64 = 3.0;
const GROSS_SHARE: f64 = 0.1;

/// What one rank has been charged with, in nanoseconds that other ranks waited.
#[derive(Clone, Default)]
pub struct Account {
    pub own: f64,
    /// For having had no core.
    pub starved: f64,
    /// What it passed on, for having waited itself.
    pub passed_on: f64,
    /// The early ranks that it was compared with, and their parts of `own`.
    pub victims: HashMap<usize, f64>,
    /// The calls for which it was late by its own fault, by communicator and class.
    pub delays: HashMap<(usize, Class), Delays>,
    pub longest_delay: f64,
    pub squared_delays: f64,
    pub has_gross_delay: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Delays {
    pub count: u64,
    pub nanoseconds: f64,
    pub most_bytes: u64,
}

impl Account {
    pub fn times_late(&self) -> u64 {
        self.delays.values().map(|delays| delays.count).sum()
    }

    pub fn delay(&self) -> f64 {
        self.delays.values().fold(0.0, |sum, delays| sum + delays.nanoseconds)
    }

    /// The one in which it was late for longest.
    pub fn main_communicator(&self) -> usize {
        self.delays.iter().max_by(|a, b| a.1.nanoseconds.total_cmp(&b.1.nanoseconds)).map_or(0, |it| it.0.0)
    }

    /// The mean of a value over its victims, by their parts.
    pub fn among_victims(&self, value: impl Fn(usize) -> f64) -> f64 {
        let weighted = self.victims.iter().map(|(&victim, weight)| weight * value(victim));
        share(weighted.sum(), self.victims.values().sum())
    }
}

/// Each rank's account.
pub fn settle(ledger: &Ledger, heat: &mut Heat, progress: Progress) -> Vec<Account> {
    let (trace, meetings) = (ledger.trace, &ledger.trace.meetings);
    let has_wait =
        |&meeting: &u32| meetings.get(meeting as usize).iter().any(|&it| ledger.waits.cause(it).is_some());
    let mut order = Vec::from_iter((0..meetings.len() as u32).filter(has_wait));
    order.sort_by_cached_key(|&meeting| Reverse(ledger.waits.met(meetings.get(meeting as usize))));
    let accounts = vec![Account::default(); trace.ranks.len()];
    let mut court = Court { ledger, heat, accounts, surcharges: Surcharges(vec![0.0; trace.calls.len()]) };
    let (mut arrivals, mut charges) = (Vec::new(), Vec::new());
    for (done, &meeting) in order.iter().enumerate() {
        if done % 4096 == 0 {
            progress("finding causes", done as f64 / order.len() as f64);
        }
        let meeting = meeting as usize;
        in_order_of_arrival(trace, meetings.get(meeting), &mut arrivals);
        court.share_out(&arrivals, &mut charges);
        let previous = meetings.previous(meeting).map(|previous| ledger.waits.met(meetings.get(previous)));
        for (&(time, late), &charge) in arrivals.iter().zip(&charges).filter(|&(_, &charge)| charge > 0.0) {
            // The last of the clearly earlier ranks is more typical than the very first.
            let halfway = arrivals[0].0.midpoint(time).min(time - 1);
            let early = arrivals[arrivals.partition_point(|it| it.0 <= halfway).saturating_sub(1)].1;
            court.judge(late, early, previous, charge);
        }
    }
    let accounts = court.accounts;
    show_waits_in_vain(ledger, heat);
    accounts
}

/// Nobody is charged for these, since nothing is known of what the absent ranks did.
fn show_waits_in_vain(ledger: &Ledger, heat: &mut Heat) {
    let trace = ledger.trace;
    for meeting in trace.meetings.iter() {
        let stuck = meeting.iter().filter(|&&call| ledger.waits.is_in_vain(call));
        let waits = stuck.map(|&call| {
            let wait = ledger.covered_wait(trace.rank_of(call), call as usize);
            heat.add(Layer::Waiting, trace.rank_of(call), wait.clone(), 1.0);
            wait
        });
        if let Some(longest) = waits.max_by_key(|wait| wait.end - wait.start) {
            trace.absent_from(meeting).for_each(|rank| heat.add(Layer::Late, rank, longest.clone(), 1.0));
        }
    }
}

struct Court<'a> {
    ledger: &'a Ledger<'a>,
    heat: &'a mut Heat,
    accounts: Vec<Account>,
    surcharges: Surcharges,
}

impl Court<'_> {
    /// Gives the charge for each of a meeting's arrivals.
    fn share_out(&mut self, arrivals: &[(Time, u32)], charges: &mut Vec<f64>) {
        let (trace, waits) = (self.ledger.trace, self.ledger.waits);
        charges.clear();
        charges.resize(arrivals.len(), 0.0);
        // What each nanosecond costs while the ranks so far wait for the last, and what each absent one owes by now.
        let (mut rate, mut owed) = (0.0, 0.0);
        for (place, &(time, call)) in arrivals.iter().enumerate() {
            let since = time - arrivals[place.saturating_sub(1)].0;
            owed += rate * since as f64 / (arrivals.len() - place) as f64;
            charges[place] += owed;
            let Some(cause) = waits.cause(call) else { continue };
            let rank = trace.rank_of(call);
            let wait = self.ledger.covered_wait(rank, call as usize);
            if wait.is_empty() {
                continue;
            }
            let first = trace.ranks[rank].calls.start;
            let cost =
                (wait.end - wait.start) as f64 * (1.0 + self.surcharges.of(first, call as usize).max(0.0));
            self.heat.add(Layer::Waiting, rank, wait, 1.0);
            let awaited = (trace.start_of(cause), cause);
            match arrivals.binary_search(&awaited) {
                Ok(place) if trace.needs(call) != Needs::Everyone => charges[place] += cost,
                _ => rate += share(cost, (awaited.0 - time) as f64),
            }
        }
    }

    fn judge(&mut self, late: u32, early: u32, previous: Option<Time>, charge: f64) {
        let trace = self.ledger.trace;
        let [rank, victim] = [late, early].map(|call| trace.rank_of(call));
        let lateness = trace.start_of(early)..trace.start_of(late);
        let joined = || trace.member_of(late).joined.max(trace.member_of(early).joined);
        let since = previous.unwrap_or_else(joined).min(lateness.start).max(trace.window.start);
        let (spent, own_waits) = self.ledger.spent(rank, since..lateness.end);
        let usual = self.ledger.spent(victim, since..lateness.start).0;
        let extra = spent.beyond(&usual);
        let part = |kind: f64| share(kind, extra.total());

        let account = &mut self.accounts[rank];
        account.own += charge * part(extra.own);
        account.starved += charge * part(extra.starved);
        account.passed_on += charge * part(extra.waiting);
        if extra.waiting > 0.0 {
            let surcharge = charge * part(extra.waiting) / spent.waiting;
            self.surcharges.add(trace.ranks[rank].calls.clone(), own_waits, surcharge);
        }
        // The early rank may have been busy, or in an earlier call, for a part of the lateness.
        let felt = self.ledger.covered_wait(victim, early as usize).start.min(lateness.end)..lateness.end;
        let delay = part(extra.own) * (felt.end - felt.start) as f64;
        self.heat.add(Layer::Fault, rank, felt.clone(), part(extra.own));
        self.heat.add(Layer::Late, rank, felt, 1.0);
        if delay >= LEAST_DELAY + LEAST_DELAY_SHARE * usual.own {
            *account.victims.entry(victim).or_default() += charge * part(extra.own);
            let bytes = trace.call(late).bytes;
            let key = (trace.member_of(late).communicator, Class::of(trace, late, bytes));
            let delays = account.delays.entry(key).or_default();
            delays.count += 1;
            delays.nanoseconds += delay;
            delays.most_bytes = delays.most_bytes.max(bytes);
            account.longest_delay = account.longest_delay.max(delay);
            account.squared_delays += delay * delay;
            let is_much = spent.own >= GROSS_FACTOR * usual.own
                || delay >= GROSS_SHARE * (trace.window.end - trace.window.start) as f64;
            account.has_gross_delay |= delay >= GROSS_DELAY && is_much;
        }
    }
}

/// For each call, what each nanosecond of its wait costs others later on. It is a Fenwick tree of differences for each
/// rank, since one charge may be spread over any number of calls.
struct Surcharges(Vec<f64>);

impl Surcharges {
    /// `calls` lie within `own`, which are all of one rank's.
    fn add(&mut self, own: Range<usize>, calls: Range<usize>, amount: f64) {
        let tree = &mut self.0[own.clone()];
        for (from, amount) in [(calls.start, amount), (calls.end, -amount)] {
            let mut index = from - own.start;
            while let Some(node) = tree.get_mut(index) {
                *node += amount;
                index |= index + 1;
            }
        }
    }

    /// `first` is the first call of its rank.
    fn of(&self, first: usize, call: usize) -> f64 {
        let ends =
            std::iter::successors(Some(call - first + 1), |&end| Some(end & (end - 1)).filter(|&it| it > 0));
        ends.map(|end| self.0[first + end - 1]).sum()
    }
}

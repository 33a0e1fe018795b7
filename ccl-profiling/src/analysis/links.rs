//! Finding slow links.
//!
//! A link shows in the time that calls take once all their ranks are there. Noise makes some calls slow, and a slow link
//! makes all of them slow. So slow calls count only in long runs, or where they are three quarters of their kind, and
//! the time for which a rank had no core never does.

use super::bandwidth::bus_factor;
use super::{median, share, size_class};
use crate::format::Flags;
use crate::trace::Trace;
use crate::waits::Waits;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A healthy network takes no more nanoseconds than this for a short message.
const LONGEST_HOP: f64 = 500e3;
/// And it is no more times slower than the library expects of its kind.
const MOST_SHORTFALL: f64 = 16.0;
/// Nor than others that carry the same calls.
const MOST_CONTRAST: f64 = 4.0;
/// How many slow calls in a row are no accident, and how few calls can tell anything.
const RUN: usize = 8;
const LEAST_CALLS: usize = 3;

/// Hosts are named by the index of their first rank.
type Host = usize;

/// Where the network is slow.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// All of a host's traffic.
    Host(Host),
    /// Between two hosts, or somewhere among more.
    Among(BTreeSet<Host>),
}

/// Sums over the slow meetings.
#[derive(Default)]
pub struct Slowness {
    pub meetings: u64,
    pub bus_bytes: f64,
    pub moving: f64,
    /// The nanoseconds beyond what a healthy network may take.
    pub excess: f64,
    hosts: BTreeSet<Host>,
    /// For how long ranks of one host stood still for a second's.
    stalls: HashMap<(Host, Host), f64>,
}

/// The meetings of one series and size that cross the network.
struct Flow {
    /// Of fused ones only the first.
    meetings: Vec<u32>,
    /// The mean for one.
    bus_bytes: f64,
    /// Flows with the same are comparable.
    likeness: ((u32, Option<u8>), usize, usize),
    hosts: BTreeSet<Host>,
    typical: f64,
}

pub struct Inspector<'a> {
    trace: &'a Trace,
    waits: &'a Waits<'a>,
    /// By rank.
    pub hosts: Vec<Host>,
}

impl<'a> Inspector<'a> {
    pub fn new(waits: &'a Waits<'a>) -> Self {
        let trace = waits.trace;
        let mut hosts = Vec::from_iter(0..trace.ranks.len());
        for communicator in &trace.communicators {
            let mut firsts = HashMap::new();
            for member in communicator.members.iter().map(|&member| &trace.members[member]) {
                let first = *firsts.entry(member.about.host).or_insert(hosts[member.rank]);
                hosts[member.rank] = hosts[member.rank].min(first);
            }
        }
        Self { trace, waits, hosts }
    }

    pub fn find_slow_links(&self) -> BTreeMap<Place, Slowness> {
        let flows = self.flows();
        let mut typical = HashMap::<_, Vec<f64>>::new();
        flows.iter().for_each(|flow| typical.entry(flow.likeness).or_default().push(flow.typical));
        let usual = HashMap::<_, _>::from_iter(typical.into_iter().map(|(key, times)| (key, median(times))));
        let (distant, mut found) = (self.distant_hosts(), BTreeMap::<_, Slowness>::new());
        for flow in &flows {
            let slowness = self.inspect(flow, usual[&flow.likeness]);
            if slowness.meetings > 0 {
                found.entry(slowness.place(&distant)).or_default().absorb(slowness);
            }
        }
        // A host's link is also the one between it and another, or among several.
        let hosts = Vec::from_iter(found.keys().filter(|place| matches!(place, Place::Host(_))).cloned());
        let mut merged = BTreeMap::<_, Slowness>::new();
        for (place, slowness) in found {
            let covers = |it: &&Place| matches!((it, &place), (Place::Host(host), Place::Among(all)) if all.contains(host));
            merged.entry(hosts.iter().find(covers).cloned().unwrap_or(place)).or_default().absorb(slowness);
        }
        merged
    }

    fn flows(&self) -> Vec<Flow> {
        let (trace, mut flows) = (self.trace, Vec::new());
        for series in trace.meetings.series() {
            let mut by_size = BTreeMap::<_, (Vec<u32>, f64)>::new();
            for (bundle, bytes) in trace.bundles(series) {
                let meeting = trace.meetings.get(bundle.start);
                let kind = trace.kind_of(meeting[0]);
                if kind.flags.contains(Flags::NETWORK) && trace.is_whole(meeting) {
                    let collective = kind.collective.filter(|_| !kind.is_message()).map(|it| it as u8);
                    let (meetings, bus_bytes) = by_size.entry((size_class(bytes), collective)).or_default();
                    meetings.push(bundle.start as u32);
                    *bus_bytes += bus_factor(trace, meeting) * bytes as f64;
                }
            }
            by_size.retain(|_, (meetings, _)| meetings.len() >= LEAST_CALLS);
            flows.extend(by_size.into_iter().map(|(class, (meetings, bus_bytes))| {
                let first = trace.meetings.get(meetings[0] as usize);
                let hosts = BTreeSet::from_iter(first.iter().map(|&call| self.host_of(call)));
                let typical =
                    median(meetings.iter().map(|&it| self.net_transfer(trace.meetings.get(it as usize))));
                let bus_bytes = bus_bytes / meetings.len() as f64;
                Flow { likeness: (class, first.len(), hosts.len()), meetings, bus_bytes, hosts, typical }
            }));
        }
        flows
    }

    fn host_of(&self, call: u32) -> Host {
        self.hosts[self.trace.rank_of(call)]
    }

    /// How long a meeting took once its ranks were there, less the longest that any may have been without a core.
    fn net_transfer(&self, meeting: &[u32]) -> f64 {
        let starved = |&index: &u32| {
            let (call, rank) = (self.trace.call(index), &self.trace.ranks[self.trace.rank_of(index)]);
            rank.starved_within.between(call.start, call.end).min((call.end - self.waits.ready(index)) as f64)
        };
        self.waits.transfer(meeting) as f64 - meeting.iter().map(starved).fold(0.0, f64::max)
    }

    /// The host that a call stood still for, and for how long beyond its wait for late ranks.
    fn stall(&self, index: u32) -> Option<(Host, f64)> {
        let (trace, call) = (self.trace, self.trace.call(index));
        let time = Some(f64::from(call.stalled) - (self.waits.ready(index) - call.start) as f64)
            .filter(|&it| it > 0.0)?;
        let awaited = trace.member_at(trace.member_of(index).communicator, trace.kind_of(index).awaited)?;
        Some((self.hosts[trace.members[awaited].rank], time))
    }

    /// If all other hosts of three or more stood still for the same one, the least time that they did.
    fn common_stall(&self, meeting: &[u32], hosts: usize) -> f64 {
        if hosts < 3 || self.trace.kind_of(meeting[0]).is_rooted() {
            return 0.0;
        }
        let mut stalls = BTreeMap::<Host, HashMap<Host, f64>>::new();
        for (&call, (awaited, time)) in meeting.iter().filter_map(|call| Some((call, self.stall(*call)?))) {
            let longest = stalls.entry(awaited).or_default().entry(self.host_of(call)).or_default();
            *longest = longest.max(time);
        }
        let common = stalls.into_values().filter(|others| others.len() + 1 >= hosts);
        common.filter_map(|others| others.into_values().reduce(f64::min)).fold(0.0, f64::max)
    }

    fn excess(&self, meeting: &[u32], flow: &Flow, usual: f64) -> f64 {
        let (trace, time, hosts) = (self.trace, self.net_transfer(meeting), flow.hosts.len());
        let hops = 2.0 * f64::from(hosts.next_power_of_two().ilog2().max(1));
        let rate = trace.member_of(meeting[0]).about.bytes_per_second.max(1) as f64 / 1e9 / MOST_SHORTFALL;
        let allowed = hops * LONGEST_HOP + (flow.bus_bytes / rate).min(MOST_CONTRAST * usual);
        // In a tree all wait for the root, however fast it is.
        let is_even = !trace.kind_of(meeting[0]).algorithm.contains("tree");
        let stall = self.common_stall(meeting, hosts) - (self.waits.transfer(meeting) as f64 - time);
        (time - allowed).max(if is_even && stall >= time / 2.0 { stall - hops * LONGEST_HOP } else { 0.0 })
    }

    fn inspect(&self, flow: &Flow, usual: f64) -> Slowness {
        let meeting = |index: u32| self.trace.meetings.get(index as usize);
        let judge = |&index: &u32| (index, self.excess(meeting(index), flow, usual) as f32);
        let judged = Vec::from_iter(flow.meetings.iter().map(judge));
        let is_fast = |&(_, excess): &(_, f32)| excess <= 0.0;
        let is_rule = 4 * judged.iter().filter(|it| is_fast(it)).count() <= judged.len();
        let runs = judged.split(is_fast).filter(|run| is_rule || run.len() >= RUN);
        let mut slowness = Slowness { hosts: flow.hosts.clone(), ..Slowness::default() };
        for (meeting, excess) in runs.flatten().map(|&(index, excess)| (meeting(index), f64::from(excess))) {
            slowness.meetings += 1;
            slowness.bus_bytes += flow.bus_bytes;
            slowness.moving += self.waits.transfer(meeting) as f64;
            slowness.excess += excess;
            for (own, (other, time)) in
                meeting.iter().filter_map(|&it| Some((self.host_of(it), self.stall(it)?)))
            {
                *slowness.stalls.entry((own, other)).or_default() += time;
            }
        }
        slowness
    }

    /// The hosts whose quickest round trip to any other is much longer than is usual.
    fn distant_hosts(&self) -> BTreeSet<Host> {
        let mut quickest = BTreeMap::<Host, f64>::new();
        for reading in &self.trace.readings {
            for member in [reading.asker, reading.peer] {
                let least = quickest.entry(self.hosts[self.trace.members[member].rank]).or_insert(f64::MAX);
                *least = least.min((reading.answered - reading.asked) as f64);
            }
        }
        let longest = MOST_CONTRAST * median(quickest.values().copied()) + 2.0 * LONGEST_HOP;
        quickest.into_iter().filter(|&(_, time)| time > longest).map(|(host, _)| host).collect()
    }
}

impl Slowness {
    fn place(&self, distant: &BTreeSet<Host>) -> Place {
        if let Some(&host) = distant.intersection(&self.hosts).next() {
            return Place::Host(host);
        }
        let total: f64 = self.stalls.values().sum();
        let mut parts = BTreeMap::<Host, f64>::new();
        for (&(first, second), &time) in &self.stalls {
            [first, second]
                .into_iter()
                .for_each(|host| *parts.entry(host).or_default() += share(time, total));
        }
        // Of three hosts that are equally slow, each has a part in two thirds of the stalls.
        let most = parts.values().copied().fold(0.0, f64::max);
        parts.retain(|_, &mut part| part >= 0.72 && part >= 0.8 * most);
        match Vec::from_iter(parts.into_keys())[..] {
            [host] => {
                self.upstream_of(host).map_or(Place::Host(host), |other| Place::Among([host, other].into()))
            }
            [first, second] => Place::Among([first, second].into()),
            _ => Place::Among(self.hosts.clone()),
        }
    }

    /// A host that others stand still for may only be passing on what it gets slowly from this one.
    fn upstream_of(&self, host: Host) -> Option<Host> {
        let own = self.stalls.iter().filter(|((own, _), _)| *own == host);
        let (&(_, other), &time) = own.max_by(|a, b| a.1.total_cmp(b.1))?;
        self.stalls.values().all(|&any| any <= 2.0 * time).then_some(other)
    }

    fn absorb(&mut self, other: Self) {
        self.meetings += other.meetings;
        self.bus_bytes += other.bus_bytes;
        self.moving += other.moving;
        self.excess += other.excess;
    }
}

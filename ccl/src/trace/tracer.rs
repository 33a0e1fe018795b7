//! Following one rank's calls on one communicator, for the trace file and for `tracing`.

use super::attention::Attention;
use super::entry::Entry;
use super::file;
use crate::log::Log;
use ccl_core::{Algorithm, Collective, Rank, Settings, Topology};
use ccl_profiling::record::{ClockReading, Flags, Member, TraceFile, now, thread_id};
use ccl_transport::Roster;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use tracing::level_filters::LevelFilter;

/// The nanoseconds between two looks at other hosts' clocks. They start short, so that a short job gets some too.
const CLOCK_PAUSES: [u64; 2] = [1_000_000, 250_000_000];
/// How many combinations of peer, direction and tag have their messages counted.
const MOST_COUNTERS: usize = 1 << 16;

/// The default one writes no file.
#[derive(Default)]
pub struct Tracer {
    seat: Option<Seat>,
    pub attention: Attention,
    /// For the calls that the executor doesn't count as a reader needs: tagged messages, and those on a GPU.
    counters: Mutex<HashMap<Series, u64>>,
}

/// The tag, or `None` on a GPU; and for messages their direction and peer.
type Series = (Option<u32>, Option<(Collective, Rank)>);

/// A rank's place in the trace file.
struct Seat {
    file: &'static TraceFile,
    member: u32,
    /// The member whose links it uses.
    founder: u32,
    /// What its collectives travel by.
    transports: Flags,
    joined: u64,
    next_clock_reading: AtomicU64,
    last_progress: AtomicU64,
}

/// When a rank began to join a communicator, and from which other one.
#[derive(Clone, Copy)]
pub struct Joining {
    since: u64,
    /// The member and its founder.
    parent: Option<(u32, u32)>,
}

impl Joining {
    /// No rank may be able to finish joining before all have called it.
    pub fn now(parent: Option<&Tracer>) -> Self {
        let seat = parent.and_then(|parent| parent.seat.as_ref());
        Self { since: now(), parent: seat.map(|seat| (seat.member, seat.founder)) }
    }
}

/// What a rank that has joined is part of.
pub struct Membership<'a> {
    pub rank: Rank,
    pub topology: &'a Topology,
    pub roster: &'a Roster,
    pub network: Option<String>,
}

/// What is known of a call once it starts.
#[derive(Clone, Copy)]
pub struct Facts {
    pub number: u64,
    pub bytes: usize,
    pub algorithm: Algorithm,
    /// The root or the peer.
    pub peer: Rank,
    pub tag: u32,
}

impl Tracer {
    pub fn new(joining: Joining, membership: Membership, settings: &Settings, log: &Arc<Log>) -> Self {
        let (Membership { rank, topology, roster, network }, joined) = (membership, now());
        let Some(file) = file::open(settings, log) else { return Self::default() };
        let host = topology.host_of(rank);
        let member = file.join(&Member {
            communicator: roster.mark(),
            rank: rank as u32,
            size: topology.size() as u32,
            host: host as u32,
            network,
            bytes_per_second: topology.network().bytes_per_second,
            parent: joining.parent.map(|(parent, _)| parent),
            thread: thread_id(),
            joining: joining.since,
            joined,
        });
        let mut transports = Flags::empty();
        transports.set(Flags::SHARED_MEMORY, topology.hosts()[host].len() > 1);
        transports.set(Flags::NETWORK, topology.hosts().len() > 1);
        let founder = joining.parent.filter(|_| roster.context() != 0).map_or(member, |(_, founder)| founder);
        let (next_clock_reading, last_progress) = (u64::MAX.into(), joined.into());
        let seat = Seat { file, member, founder, transports, joined, next_clock_reading, last_progress };
        if transports.contains(Flags::NETWORK) {
            seat.read_clocks(roster, joined);
        }
        Self { seat: Some(seat), ..Self::default() }
    }

    /// Whether anything wants to hear of calls. It is one branch for the caller.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.seat.is_some() | (LevelFilter::current() >= LevelFilter::DEBUG)
    }

    /// The time at which calls are being made.
    #[inline(always)]
    pub fn pulse(&self) -> u64 {
        let time = now();
        if let Some(seat) = &self.seat {
            file::write(seat.file, |writer| writer.pulse(seat.member, time, false));
        }
        time
    }

    /// Fills in a call that starts, at `time` if that is later than when it was made.
    #[inline(always)]
    pub fn start(&self, entry: &mut Entry, facts: Facts, topology: &Topology, rank: Rank, time: Option<u64>) {
        let Facts { mut number, peer, tag, .. } = facts;
        let (is_on_gpu, message) = (entry.is_on_gpu(), entry.message().map(|direction| (direction, peer)));
        if is_on_gpu || tag != 0 {
            number = self.count(((!is_on_gpu).then_some(tag), message));
        }
        let transports = match &self.seat {
            Some(seat) if !is_on_gpu && message.is_none() => seat.transports,
            Some(_) if !is_on_gpu && topology.host_of(peer) == topology.host_of(rank) => Flags::SHARED_MEMORY,
            Some(_) if !is_on_gpu => Flags::NETWORK,
            _ => Flags::empty(),
        };
        entry.start(Facts { number, ..facts }, transports, time);
    }

    /// Beyond the limit it gives 0, which is right for tags that are used once.
    #[cold]
    fn count(&self, series: Series) -> u64 {
        let mut counters = self.counters.lock().unwrap_or_else(PoisonError::into_inner);
        if counters.len() >= MOST_COUNTERS && !counters.contains_key(&series) {
            return 0;
        }
        *counters.entry(series).and_modify(|count| *count += 1).or_default()
    }

    /// Records a call that has run to its end.
    #[inline(always)]
    pub fn finish(&self, entry: &mut Entry, roster: &Roster, time: u64) {
        let Some(seat) = &self.seat else { return };
        file::write(seat.file, |writer| {
            writer.call(seat.member, &entry.record(time, Flags::empty(), &self.attention));
            writer.pulse(seat.member, time, true);
        });
        if time >= seat.next_clock_reading.load(Relaxed) {
            seat.read_clocks(roster, time);
        }
    }

    /// Records how a call stood at `time`. It takes no part in this thread's own reckoning, so a GPU may have run it.
    pub fn witness(&self, entry: &mut Entry, time: u64, fate: Flags) {
        let Some(seat) = &self.seat else { return };
        file::write(seat.file, |writer| writer.call(seat.member, &entry.record(time, fate, &self.attention)));
    }

    /// Puts what this thread has recorded where it outlives the process.
    pub fn flush(&self) {
        self.seat.iter().for_each(|seat| _ = file::write(seat.file, |writer| writer.flush()));
    }

    /// Whether it writes a file.
    pub fn has_file(&self) -> bool {
        self.seat.is_some()
    }

    #[cold]
    pub fn fail(&self, entry: &mut Entry) {
        self.note(entry, now(), Flags::FAILED);
    }

    /// Takes in that a thread has given the calls a turn.
    #[inline(always)]
    pub fn tried(&self, has_moved: bool) {
        self.seat.iter().for_each(|seat| seat.tried(has_moved));
    }

    /// Takes in that a call is still running, and which rank on another host it stands still for. One that has run
    /// long is recorded, so that it is there if the process is killed.
    pub fn look(&self, entry: &mut Entry, holdup: Option<Rank>, time: u64) {
        let Some(seat) = &self.seat else { return };
        if entry.look(holdup, seat.last_progress.load(Relaxed), time) {
            self.note(entry, time, Flags::UNFINISHED);
        }
    }

    fn note(&self, entry: &mut Entry, time: u64, fate: Flags) {
        self.witness(entry, time, fate);
        self.flush();
    }
}

impl Seat {
    #[inline(never)]
    fn tried(&self, has_moved: bool) {
        let time = now();
        file::write(self.file, |writer| writer.tried(time, has_moved));
        if has_moved {
            self.last_progress.store(time, Relaxed);
        }
    }

    #[cold]
    fn read_clocks(&self, roster: &Roster, time: u64) {
        let pause = (time.saturating_sub(self.joined) / 2).clamp(CLOCK_PAUSES[0], CLOCK_PAUSES[1]);
        self.next_clock_reading.store(time + pause, Relaxed);
        for ccl_transport::ClockReading { peer, asked, shown, answered } in roster.read_clocks() {
            let reading = ClockReading { peer: peer as u64, asked, shown, answered };
            file::write(self.file, |writer| writer.clock_reading(self.founder, reading));
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        file::write(self.file, |writer| {
            writer.flush();
            self.file.leave();
        });
    }
}

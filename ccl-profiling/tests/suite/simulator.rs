//! A job that exists only as its trace files, so that the truth about it is known exactly.

use ccl_core::Collective;
use ccl_profiling::record::{Call, ClockReading, Flags, Member, Process, TraceFile, Writer};
use ccl_profiling::{Folder, Trace};
use std::path::Path;

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
/// The bytes in each call.
pub const BYTES: u64 = 4096;

/// A host's clock against true time.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub offset: u64,
    pub drift: f64,
}

pub struct Rank {
    pub writer: Writer<'static>,
    pub host: usize,
    clock: Clock,
    /// The true time that it has got to.
    pub time: u64,
}

impl Rank {
    pub fn shown(&self, time: u64) -> u64 {
        self.clock.offset + (time as f64 * (1.0 + self.clock.drift)) as u64
    }
}

pub struct Communicator {
    /// Each a rank of the job, and its member in that rank's file.
    members: Vec<(usize, u32)>,
    calls: u64,
}

pub struct Simulation {
    pub ranks: Vec<Rank>,
    /// The first has all ranks.
    communicators: Vec<Communicator>,
    /// How long a call takes once its ranks are there.
    pub transfer: u64,
    /// The rank that the other hosts stand still for meanwhile.
    pub holdup: Option<usize>,
    messages: std::collections::HashMap<(usize, usize), u64>,
}

impl Simulation {
    /// Ranks lie evenly on as many hosts as there are clocks. Each file stays within `most_bytes`.
    pub fn new(folder: &Path, ranks: usize, clocks: &[Clock], most_bytes: usize) -> Self {
        let (template, job) = (Process::current(), fastrand::u64(..));
        let rank = |rank: usize| {
            let host = rank * clocks.len() / ranks;
            let process = Process {
                host: format!("host{host}"),
                boot_id: format!("{job}-{host}"),
                pid: 100 + rank as u32,
                opened: clocks[host].offset,
                opened_wall: template.opened_wall + host as u64 * MILLISECOND,
                namespace_offset: 0,
                ..template.clone()
            };
            let file =
                TraceFile::create(folder, most_bytes, &process, Box::new(|line| panic!("{line}"))).unwrap();
            Rank { writer: Writer::new(Box::leak(Box::new(file))), host, clock: clocks[host], time: 0 }
        };
        let (ranks, messages) = (Vec::from_iter((0..ranks).map(rank)), Default::default());
        let mut job =
            Self { ranks, communicators: Vec::new(), transfer: 10 * MICROSECOND, holdup: None, messages };
        job.split(&Vec::from_iter(0..job.ranks.len()));
        job
    }

    /// Makes a communicator of these ranks, and returns its index.
    pub fn split(&mut self, ranks: &[usize]) -> usize {
        let (communicator, parent) = (fastrand::u64(..), self.communicators.first().map(|_| 0));
        let joined = ranks.iter().map(|&rank| self.ranks[rank].time).max().unwrap() + MILLISECOND;
        let members = ranks.iter().zip(0..).map(|(&index, number)| {
            let rank = &mut self.ranks[index];
            let member = rank.writer.file().join(&Member {
                communicator,
                rank: number,
                size: ranks.len() as u32,
                host: rank.host as u32,
                network: Some("tcp".into()),
                bytes_per_second: 3_125_000_000,
                parent,
                thread: 0,
                joining: rank.shown(rank.time),
                joined: rank.shown(joined),
            });
            rank.time = joined;
            (index, member)
        });
        self.communicators.push(Communicator { members: members.collect(), calls: 0 });
        self.communicators.len() - 1
    }

    /// Lets each rank work for so long.
    pub fn work(&mut self, mut time: impl FnMut(usize) -> u64) {
        self.ranks.iter_mut().enumerate().for_each(|(index, rank)| rank.time += time(index));
    }

    pub fn allreduce(&mut self, communicator: usize) {
        self.call(communicator, Collective::Allreduce);
    }

    /// A broadcast is from the communicator's first rank, which waits for nobody.
    pub fn call(&mut self, communicator: usize, collective: Collective) {
        let Communicator { members, calls } = &mut self.communicators[communicator];
        let (first, ranks) = (members[0].0, &mut self.ranks);
        let needed = if collective == Collective::Broadcast { &members[..1] } else { &members[..] };
        let ready = needed.iter().map(|&(rank, _)| ranks[rank].time).max().unwrap();
        let spans = members.iter().any(|&(rank, _)| ranks[rank].host != ranks[first].host);
        let holdup = self.holdup.map(|holdup| (holdup as u32, ranks[holdup].host));
        for &(index, member) in &*members {
            let rank = &mut ranks[index];
            let end = ready.max(rank.time) + self.transfer;
            let holdup = holdup.filter(|&(_, host)| host != rank.host);
            let (awaited, stalled) = holdup.map_or((0, 0), |(holdup, _)| (holdup, end - rank.time));
            let flags = if spans { Flags::NETWORK } else { Flags::SHARED_MEMORY };
            finish(rank, member, end, Call { flags, awaited, stalled, ..record(collective, *calls) });
        }
        *calls += 1;
    }

    /// Asynchronous allreduces in the first communicator, each after some work. Ranks wait for them after the last.
    pub fn buckets(&mut self, count: u64, work: impl Fn(usize) -> u64) {
        let first = self.communicators[0].calls;
        self.communicators[0].calls += count;
        let begun = Vec::from_iter(self.ranks.iter().map(|rank| rank.time));
        let start = |rank: usize, bucket: u64| begun[rank] + (bucket + 1) * work(rank);
        for bucket in 0..count {
            let end = (0..begun.len()).map(|rank| start(rank, bucket)).max().unwrap() + self.transfer;
            for (index, rank) in self.ranks.iter_mut().enumerate() {
                rank.time = start(index, bucket);
                let (flags, overlapped) = (Flags::QUEUED, start(index, count - 1).min(end) - rank.time);
                finish(
                    rank,
                    0,
                    end,
                    Call { flags, overlapped, ..record(Collective::Allreduce, first + bucket) },
                );
            }
        }
    }

    /// Allreduces in the first communicator that travel as one.
    pub fn fused(&mut self, count: u64) {
        let first = self.communicators[0].calls;
        self.communicators[0].calls += count;
        let end = self.ranks.iter().map(|rank| rank.time).max().unwrap() + self.transfer;
        for rank in &mut self.ranks {
            let (start, flags) = (rank.time, Flags::NETWORK | Flags::QUEUED | Flags::FUSED);
            for sequence in first..first + count {
                rank.time = start;
                finish(rank, 0, end, Call { flags, ..record(Collective::Allreduce, sequence) });
            }
        }
    }

    /// A message in the first communicator, whose sender waits for nobody.
    pub fn send(&mut self, from: usize, to: usize) {
        let count = self.messages.entry((from, to)).or_default();
        let (sequence, sent) = (std::mem::replace(count, *count + 1), self.ranks[from].time);
        let flags =
            if self.ranks[from].host == self.ranks[to].host { Flags::SHARED_MEMORY } else { Flags::NETWORK };
        let received = sent.max(self.ranks[to].time) + self.transfer;
        for (rank, peer, collective, end) in
            [(from, to, Collective::Send, sent + MICROSECOND), (to, from, Collective::Recv, received)]
        {
            finish(
                &mut self.ranks[rank],
                0,
                end,
                Call { flags, peer: peer as u32, ..record(collective, sequence) },
            );
        }
    }

    /// Lets one rank look at another's clock, with these delays of the question and the answer.
    pub fn read_clock(&mut self, asker: usize, peer: usize, there: u64, back: u64) {
        let time = self.ranks[asker].time;
        let (shown, rank) = (self.ranks[peer].shown(time + there), &mut self.ranks[asker]);
        let (asked, answered) = (rank.shown(time), rank.shown(time + there + back));
        rank.writer.clock_reading(0, ClockReading { peer: peer as u64, asked, shown, answered });
    }

    /// Ends all processes in good order.
    pub fn exit(self) {
        self.ranks.iter().for_each(|rank| rank.writer.file().close());
    }
}

fn record(collective: Collective, sequence: u64) -> Call {
    Call { collective: collective as u8, sequence, bytes: BYTES, ..Call::default() }
}

fn finish(rank: &mut Rank, member: u32, end: u64, call: Call) {
    let call = Call { start: rank.shown(rank.time), end: rank.shown(end), ..call };
    rank.writer.call(member, &call);
    rank.time = end;
}

/// The folder's last job.
pub fn load(folder: &Path) -> Trace {
    Folder::open(folder).unwrap().jobs.last().unwrap().load(&|_, _| ()).unwrap()
}

//! Tracing calls by the times that their kernels stamp, which also covers a graph's replays.
//!
//! A stamp is seen only after it was made. So the least delay among recent ones tells how the GPU's clock stands to
//! the host's, and the more often calls come, the more closely.

use super::background::{Background, Shift};
use crate::executor::Executor;
use crate::job::Job;
use crate::trace::{Entry, Facts, Flags, now};
use ccl_core::{Algorithm, Collective, LogLevel, Result};
use ccl_device::gpu::{Overrun, Stamp, Stamps};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// The shortest and the longest pause between looks, in nanoseconds. It grows while nothing happens.
const PAUSES: [u64; 2] = [50_000, 2_000_000];
/// A call is recorded so many nanoseconds after it was seen to end, when later stamps have improved the clock.
const HINDSIGHT: u64 = 20_000_000;
/// The clocks are taken to part by at most one nanosecond in so many.
const DRIFT: u64 = 10_000;

/// What the trace needs of a call. It is never 0.
pub fn label(job: &Job, algorithm: Algorithm) -> u64 {
    (job.larger_bytes() as u64) << 20
        | (job.root as u64) << 16
        | (algorithm as u64) << 8
        | (job.collective as u64 + 1)
}

fn read_label(label: u64) -> Option<(Collective, Facts)> {
    let (collective, algorithm) =
        (Collective::from_repr(label as u8 - 1)?, Algorithm::from_repr((label >> 8) as u8)?);
    let (bytes, peer) = ((label >> 20) as usize, (label >> 16 & 0xf) as usize);
    Some((collective, Facts { number: 0, bytes, algorithm, peer, tag: 0 }))
}

pub fn start(executor: Arc<Executor>, stamps: Stamps) -> Result<Background> {
    Background::start("ccl-gpu-trace", move |shift| {
        let recorder = Recorder { executor: &executor, clock: Clock::default() };
        if recorder.follow(stamps, &shift).is_err() {
            executor
                .log
                .write(LogLevel::Warn, "the trace fell behind the GPU, and has none of its later calls");
        }
    })
}

#[derive(Default)]
struct Clock {
    /// The most that the host's clock is ahead of the GPU's, and the host's time when that held.
    lead: Option<(i64, u64)>,
}

impl Clock {
    fn observe(&mut self, stamped: u64, seen: u64) {
        let bound = seen.wrapping_sub(stamped) as i64;
        if self.lead.is_none_or(|(lead, since)| bound <= lead + (seen.saturating_sub(since) / DRIFT) as i64) {
            self.lead = Some((bound, seen));
        }
    }

    fn on_host(&self, stamped: u64) -> u64 {
        stamped.wrapping_add_signed(self.lead.map_or(0, |(lead, _)| lead))
    }
}

struct Sighting {
    stamp: Stamp,
    /// When it was seen to start, and then to end.
    seen: u64,
    /// Made once the call is long, or is recorded.
    entry: Option<Entry>,
}

struct Recorder<'a> {
    executor: &'a Executor,
    clock: Clock,
}

impl Recorder<'_> {
    fn follow(mut self, mut stamps: Stamps, shift: &Shift) -> std::result::Result<(), Overrun> {
        let tracer = &self.executor.tracer;
        let (mut running, mut ended, mut last_news) = (Vec::new(), VecDeque::new(), now());
        loop {
            let pause = (now().saturating_sub(last_news) / 64).clamp(PAUSES[0], PAUSES[1]);
            let is_last = !shift.pause(Duration::from_nanos(pause));
            while let Some(stamp) = stamps.take()? {
                last_news = now();
                self.clock.observe(stamp.start, last_news);
                running.push(Sighting { stamp, seen: last_news, entry: None });
            }
            for sighting in std::mem::take(&mut running) {
                let Some((end, has_succeeded)) = stamps.end_of(&sighting.stamp)? else {
                    running.push(sighting);
                    continue;
                };
                last_news = now();
                self.clock.observe(end, last_news);
                ended.push_back((Sighting { seen: last_news, ..sighting }, end, has_succeeded));
            }
            let time = now();
            while let Some((mut sighting, end, has_succeeded)) =
                ended.pop_front_if(|(it, ..)| is_last || time >= it.seen + HINDSIGHT)
            {
                let fate = if has_succeeded { Flags::empty() } else { Flags::FAILED };
                tracer.witness(self.entry(&mut sighting), self.clock.on_host(end), fate);
            }
            // Calls are numbered as their entries are made, so those that ended before this one began must be out.
            for sighting in running.iter_mut().filter(|it| time >= it.seen + 2 * HINDSIGHT) {
                tracer.look(self.entry(sighting), None, time);
            }
            tracer.flush();
            if is_last {
                return Ok(());
            }
        }
    }

    fn entry<'s>(&self, Sighting { stamp, entry, .. }: &'s mut Sighting) -> &'s mut Entry {
        entry.get_or_insert_with(|| {
            let (collective, facts) = read_label(stamp.label).expect("a stamp has its call's label");
            let mut entry = Entry::on_gpu(collective, self.clock.on_host(stamp.start));
            self.executor.trace_start(&mut entry, facts, None);
            entry
        })
    }
}

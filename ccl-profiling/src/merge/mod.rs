//! All ranks on one timeline, in the JSON that Perfetto and `chrome://tracing` open.

mod events;
mod lanes;
mod torch;

use crate::Progress;
use crate::format::Flags;
use crate::trace::{Kind, Time, Trace};
use crate::waits::Waits;
use ccl_core::{Error, Result};
use events::{Events, Track};
use lanes::{CallLanes, MOST_CALL_LANES};
use serde_json::json;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use torch::Profile;

/// A shorter wait gets no slice and no arrow, and shows only in its call's arguments.
const LEAST_DRAWN_WAIT: Time = 5_000;

/// A trace and PyTorch's profiles of the same run, ready to be written as one timeline.
pub struct Merge<'a> {
    trace: &'a Trace,
    profiles: Vec<Profile>,
    times: RangeInclusive<Time>,
}

impl<'a> Merge<'a> {
    /// `profiles` are files from `torch.profiler`, gzipped or not. It fails if one is not of this job.
    pub fn new(trace: &'a Trace, profiles: &[PathBuf]) -> Result<Self> {
        let profiles = profiles.iter().map(|path| Profile::open(path, trace)).collect::<Result<_>>()?;
        Ok(Self { trace, profiles, times: Time::MIN..=Time::MAX })
    }

    /// Keeps only what overlaps these times, which count from when the first rank began to join.
    pub fn between(self, from: Option<Duration>, to: Option<Duration>) -> Self {
        let time = |time: Duration| time.as_nanos().try_into().unwrap_or(Time::MAX);
        Self { times: from.map_or(Time::MIN, time)..=to.map_or(Time::MAX, time), ..self }
    }

    /// Writes the timeline.
    pub fn write(&self, output: &mut dyn Write, progress: Progress) -> Result<()> {
        let trace = self.trace;
        // Viewers drop what lies before 0, as ranges and profiles from before joining would.
        let ranges = trace.ranks.iter().filter_map(|rank| Some(rank.ranges.first()?.start));
        let shift = -ranges.chain(self.profiles.iter().map(|profile| profile.start)).fold(0, Time::min);
        let about = json!({
            "clock_error_seconds": trace.clock_error(),
            "lost_events": trace.lost_events(),
            "caveats": trace.caveats,
            "joining_began_us": shift as f64 / 1e3,
        });
        let mut canvas = Canvas { events: Events::new(output, &about), times: self.times.clone(), shift };
        let unwritable = |error| Error::system("write the timeline", error);
        Painter::new(trace).paint(&mut canvas, progress).map_err(unwritable)?;
        for (index, profile) in self.profiles.iter().enumerate() {
            progress("adding profiles", index as f64 / self.profiles.len() as f64);
            profile.copy(trace, index, &mut canvas)?;
        }
        canvas.events.finish().map_err(unwritable)
    }
}

struct Canvas<'a> {
    events: Events<'a>,
    times: RangeInclusive<Time>,
    /// What is added to each time.
    shift: Time,
}

impl<'a> Canvas<'a> {
    fn shows(&self, start: Time, end: Time) -> bool {
        start <= *self.times.end() && end >= *self.times.start()
    }

    fn slice(&mut self, track: Track, start: Time, end: Time) -> &mut Events<'a> {
        self.events.slice(track, start + self.shift, end + self.shift)
    }
}

/// One of a rank's tracks: its calls' lanes come first, and then its ranges'. A viewer shows a process's id, so that is
/// the rank's number. No track gets the same id, since it would be labelled the main thread.
fn track(trace: &Trace, rank: usize, lane: usize) -> Track {
    let (process, thread) = (trace.ranks[rank].number as u64, 1 + lane as u64);
    Track { process, thread: thread + u64::from((1..=thread).contains(&process)) }
}

struct Painter<'a> {
    trace: &'a Trace,
    waits: Waits<'a>,
    lanes: CallLanes,
    /// For each kind of call, its name and the arguments that all share.
    heads: Vec<String>,
}

impl<'a> Painter<'a> {
    fn new(trace: &'a Trace) -> Self {
        let heads = trace.kinds.iter().map(|kind| head(trace, kind)).collect();
        Self { trace, waits: Waits::new(trace), lanes: CallLanes::new(trace), heads }
    }

    fn paint(&self, canvas: &mut Canvas, progress: Progress) -> io::Result<()> {
        let (trace, mut done) = (self.trace, 0);
        let names = Vec::from_iter(trace.range_names.iter().map(|name| json!(name).to_string()));
        for rank in 0..trace.ranks.len() {
            self.paint_rank(canvas, rank, &names)?;
        }
        // Of events at one time viewers take the earlier in the file first, and an arrow must leave before it lands.
        for meeting in trace.meetings.iter() {
            for &call in meeting.iter().filter(|&&call| self.waits.cause(call).is_none()) {
                self.paint_call(canvas, call)?;
            }
            for &call in meeting.iter().filter(|&&call| self.waits.cause(call).is_some()) {
                self.paint_call(canvas, call)?;
            }
            if done / 4096 != (done + meeting.len()) / 4096 {
                progress("writing", done as f64 / trace.calls.len() as f64);
            }
            done += meeting.len();
        }
        Ok(())
    }

    fn paint_rank(&self, canvas: &mut Canvas, index: usize, names: &[String]) -> io::Result<()> {
        let (trace, rank, about) =
            (self.trace, &self.trace.ranks[index], &self.trace.process_of(index).about);
        let name = format!("rank {} ({}, pid {})", rank.number, about.host, about.pid);
        canvas.events.name_process(track(trace, index, 0).process, &name, rank.number)?;
        let last_range = rank.ranges.iter().map(|range| range.end.unwrap_or(range.start));
        let last =
            last_range.chain(trace.calls[rank.calls.clone()].last().map(|call| call.end)).max().unwrap_or(0);
        let (lanes, threads) = lanes::range_lanes(rank, last);
        for (lane, thread) in threads.iter().enumerate() {
            let name =
                if threads.len() == 1 { "ranges".into() } else { format!("ranges of thread {thread}") };
            canvas.events.name_track(track(trace, index, MOST_CALL_LANES + lane), &name, 0)?;
        }
        let last_lane = rank.all_calls().map(|call| self.lanes.of(call as u32).0).max().unwrap_or(0);
        (0..=last_lane)
            .try_for_each(|lane| canvas.events.name_track(track(trace, index, lane), "calls", 1))?;
        for (range, lane) in rank.ranges.iter().zip(lanes) {
            let (track, end) = (track(trace, index, MOST_CALL_LANES + lane), range.end.unwrap_or(last));
            if canvas.shows(range.start, end) {
                let rest = if range.end.is_none() { r#","args":{"outcome":"unfinished"}"# } else { "" };
                canvas.slice(track, range.start, end).raw(&names[range.name as usize]).raw(rest).end()?;
            }
        }
        Ok(())
    }

    /// A call's track, and from when it is drawn there.
    fn place(&self, call: u32) -> (Track, Time) {
        let (lane, start) = self.lanes.of(call);
        (track(self.trace, self.trace.rank_of(call), lane), start)
    }

    fn paint_call(&self, canvas: &mut Canvas, index: u32) -> io::Result<()> {
        let (call, ready, (track, start)) =
            (self.trace.call(index), self.waits.ready(index), self.place(index));
        if !canvas.shows(start, call.end) {
            return Ok(());
        }
        let events = canvas.slice(track, start, call.end).raw(&self.heads[call.kind as usize]);
        events.raw(r#","sequence":"#).number(call.sequence).raw(r#","bytes":"#).number(call.bytes);
        if self.trace.kind_of(index).is_complete() {
            events
                .raw(r#","wait_us":"#)
                .time(ready - call.start)
                .raw(r#","move_us":"#)
                .time(call.end - ready);
        }
        if call.queued > 0.0 {
            events.raw(r#","queued_us":"#).time(call.queued as Time);
        }
        if call.overlapped > 0.0 {
            events.raw(r#","overlapped_us":"#).time(call.attended() - call.start);
        }
        if call.tag != 0 {
            events.raw(r#","tag":"#).number(call.tag.into());
        }
        events.raw("}").end()?;
        let Some(cause) = self.waits.cause(index).filter(|_| ready - start >= LEAST_DRAWN_WAIT) else {
            return Ok(());
        };
        let late = self.trace.ranks[self.trace.rank_of(cause)].number as u64;
        canvas.slice(track, start, ready).raw(r#""waiting for rank "#).number(late).raw("\"").end()?;
        if ready == call.end {
            return Ok(());
        }
        canvas.slice(track, ready, call.end).raw(r#""moving data""#).end()?;
        let ((from, arrived), id) = (self.place(cause), canvas.events.new_id());
        if arrived == ready && canvas.shows(arrived, self.trace.call(cause).end) {
            for (phase, track, binding) in [("s", from, ""), ("f", track, r#","bp":"e""#)] {
                let events = canvas.events.start(phase, track, ready + canvas.shift).raw(binding);
                events.raw(r#","name":"late","cat":"ccl","id":"#).number(id).end()?;
            }
        }
        Ok(())
    }
}

/// Leaves the arguments' object open.
fn head(trace: &Trace, kind: &Kind) -> String {
    let member = &trace.members[kind.member];
    let mut arguments = json!({
        "communicator": member.communicator + 1,
        "algorithm": &*kind.algorithm,
        "transport": trace.transport(kind),
    });
    if member.about.rank as usize != trace.ranks[member.rank].number {
        arguments["as_rank"] = member.about.rank.into();
    }
    if kind.is_rooted() || kind.is_message() && kind.peer < member.about.size {
        arguments[if kind.is_message() { "peer" } else { "root" }] = kind.peer.into();
    }
    let marks = [
        (Flags::QUEUED, "mode", "queued"),
        (Flags::FUSED, "mode", "fused"),
        (Flags::FAILED, "outcome", "failed"),
        (Flags::UNFINISHED, "outcome", "unfinished"),
    ];
    for (_, key, value) in marks.into_iter().filter(|mark| kind.flags.contains(mark.0)) {
        arguments[key] = value.into();
    }
    let arguments = arguments.to_string();
    format!(r#"{},"cat":"ccl","args":{}"#, json!(&*kind.name), &arguments[..arguments.len() - 1])
}

//! Adding a trace of PyTorch's profiler to the timeline.
//!
//! Its times are by its host's wall clock, whose relation to the monotonic one the rank's file has. It may be gigabytes
//! long, so it is read twice and never held: once for whose it is, and once to copy it.

use super::events::Track;
use super::{Canvas, track};
use crate::trace::{Time, Trace};
use ccl_core::{Error, Result};
use flate2::read::MultiGzDecoder;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

/// A profile that lies further than this outside the job is of another run.
const MOST_APART: Time = 10 * 1_000_000_000;

/// Above the ids of the ranks and their own tracks.
const FIRST_ID: u64 = 100_000;

type Event = Map<String, Value>;

pub struct Profile {
    path: PathBuf,
    rank: usize,
    /// What its times count from, in nanoseconds since 1970.
    base: i64,
    /// Its first event, on the trace's clock.
    pub start: Time,
}

impl Profile {
    pub fn open(path: &Path, trace: &Trace) -> Result<Self> {
        let (mut pids, mut first) = (HashSet::new(), None::<f64>);
        let mut last = f64::MIN;
        let about = read(path, |event| {
            if let (Some("X"), Some(time)) = (event.get("ph").and_then(Value::as_str), time_of(&event)) {
                pids.extend(event.get("pid").and_then(Value::as_u64));
                first = Some(first.map_or(time, |first| first.min(time)));
                last = last.max(time);
            }
            Ok(())
        })?;
        let refuse = |fault: &str| Error::argument(format_args!("{path:?} {fault}"));
        let first = first.ok_or_else(|| refuse("has no events, so it is no trace of PyTorch's profiler"))?;
        let (number, host) = (about["distributedInfo"]["rank"].as_u64(), about["host_name"].as_str());
        // In containers, processes of different hosts often have the same id.
        let candidates = (0..trace.ranks.len()).filter(|&rank| {
            let about = &trace.process_of(rank).about;
            pids.contains(&about.pid.into()) && host.is_none_or(|host| host == about.host)
        });
        let likeness =
            |&rank: &usize| (Some(trace.ranks[rank].number as u64) == number, std::cmp::Reverse(rank));
        let rank =
            candidates.max_by_key(likeness).ok_or_else(|| refuse("is not of any process of this job"))?;
        let base = about["baseTimeNanoseconds"].as_i64().unwrap_or(0);
        let mut profile = Self { path: path.into(), rank, base, start: 0 };
        profile.start = profile.align(trace, first);
        match profile.start < trace.window.end + MOST_APART && profile.align(trace, last) > -MOST_APART {
            true => Ok(profile),
            false => Err(refuse("was not taken while this job ran")),
        }
    }

    fn align(&self, trace: &Trace, microseconds: f64) -> Time {
        let process = trace.process_of(self.rank);
        // Splitting it keeps the precision of times that count from 1970.
        let time = (microseconds.trunc() as i128).saturating_mul(1000)
            + (microseconds.fract() * 1e3).round() as i128;
        let since = time.saturating_add(i128::from(self.base) - i128::from(process.about.opened_wall));
        trace.clocks[process.clock].align(process.opened + since.clamp(-(1 << 56), 1 << 56) as Time)
    }

    /// The events of the rank's process join that rank's, and each GPU becomes a process of its own. `index` is the
    /// profile's place among all.
    pub fn copy(&self, trace: &Trace, index: usize, canvas: &mut Canvas) -> Result<()> {
        let (own, pid) = (track(trace, self.rank, 0), Value::from(trace.process_of(self.rank).about.pid));
        let number = trace.ranks[self.rank].number;
        let (mut processes, mut threads, mut ids) =
            (HashMap::from([(pid, own.process)]), HashMap::new(), HashMap::new());
        let mut thread_names = HashMap::new();
        let copy = |mut event: Event| {
            let place = ["pid", "tid"].map(|key| event.get(key).cloned().unwrap_or_default());
            if event.get("ph").is_some_and(|phase| phase == "M") {
                if event.get("name").is_some_and(|name| name == "thread_name") {
                    thread_names.extend(
                        event.get("args").and_then(|it| Some((place, it["name"].as_str()?.to_owned()))),
                    );
                }
                return Ok(());
            }
            let Some(time) = time_of(&event) else { return Ok(()) };
            let length = event.get("dur").and_then(Value::as_f64);
            let (start, end) = (self.align(trace, time), self.align(trace, time + length.unwrap_or(0.0)));
            // What has no real process only marks where profiling began and ended.
            if !place[0].is_u64() || !canvas.shows(start, end) {
                return Ok(());
            }
            if !processes.contains_key(&place[0]) {
                let process = FIRST_ID + (index * 64 + processes.len()) as u64;
                canvas.events.name_process(process, &format!("rank {number}, GPU {}", place[0]), number)?;
                processes.insert(place[0].clone(), process);
            }
            let process = processes[&place[0]];
            let track = *threads
                .entry(place)
                .or_insert_with(|| Track { process, thread: FIRST_ID + canvas.events.new_id() });
            if let Some(id) = event.get_mut("id") {
                *id = (*ids.entry(id.take()).or_insert_with(|| canvas.events.new_id())).into();
            }
            let microseconds = |time: Time| Value::from(time as f64 / 1e3);
            event.extend(length.map(|_| ("dur".into(), microseconds(end - start))));
            event.insert("ts".into(), microseconds(start + canvas.shift));
            event.extend([("pid".into(), track.process.into()), ("tid".into(), track.thread.into())]);
            canvas.events.whole(&event.into())
        };
        read(&self.path, copy)?;
        let named = threads.iter().try_for_each(|(place, &track)| {
            let name = thread_names.remove(place).unwrap_or_else(|| format!("thread {}", place[1]));
            canvas.events.name_track(track, &format!("PyTorch {name}"), 2)
        });
        named.map_err(|error| Error::system("write the timeline", error))
    }
}

fn time_of(event: &Event) -> Option<f64> {
    event.get("ts")?.as_f64()
}

/// Passes each event, and returns the keys that say whose they are.
fn read(path: &Path, each: impl FnMut(Event) -> io::Result<()>) -> Result<Value> {
    let failed =
        |error: &dyn std::fmt::Display| Error::argument(format_args!("cannot merge {path:?}: {error}"));
    let file = File::open(path).map_err(|error| failed(&error))?;
    let is_zipped = path.extension().is_some_and(|extension| extension == "gz");
    let text: Box<dyn Read> = if is_zipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(text));
    de::Deserializer::deserialize_map(&mut parser, Document(EventList(each))).map_err(|error| failed(&error))
}

struct Document<F>(EventList<F>);

impl<'de, F: FnMut(Event) -> io::Result<()>> Visitor<'de> for Document<F> {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a trace of PyTorch's profiler")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut about = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            match &*key {
                "traceEvents" => map.next_value_seed(&mut self.0)?,
                "distributedInfo" | "host_name" | "baseTimeNanoseconds" => {
                    _ = about.insert(key, map.next_value()?)
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(about.into())
    }
}

struct EventList<F>(F);

impl<'de, F: FnMut(Event) -> io::Result<()>> DeserializeSeed<'de> for &mut EventList<F> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_seq(self)
    }
}

impl<'de, F: FnMut(Event) -> io::Result<()>> Visitor<'de> for &mut EventList<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            self.0(event).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

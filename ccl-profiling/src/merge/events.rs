//! Writing a list of Chrome's trace events.
//!
//! Ten million calls make gigabytes of them, so they are put together from pieces that are JSON already.

use crate::trace::Time;
use serde_json::{Value, json};
use std::io::{self, Write};

const BUFFER_BYTES: usize = 1 << 20;

/// A row of the timeline.
#[derive(Clone, Copy)]
pub struct Track {
    pub process: u64,
    pub thread: u64,
}

pub struct Events<'a> {
    output: &'a mut dyn Write,
    buffer: Vec<u8>,
    is_first: bool,
    last_id: u64,
}

impl<'a> Events<'a> {
    /// `other_data` describes the whole trace.
    pub fn new(output: &'a mut dyn Write, other_data: &Value) -> Self {
        let buffer = format!(r#"{{"displayTimeUnit":"ns","otherData":{other_data},"traceEvents":["#).into();
        Self { output, buffer, is_first: true, last_id: 0 }
    }

    /// A number for a flow, or anything else that events share, which no other has.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn separate(&mut self) -> &mut Self {
        let is_first = std::mem::replace(&mut self.is_first, false);
        self.raw(if is_first { "\n" } else { ",\n" })
    }

    /// Starts an event of this phase. It must get a name, and be [ended](Self::end).
    pub fn start(&mut self, phase: &str, track: Track, time: Time) -> &mut Self {
        self.separate().raw(r#"{"ph":""#).raw(phase).raw(r#"","pid":"#).number(track.process);
        self.raw(r#","tid":"#).number(track.thread).raw(r#","ts":"#).time(time)
    }

    /// Starts a slice, up to the value of its name.
    pub fn slice(&mut self, track: Track, start: Time, end: Time) -> &mut Self {
        self.start("X", track, start).raw(r#","dur":"#).time(end - start).raw(r#","name":"#)
    }

    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.buffer.extend_from_slice(json.as_bytes());
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    /// In microseconds, exactly.
    pub fn time(&mut self, nanoseconds: Time) -> &mut Self {
        let (whole, part) = (nanoseconds.unsigned_abs() / 1000, nanoseconds.unsigned_abs() % 1000);
        self.raw(if nanoseconds < 0 { "-" } else { "" }).number(whole);
        let digit = |value: u64| b'0' + (value % 10) as u8;
        self.buffer.extend_from_slice(&[b'.', digit(part / 100), digit(part / 10), digit(part)]);
        self
    }

    pub fn end(&mut self) -> io::Result<()> {
        self.raw("}").pass_on()
    }

    pub fn whole(&mut self, event: &Value) -> io::Result<()> {
        serde_json::to_writer(&mut self.separate().buffer, event)?;
        self.pass_on()
    }

    pub fn name_process(&mut self, process: u64, name: &str, place: usize) -> io::Result<()> {
        self.describe("process", Track { process, thread: 0 }, name, place)
    }

    pub fn name_track(&mut self, track: Track, name: &str, place: usize) -> io::Result<()> {
        self.describe("thread", track, name, place)
    }

    fn describe(&mut self, what: &str, track: Track, name: &str, place: usize) -> io::Result<()> {
        for (key, value) in [("name", json!(name)), ("sort_index", json!(place))] {
            let (name, args) = (format!("{what}_{key}"), json!({ key: value }));
            self.whole(
                &json!({"ph": "M", "pid": track.process, "tid": track.thread, "name": name, "args": args}),
            )?;
        }
        Ok(())
    }

    fn pass_on(&mut self) -> io::Result<()> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.output.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.raw("\n]}\n");
        self.output.write_all(&self.buffer)?;
        self.output.flush()
    }
}

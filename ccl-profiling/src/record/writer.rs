//! One thread's way into the file.

use super::system::{RunQueue, thread_id};
use super::{Chunk, TraceFile};
use crate::format::{self, Body, Call, ClockReading, Head, MOST_NAME_BYTES, RangeEnd, RangeStart, Starved};
use std::mem::{offset_of, take};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// The least time, on average, between two system calls of one kind.
const PULSE: u64 = 1_000_000;
/// How many records in a row are each copied to a file that is not mapped, after a pause.
const BURST: u64 = 16;
/// Shorter waits for a core are not worth a record.
const LEAST_STARVATION: u64 = 20_000;

/// Adds the calling thread's records to a file.
pub struct Writer<'a> {
    file: &'a TraceFile,
    chunk: Chunk,
    /// The chunk's words, in the mapping or in `copy`, and their number. That is 0 while it has no chunk.
    words: NonNull<u64>,
    room: usize,
    /// Stands in for the chunk of a file that is not mapped.
    copy: Vec<u64>,
    flushed_words: usize,
    next_flush: u64,
    /// What it found no chunk for, and when it will try again.
    dropped: Chunk,
    next_try: u64,
    thread: u32,
    next_range: u64,
    /// Opened at its first call, since a thread that only marks ranges has no use for it.
    run_queue: Option<Option<RunQueue>>,
    next_pulse: u64,
    /// Its waits for a core within the current call, which are not recorded yet.
    starved_within: u64,
}

impl<'a> Writer<'a> {
    /// It takes room in the file only with its first record.
    pub fn new(file: &'a TraceFile) -> Self {
        let is_mapped = file.store.address(0).is_some();
        Self {
            file,
            chunk: Chunk::default(),
            words: NonNull::dangling(),
            room: 0,
            copy: vec![0; if is_mapped { 0 } else { file.chunk_words }],
            flushed_words: 0,
            next_flush: if is_mapped { u64::MAX } else { 0 },
            dropped: Chunk::default(),
            next_try: 0,
            thread: thread_id(),
            next_range: file.writers.fetch_add(1, Relaxed) << 40,
            run_queue: None,
            next_pulse: 0,
            starved_within: 0,
        }
    }

    /// The file that it writes.
    #[inline(always)]
    pub fn file(&self) -> &'a TraceFile {
        self.file
    }

    /// Records a member's call.
    #[inline(always)]
    pub fn call(&mut self, member: u32, call: &Call) {
        const SHORT: usize = offset_of!(Call, queued) / 8;
        let words: &[u64; size_of::<Call>() / 8] = bytemuck::cast_ref(call);
        if words[SHORT..].iter().all(|&word| word == 0) {
            self.event(Call::KIND, member, &words[..SHORT], call.end);
        } else {
            self.event(Call::KIND, member, words, call.end);
        }
    }

    /// Records the start of a range, and returns its id. A long name is cut.
    pub fn start_range(&mut self, name: &str, time: u64) -> u64 {
        const FIXED: usize = size_of::<RangeStart>() / 8;
        let name = &name.as_bytes()[..name.floor_char_boundary(MOST_NAME_BYTES)];
        self.next_range += 1;
        let start = RangeStart { id: self.next_range, time, name_bytes: name.len() as u64 };
        let mut words = [0; FIXED + MOST_NAME_BYTES / 8];
        words[..FIXED].copy_from_slice(bytemuck::cast_slice(&[start]));
        bytemuck::cast_slice_mut(&mut words[FIXED..])[..name.len()].copy_from_slice(name);
        self.event(RangeStart::KIND, 0, &words[..FIXED + name.len().div_ceil(8)], time);
        start.id
    }

    /// Records the end of a range, which any thread may have started.
    pub fn end_range(&mut self, id: u64, time: u64) {
        self.record(0, RangeEnd { id, time }, time);
    }

    /// Records a look at a peer's clock.
    pub fn clock_reading(&mut self, member: u32, reading: ClockReading) {
        self.record(member, reading, reading.answered);
    }

    /// To be called with the start and the end of each call. Now and then it records how long the thread has waited
    /// for a core, which tells a slow rank from one that was pushed aside.
    #[inline(always)]
    pub fn pulse(&mut self, member: u32, time: u64, is_end: bool) {
        if time >= self.next_pulse || is_end && self.starved_within > 0 {
            self.record_starvation(member, time, is_end);
        }
    }

    /// To be called after each try to advance calls. If nothing has moved, the thread has lost nothing by being
    /// without a core before, as it often is because it yields.
    #[inline]
    pub fn tried(&mut self, time: u64, has_moved: bool) {
        if time >= self.next_pulse {
            self.starved_within += self.further_starvation(time) * u64::from(has_moved);
        }
    }

    #[cold]
    fn record_starvation(&mut self, member: u32, time: u64, is_end: bool) {
        let nanoseconds =
            self.further_starvation(time) + if is_end { take(&mut self.starved_within) } else { 0 };
        if nanoseconds >= LEAST_STARVATION {
            self.starved(member, time, nanoseconds, is_end);
        }
    }

    #[cold]
    fn further_starvation(&mut self, time: u64) -> u64 {
        self.next_pulse = time + PULSE;
        self.run_queue
            .get_or_insert_with(RunQueue::open)
            .as_mut()
            .and_then(RunQueue::further_wait)
            .unwrap_or(0)
    }

    /// Records a wait for a core, before the call that starts at `until` or within the one that ends there.
    pub fn starved(&mut self, member: u32, until: u64, nanoseconds: u64, is_within_call: bool) {
        self.record(member, Starved { until, nanoseconds, is_within_call: is_within_call.into() }, until);
    }

    fn record<T: Body>(&mut self, member: u32, body: T, time: u64) {
        self.append(T::KIND, member, bytemuck::cast_slice(&[body]), time, 0);
    }

    /// Adds a record of the kind whose loss is counted.
    #[inline(always)]
    fn event(&mut self, kind: u16, subject: u32, body: &[u64], time: u64) {
        self.append(kind, subject, body, time, 1);
    }

    #[inline(always)]
    fn append(&mut self, kind: u16, subject: u32, body: &[u64], time: u64, events: u64) {
        if self.chunk.used_words + body.len() + 2 > self.room && !self.take_chunk(body.len(), time) {
            self.dropped.events += events;
            self.dropped.latest = time;
            return;
        }
        // SAFETY: there is room for the head, the body and the zero after them.
        unsafe { self.put(Head { kind, words: body.len() as u16, subject }, body) };
        self.chunk.events += events;
        self.chunk.latest = self.chunk.latest.max(time);
        if time >= self.next_flush {
            self.next_flush = self.next_flush.max(time.saturating_sub(BURST * PULSE)) + PULSE;
            self.flush();
        }
    }

    /// # Safety
    /// The chunk must have room for the body and two more words.
    #[inline(always)]
    unsafe fn put(&mut self, head: Head, body: &[u64]) {
        // SAFETY: the words are within the chunk, which no other thread has. The head goes last, over the zero that
        // ended the chunk, so a process that is killed in between leaves no part of a record.
        unsafe {
            let first = self.words.as_ptr().add(self.chunk.used_words);
            first.add(1).copy_from_nonoverlapping(body.as_ptr(), body.len());
            first.add(1 + body.len()).write(0);
            AtomicU64::from_ptr(first).store(bytemuck::cast(head), Release);
        }
        self.chunk.used_words += 1 + body.len();
    }

    /// Finds a chunk with room for a body of so many words.
    #[cold]
    fn take_chunk(&mut self, words: usize, time: u64) -> bool {
        while time >= self.next_try {
            let full = self.release();
            let Some(chunk) = self.file.exchange(full, take(&mut self.dropped)) else {
                self.next_try = time + PULSE;
                break;
            };
            let copy = NonNull::from(&mut self.copy[..]).cast();
            self.words = self.file.store.address(chunk.offset).unwrap_or(copy);
            (self.chunk, self.room, self.flushed_words) = (chunk, self.file.chunk_words, chunk.used_words);
            if chunk.used_words + words + 3 <= self.room {
                // SAFETY: there is room for this record and the caller's.
                unsafe { self.put(Head { kind: format::THREAD, words: 0, subject: self.thread }, &[]) };
                return true;
            }
        }
        false
    }

    fn release(&mut self) -> Option<Chunk> {
        self.flush();
        (take(&mut self.room) > 0).then(|| take(&mut self.chunk))
    }

    /// Makes sure that the file has all its records.
    #[cold]
    pub fn flush(&mut self) {
        let (from, to) = (self.flushed_words, self.chunk.used_words);
        if !self.copy.is_empty() && from < to {
            self.flushed_words = to;
            if let Err(error) = self.file.store.write(self.chunk.offset + 8 * from, &self.copy[from..=to]) {
                let shelf = &mut *self.file.shelf();
                self.file.stop_growing(shelf, &error);
                self.file.count_loss(shelf, Chunk { events: take(&mut self.chunk.events), ..self.chunk });
            }
        }
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        let started = self.release();
        self.file.put_back(started, self.dropped);
    }
}

//! Streams, each with a thread that does its work in order, and events.

use crate::capture::Position;
use crate::work::{Completion, Work};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Instant;

pub struct Stream {
    pub device: usize,
    /// Whether it takes turns with its GPU's default stream.
    pub is_blocking: bool,
    /// That of the work pushed last.
    pub tail: Completion,
    /// Where in a capture its next work goes, instead of being done.
    pub capturing: Option<Position>,
    queue: Sender<(Work, Completion)>,
}

impl Stream {
    /// Work that is still queued when it is dropped gets done.
    pub fn start(device: usize, is_blocking: bool) -> Self {
        let (queue, queued) = mpsc::channel::<(Work, Completion)>();
        thread::spawn(move || {
            for (work, completion) in queued {
                // SAFETY: the driver's caller keeps the memory valid until the work is done.
                unsafe { work.run() };
                completion.get_or_init(Instant::now);
            }
        });
        Self { device, is_blocking, tail: Completion::new(Instant::now().into()), capturing: None, queue }
    }

    pub fn push(&mut self, work: Work) -> Completion {
        self.tail = Completion::default();
        self.queue.send((work, self.tail.clone())).expect("the thread runs while the stream lives");
        self.tail.clone()
    }
}

pub struct Event {
    pub device: usize,
    pub is_timed: bool,
    pub record: Record,
}

#[derive(Clone)]
pub enum Record {
    Never,
    Queued(Completion),
    Captured(Position),
}

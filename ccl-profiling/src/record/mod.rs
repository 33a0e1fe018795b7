//! Writing one process's trace file.
//!
//! The file is a ring of chunks. Each thread fills a chunk of its own through a [`Writer`], with no lock. Once the file
//! may not grow, the chunk that filled first is used again, and the header counts what it held. The notes that say
//! whose calls these are lie in chunks that are never used again.

mod clock;
mod held;
mod store;
mod system;
mod writer;

pub use crate::format::{Call, ClockReading, Flags, Member, Process};
pub use clock::now;
pub use system::thread_id;
pub use writer::Writer;

use crate::format::{self, HEADER_BYTES, Head, Header};
use held::Held;
use serde::Serialize;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use store::Store;

/// Takes a line for the user.
pub type Warn = Box<dyn FnOnce(String) + Send>;

const SMALLEST_CHUNK: usize = 4 << 10;
const LARGEST_CHUNK: usize = 64 << 10;
/// Chunks are made smaller until a file holds this many, so that threads don't take them all.
const WANTED_CHUNKS: usize = 256;

/// An open trace file. Nothing that is done with it fails: trouble gives one warning, and is counted as loss.
pub struct TraceFile {
    path: PathBuf,
    store: Store,
    chunk_words: usize,
    members: AtomicU32,
    writers: AtomicU64,
    shelf: Mutex<Shelf>,
}

/// The chunks that no writer holds.
struct Shelf {
    header: Header,
    made: usize,
    most: usize,
    /// Left by threads that have ended.
    started: Vec<Chunk>,
    /// The oldest first.
    full: VecDeque<Chunk>,
    /// The latest chunk of notes, and how many there are.
    notes: Option<Chunk>,
    note_chunks: usize,
    present_members: usize,
    warn: Option<Warn>,
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// Where it starts in the file.
    offset: usize,
    used_words: usize,
    events: u64,
    latest: u64,
}

impl TraceFile {
    /// Makes a file of a new name in `folder`, which it makes too if need be. The file stays within `most_bytes`.
    pub fn create(folder: &Path, most_bytes: usize, process: &Process, warn: Warn) -> io::Result<Self> {
        // Writing past the process's limit would raise SIGXFSZ.
        let most_bytes = most_bytes.min(system::most_file_bytes());
        let chunk_bytes =
            (most_bytes / WANTED_CHUNKS).next_power_of_two().clamp(SMALLEST_CHUNK, LARGEST_CHUNK);
        let most = most_bytes.saturating_sub(HEADER_BYTES) / chunk_bytes;
        if most < 2 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        std::fs::create_dir_all(folder)?;
        let host = process.host.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let path =
            folder.join(format!("{host}-{}-{:08x}.{}", process.pid, fastrand::u32(..), format::EXTENSION));
        let header = Header {
            magic: format::MAGIC,
            version: format::VERSION,
            chunk_bytes: chunk_bytes as u32,
            lost: 0,
            lost_until: 0,
            is_closed: 1,
        };
        let store = Store::create(&path, most_bytes)?;
        let first = store.reserve(0, HEADER_BYTES).and_then(|()| store.reserve(HEADER_BYTES, chunk_bytes));
        first.and_then(|()| store.write(0, &[header])).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        let shelf = Mutex::new(Shelf {
            header,
            made: 1,
            most,
            started: Vec::new(),
            full: VecDeque::new(),
            notes: Some(Chunk { offset: HEADER_BYTES, ..Chunk::default() }),
            note_chunks: 1,
            present_members: 0,
            warn: Some(warn),
        });
        let (members, writers) = Default::default();
        let file = Self { path, store, chunk_words: chunk_bytes / 8, members, writers, shelf };
        file.note(format::PROCESS, 0, process);
        Ok(file)
    }

    /// Notes that a rank has joined, and returns the number by which its calls name it.
    pub fn join(&self, member: &Member) -> u32 {
        let number = self.members.fetch_add(1, Relaxed);
        self.note(format::MEMBER, number, member);
        self.count_members(|present| present + 1);
        number
    }

    /// Notes that a rank has left.
    pub fn leave(&self) {
        self.count_members(|present| present.saturating_sub(1));
    }

    /// Notes that the process is exiting.
    pub fn close(&self) {
        self.count_members(|_| 0);
    }

    fn count_members(&self, change: impl FnOnce(usize) -> usize) {
        let shelf = &mut *self.shelf();
        shelf.present_members = change(shelf.present_members);
        shelf.header.is_closed = u64::from(shelf.present_members == 0);
        self.write(shelf, 0, &[shelf.header]);
    }

    /// If there is no room for a member's note, readers count its calls as lost.
    fn note(&self, kind: u16, subject: u32, note: &impl Serialize) {
        let mut text = serde_json::to_vec(note).expect("notes are plain data");
        text.resize(text.len().next_multiple_of(8), b' ');
        let head = Head { kind, words: (text.len() / 8) as u16, subject };
        let (record, words) = ([bytemuck::bytes_of(&head), &text, &[0; 8]].concat(), 1 + text.len() / 8);
        let fits = |chunk: &Chunk| chunk.used_words + words < self.chunk_words;
        let shelf = &mut *self.shelf();
        if !shelf.notes.as_ref().is_some_and(fits) && shelf.note_chunks < shelf.most / 2 {
            shelf.notes = self.empty_chunk(shelf);
            shelf.note_chunks += usize::from(shelf.notes.is_some());
        }
        if let Some(chunk) = shelf.notes.as_mut().filter(|chunk| fits(chunk)) {
            let offset = chunk.offset + 8 * chunk.used_words;
            chunk.used_words += words;
            self.write(shelf, offset, &record);
        }
    }

    /// Takes back a writer's `full` chunk, counts the events that it has `dropped`, and gives it another if it can.
    fn exchange(&self, full: Option<Chunk>, dropped: Chunk) -> Option<Chunk> {
        let shelf = &mut *self.shelf();
        shelf.full.extend(full);
        self.count_loss(shelf, dropped);
        shelf.started.pop().or_else(|| self.empty_chunk(shelf))
    }

    fn put_back(&self, started: Option<Chunk>, dropped: Chunk) {
        let shelf = &mut *self.shelf();
        shelf.started.extend(started);
        self.count_loss(shelf, dropped);
    }

    fn empty_chunk(&self, shelf: &mut Shelf) -> Option<Chunk> {
        if shelf.made < shelf.most {
            let offset = HEADER_BYTES + shelf.made * 8 * self.chunk_words;
            match self.store.reserve(offset, 8 * self.chunk_words) {
                Ok(()) => {
                    shelf.made += 1;
                    return Some(Chunk { offset, ..Chunk::default() });
                }
                Err(error) => self.stop_growing(shelf, &error),
            }
        }
        let oldest = shelf.full.pop_front()?;
        self.count_loss(shelf, oldest);
        Some(Chunk { offset: oldest.offset, ..Chunk::default() })
    }

    fn count_loss(&self, shelf: &mut Shelf, lost: Chunk) {
        if lost.events > 0 {
            shelf.header.lost += lost.events;
            shelf.header.lost_until = shelf.header.lost_until.max(lost.latest);
            self.write(shelf, 0, &[shelf.header]);
        }
    }

    fn write(&self, shelf: &mut Shelf, offset: usize, data: &[impl bytemuck::Pod]) {
        self.store.write(offset, data).unwrap_or_else(|error| self.stop_growing(shelf, &error));
    }

    fn stop_growing(&self, shelf: &mut Shelf, cause: &io::Error) {
        shelf.most = shelf.made;
        if let Some(warn) = shelf.warn.take() {
            warn(format!("cannot write more of the trace {:?}, so it will lose events: {cause}", self.path));
        }
    }

    fn shelf(&self) -> Held<'_, Shelf> {
        Held::lock(&self.shelf)
    }
}

//! Reading one file's records, however it ends and whatever it holds.

use crate::format::{self, HEADER_BYTES, Head, Header};
use ccl_core::MAX_RANKS;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;

const LARGEST_CHUNK: u32 = 16 << 20;

/// A trace file whose notes have been read.
pub struct Source {
    pub path: PathBuf,
    pub bytes: u64,
    pub header: Header,
    pub process: format::Process,
    pub members: BTreeMap<u32, format::Member>,
}

pub struct Record<'a> {
    pub head: Head,
    pub words: &'a [u64],
    pub thread: u32,
}

impl Source {
    /// On failure, returns words that follow the file's name.
    pub fn open(path: PathBuf) -> Result<Self, String> {
        let mut file = File::open(&path).map_err(unreadable)?;
        let bytes = file.metadata().map_err(unreadable)?.len();
        let mut header: Header = bytemuck::Zeroable::zeroed();
        let is_whole = file.read_exact(bytemuck::bytes_of_mut(&mut header)).is_ok();
        if header.magic != format::MAGIC {
            return Err("is not a trace file".into());
        } else if header.version > format::VERSION {
            let (theirs, ours) = (header.version, format::VERSION);
            return Err(format!(
                "has version {theirs} of the format, and this ccl reads up to version {ours}"
            ));
        } else if !is_whole || !header.chunk_bytes.is_power_of_two() {
            return Err("has a damaged header".into());
        } else if !(8..=LARGEST_CHUNK).contains(&header.chunk_bytes) {
            return Err(format!("has chunks of {} bytes", header.chunk_bytes));
        }
        let mut source = Self { path, bytes, header, process: Default::default(), members: BTreeMap::new() };
        let (mut process, mut members) = (None, BTreeMap::new());
        let is_possible = |it: &format::Member| it.rank < it.size && it.size as usize <= MAX_RANKS;
        let take_note = |Record { head, words, .. }: Record| match head.kind {
            format::PROCESS => process = parse(words),
            format::MEMBER => members.extend(parse(words).filter(is_possible).map(|it| (head.subject, it))),
            _ => {}
        };
        source.read(true, take_note, |_| {})?;
        source.process = process.ok_or("is cut short or damaged before its first record")?;
        source.members = members;
        Ok(source)
    }

    /// Passes the records of the chunks with notes, or else of the others, and tells `advance` of the bytes read.
    /// Returns whether the chunks were all whole.
    pub fn read(
        &self,
        wants_notes: bool,
        mut each: impl FnMut(Record),
        mut advance: impl FnMut(u64),
    ) -> Result<bool, String> {
        let mut file = File::open(&self.path).map_err(unreadable)?;
        let chunk_bytes = u64::from(self.header.chunk_bytes);
        let mut chunk = vec![0u64; chunk_bytes as usize / 8];
        let mut is_whole = true;
        for offset in (HEADER_BYTES as u64..self.bytes).step_by(chunk_bytes as usize) {
            let chunk = &mut chunk[..((self.bytes - offset).min(chunk_bytes) / 8) as usize];
            let Some((first, rest)) = chunk.split_first_mut() else { break };
            file.seek(SeekFrom::Start(offset)).map_err(unreadable)?;
            file.read_exact(bytemuck::bytes_of_mut(first)).map_err(unreadable)?;
            if wants_notes
                == matches!(bytemuck::cast::<_, Head>(*first).kind, format::PROCESS | format::MEMBER)
            {
                file.read_exact(bytemuck::cast_slice_mut(rest)).map_err(unreadable)?;
                is_whole &= pass_records(chunk, &mut each);
            }
            advance(chunk_bytes);
        }
        Ok(is_whole)
    }
}

/// Returns whether the chunk ends as it should.
fn pass_records(mut rest: &[u64], each: &mut impl FnMut(Record)) -> bool {
    let mut thread = 0;
    while let [first @ 1..=u64::MAX, after @ ..] = rest {
        let head: Head = bytemuck::cast(*first);
        let Some((words, after)) = after.split_at_checked(head.words.into()) else { return false };
        if head.kind == format::THREAD {
            thread = head.subject;
        }
        each(Record { head, words, thread });
        rest = after;
    }
    !rest.is_empty()
}

fn parse<T: serde::de::DeserializeOwned>(words: &[u64]) -> Option<T> {
    serde_json::from_slice(bytemuck::cast_slice(words)).ok()
}

fn unreadable(error: std::io::Error) -> String {
    format!("cannot be read: {error}")
}

//! The layout of a trace file, which `docs/tracing-format.md` also describes.
//!
//! Every later release must open the files of every earlier one. So a number here never changes its meaning, and the
//! format grows only by new kinds of record, new words at a record's end, new flags and new keys in the notes. Readers
//! skip what they don't know, and take missing words for zeros. [`VERSION`] rises only if they would go wrong by that.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

const _: () = assert!(cfg!(target_endian = "little"), "trace files are little-endian");

/// A file's first bytes.
pub const MAGIC: [u8; 8] = *b"ccltrace";
/// The version that this release writes, and the latest that it reads.
pub const VERSION: u32 = 1;
/// How the files' names end.
pub const EXTENSION: &str = "ccltrace";
/// Where the first chunk starts.
pub const HEADER_BYTES: usize = 4096;
/// The longest name of a range.
pub const MOST_NAME_BYTES: usize = 256;

/// The start of a file. Chunks follow, each with records up to a word of zero or to its end.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    pub chunk_bytes: u32,
    /// How many events were overwritten or never written.
    pub lost: u64,
    /// The time of the latest of those.
    pub lost_until: u64,
    /// 1 once the process has exited, or while it has left all its communicators.
    pub is_closed: u64,
}

/// A record's first word.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub kind: u16,
    /// How many words follow.
    pub words: u16,
    /// The [`Member`] that the record is about, or in a [`THREAD`] the thread's id.
    pub subject: u32,
}

/// A [`Process`] as JSON, padded with spaces.
pub const PROCESS: u16 = 1;
/// A [`Member`], likewise.
pub const MEMBER: u16 = 2;
/// The thread that wrote the records after it. It has no words.
pub const THREAD: u16 = 3;

/// The words of a record. Times are the nanoseconds of the process's `CLOCK_MONOTONIC`.
pub trait Body: Pod {
    const KIND: u16;
}

macro_rules! bodies {
    ($($name:ident = $kind:literal),*) => {$(
        impl Body for $name {
            const KIND: u16 = $kind;
        }
    )*};
}

bodies!(Call = 4, RangeStart = 5, RangeEnd = 6, Starved = 7, ClockReading = 8);

/// One rank's part in a call.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    /// When it began to run.
    pub start: u64,
    /// When it ended, or was last seen to be unfinished.
    pub end: u64,
    /// Its place among the communicator's collectives, or among the messages with one peer, direction and tag. Calls
    /// on a GPU are counted apart.
    pub sequence: u64,
    /// The length of its longer buffer.
    pub bytes: u64,
    /// An index into [`Process::collectives`].
    pub collective: u8,
    /// An index into [`Process::algorithms`].
    pub algorithm: u8,
    /// How it was made, and how it ended.
    pub flags: Flags,
    /// The root, or the peer.
    pub peer: u32,
    /// How long before its start it was made.
    pub queued: u64,
    /// Of a send or receive.
    pub tag: u32,
    /// The rank on another host that it stood still for longest.
    pub awaited: u32,
    /// For how long, or 0.
    pub stalled: u64,
    /// For how long after its start the program did other things, and didn't wait for it.
    pub overlapped: u64,
}

bitflags::bitflags! {
    /// How a call was made, and how it ended.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Flags: u16 {
        /// It has a peer in shared memory.
        const SHARED_MEMORY = 1;
        /// It has a peer beyond the network.
        const NETWORK = 1 << 1;
        /// A GPU ran it, and gave its times.
        const ON_GPU = 1 << 2;
        /// It was part of a group, or was started without waiting.
        const QUEUED = 1 << 3;
        /// It travelled in one message with others.
        const FUSED = 1 << 4;
        /// It ended with an error.
        const FAILED = 1 << 5;
        /// It was still running. A later record with the same start replaces this one.
        const UNFINISHED = 1 << 6;
    }
}

/// The start of a user's range. The name follows in UTF-8, and is padded to whole words.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RangeStart {
    /// Tells it from the file's other ranges.
    pub id: u64,
    pub time: u64,
    pub name_bytes: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RangeEnd {
    pub id: u64,
    pub time: u64,
}

/// Time for which a thread was ready to run, and had no core.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Starved {
    /// The start or end of the call at which it was noticed.
    pub until: u64,
    /// For how long.
    pub nanoseconds: u64,
    /// 1 if that was the call's end.
    pub is_within_call: u64,
}

/// A look at the clock of a rank on another host.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ClockReading {
    /// The rank that was asked.
    pub peer: u64,
    /// When the question left.
    pub asked: u64,
    /// What the peer's clock showed.
    pub shown: u64,
    /// When the answer came.
    pub answered: u64,
}

/// The process that wrote a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// The library's version.
    pub release: String,
    /// Its host's name.
    pub host: String,
    /// Its program's name.
    pub program: String,
    /// Its id.
    pub pid: u32,
    /// Tells this run of its kernel from others.
    pub boot_id: String,
    /// When it made the file.
    pub opened: u64,
    /// The same moment, in nanoseconds since 1970.
    pub opened_wall: u64,
    /// How many nanoseconds its time namespace is ahead of the kernel's clock.
    pub namespace_offset: i64,
    /// The names that calls refer to by number.
    pub collectives: Vec<String>,
    /// Likewise.
    pub algorithms: Vec<String>,
}

/// A rank of one communicator.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    /// The same on all the communicator's ranks, and on no others.
    pub communicator: u64,
    /// Its number there.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// Its host's number there.
    pub host: u32,
    /// What carries data between hosts, if any crosses.
    pub network: Option<String>,
    /// What that is expected to carry.
    pub bytes_per_second: u64,
    /// The member of this file that it was split, shrunk or grown from.
    pub parent: Option<u32>,
    /// The thread that joined.
    pub thread: u32,
    /// When it began to join.
    pub joining: u64,
    /// When it had joined.
    pub joined: u64,
}

/// A body from a record's words, which may be fewer or more than this release writes.
pub fn read_body<T: Body>(words: &[u64]) -> T {
    let (mut body, bytes) = (T::zeroed(), bytemuck::cast_slice::<u64, u8>(words));
    let length = bytes.len().min(size_of::<T>());
    bytemuck::bytes_of_mut(&mut body)[..length].copy_from_slice(&bytes[..length]);
    body
}

//! The start of a host's shared file: where its ranks meet, and then post how they are.

use super::Doorbell;
use super::annex::Annex;
use super::segment::PAGE;
use crate::machine::Placement;
use crate::process::Process;
use crate::roster::Presence;
use crate::roster::activity::clock;
use crate::session::MAGIC;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Error, ErrorKind, MAX_RANKS, Rank, Result};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use std::cell::UnsafeCell;
use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, fence};

/// How the file shows among a process's descriptors.
pub const FILE_NAME: &str = "ccl-rs";

/// The version, the number of ranks and the time of making come first.
const HEADER_OFFSET: usize = 128;
const RECORDS_OFFSET: usize = HEADER_OFFSET + size_of::<Header>();

/// A header, and a record for each rank of the communicator. Only those of this host's ranks are used.
pub struct Lobby {
    map: MmapRaw,
    size: usize,
    /// Orders a host's files, as their inodes don't.
    pub made: u64,
    annex: OnceLock<Annex>,
}

/// The part that is no one rank's.
#[repr(C)]
pub struct Header {
    /// Rung at each stage of joining.
    pub bell: Doorbell,
    /// The rank that made the file, and that speaks for the host while joining.
    pub leader: Posted<Rank>,
    /// Posted once all ranks of all hosts have come.
    pub seating: Posted<Seating>,
    /// The length of the table of all hosts, once it lies in the file.
    pub table_bytes: Posted<usize>,
    /// Why joining cannot succeed.
    pub refusal: Posted<Failure>,
    /// Set once any rank, here or elsewhere, is known to have failed or been lost.
    pub has_bad_news: AtomicBool,
    /// When some rank last looked for processes that have ended.
    pub roll_called_ms: AtomicU64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Seating {
    pub slot_bytes: usize,
    /// The address by which other hosts know this one, as IPv6, or zeroes.
    seen_as: [u8; 16],
}

impl Seating {
    pub fn new(slot_bytes: usize, seen_as: Option<IpAddr>) -> Self {
        let as_v6 = |address| match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        Self { slot_bytes, seen_as: seen_as.map_or([0; 16], as_v6) }
    }

    pub fn seen_as(&self) -> Option<IpAddr> {
        Some(IpAddr::from(self.seen_as).to_canonical()).filter(|address| !address.is_unspecified())
    }
}

/// One rank's part. All zeroes is a rank that has not come.
#[repr(C)]
pub struct Record {
    pub doorbell: Doorbell,
    /// In the communicator that joined.
    pub presence: Presence,
    pub arrival: Posted<Introduction>,
    /// The length of its card, once that lies in the file.
    pub card_bytes: Posted<usize>,
    failure: Posted<Failure>,
    /// The context in which it failed.
    failed_in: AtomicU16,
    /// Whether it has left all communicators of the family.
    pub has_left: AtomicBool,
    /// Set by whichever neighbour finds its process gone.
    pub has_ended: AtomicBool,
    pub has_beacon: AtomicBool,
    /// The highest context that it has taken.
    pub last_context: AtomicU16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Introduction {
    pub process: Process,
    pub placement: Placement,
}

impl Lobby {
    /// A new file for a communicator of `size` ranks. It has no name, so it goes when the last of them does.
    pub fn create(size: usize) -> Result<File> {
        let create = || -> std::io::Result<File> {
            let file = File::from(memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
            file.set_len(Self::bytes_for(size) as u64)?;
            let made = (clock().as_nanos() as u64).to_ne_bytes();
            file.write_all_at([MAGIC, size.to_ne_bytes(), made].as_flattened(), 0)?;
            Ok(file)
        };
        create().map_err(|error| Error::system("create shared memory", error))
    }

    /// Maps a file that `create` made.
    pub fn map(file: &File) -> Result<Self> {
        let map = || -> std::io::Result<Self> {
            let mut start = [[0; 8]; 3];
            file.read_exact_at(start.as_flattened_mut(), 0)?;
            let size = usize::from_ne_bytes(start[1]);
            if start[0] != MAGIC || size > MAX_RANKS || file.metadata()?.len() < Self::bytes_for(size) as u64
            {
                return Err(std::io::Error::other("another version made it"));
            }
            Ok(Self {
                map: MmapOptions::new().len(Self::bytes_for(size)).map_raw(file)?,
                size,
                made: u64::from_ne_bytes(start[2]),
                annex: OnceLock::new(),
            })
        };
        map().map_err(|error| Error::system("map shared memory", error))
    }

    fn bytes_for(size: usize) -> usize {
        (RECORDS_OFFSET + size * size_of::<Record>()).next_multiple_of(PAGE)
    }

    /// Where it ends in the file.
    pub fn bytes(&self) -> usize {
        self.map.len()
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: it lies in the mapping, is valid as zeroes, and changes only through atomics.
        unsafe { &*self.map.as_ptr().add(HEADER_OFFSET).cast() }
    }

    #[inline]
    pub fn records(&self) -> &[Record] {
        // SAFETY: as for the header.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(RECORDS_OFFSET).cast(), self.size) }
    }

    /// The ranks that have come to this host, in rising order.
    pub fn arrivals(&self) -> impl Iterator<Item = (Rank, &Introduction)> {
        self.records().iter().enumerate().filter_map(|(rank, record)| Some((rank, record.arrival.get()?)))
    }

    /// Keeps a way to the annex, which the file has once the ranks are seated.
    pub fn reach_annex(&self, file: &File) -> Result<()> {
        let ranks = self.arrivals().map(|(rank, _)| rank).collect();
        Annex::map(file, self.bytes(), ranks).map(|annex| _ = self.annex.set(annex))
    }

    pub fn open_annex(&self) -> Result<()> {
        self.annex.get().map_or(Ok(()), Annex::open)
    }

    /// What a rank of this host posts in the communicator of `context`. Beyond the first, the annex must be open.
    pub fn presence(&self, rank: Rank, context: u16) -> Option<&Presence> {
        if context == 0 {
            Some(&self.records()[rank].presence)
        } else {
            self.annex.get()?.presence(rank, context)
        }
    }

    pub fn note_bad_news(&self) {
        self.header().has_bad_news.store(true, Release); // Pairs with the acquire in `Roster::has_bad_news`.
    }

    /// Wakes the ranks that wait for the next stage of joining.
    pub fn ring(&self) {
        self.header().bell.ring();
    }

    /// Makes joining fail on every rank here. Returns the first reason that any gave.
    pub fn refuse(&self, error: Error) -> Error {
        let refusal = &self.header().refusal;
        refusal.post((&error).into());
        self.ring();
        refusal.get().map_or(error, Error::from)
    }

    /// Fails if a rank has refused.
    pub fn check(&self) -> Result<()> {
        self.header().refusal.get().map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

impl Record {
    /// Only its own rank may call it, and only once.
    pub fn post_failure(&self, error: &Error, context: u16) {
        self.failed_in.store(context, Relaxed);
        self.failure.post(error.into());
    }

    /// The error with which the rank gave up, and the context in which it did.
    pub fn failure(&self) -> Option<(Error, u16)> {
        self.failure.get().map(|failure| (failure.into(), self.failed_in.load(Relaxed)))
    }

    /// Whether the rank has left or died. All that it posted and sent can then be seen.
    pub fn is_gone(&self) -> bool {
        self.has_left.load(Acquire) || self.has_ended.load(Acquire)
    }

    /// Whether the rank's caller may have taken its buffers back. Ask after reading them.
    pub fn has_given_up(&self) -> bool {
        fence(Acquire); // Pairs with the fence of ringing the peers, which comes before the caller's writes.
        self.failure.is_claimed.load(Relaxed) || self.has_left.load(Relaxed)
    }
}

/// A value that is written at most once.
#[repr(C)]
pub struct Posted<T> {
    is_claimed: AtomicBool,
    is_written: AtomicBool,
    value: UnsafeCell<T>,
}

impl<T: Pod> Posted<T> {
    /// Returns false if another writer was first.
    pub fn post(&self, value: T) -> bool {
        let is_first = !self.is_claimed.swap(true, AcqRel);
        if is_first {
            // SAFETY: only the first claimant writes, and nobody reads before `is_written`.
            unsafe { self.value.get().write(value) };
            self.is_written.store(true, Release); // Pairs with the acquire in `get`.
        }
        is_first
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: once written, the value never changes.
        self.is_written.load(Acquire).then(|| unsafe { &*self.value.get() })
    }
}

/// An error as bytes: its kind, then its message, cut to fit and padded with zeroes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Failure([u8; 1 + Failure::MOST_TEXT]);

impl Failure {
    pub const MOST_TEXT: usize = 1023;
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let mut bytes = [error.kind() as u8].into_iter().chain(error.to_string().into_bytes());
        Self(std::array::from_fn(|_| bytes.next().unwrap_or(0)))
    }
}

impl From<&Failure> for Error {
    fn from(Failure([kind, message @ ..]): &Failure) -> Self {
        let kind = ErrorKind::from_repr(*kind).unwrap_or(ErrorKind::PeerLost);
        Self::new(kind, String::from_utf8_lossy(message).trim_end_matches('\0'))
    }
}

//! What each rank posts about itself for the others to read while they wait.

use super::Doorbell;
use super::process::Process;
use super::segment::Segment;
use crate::fork::Origin;
use crate::machine::Placement;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Error, ErrorKind, Rank, Signature};
use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

/// The part of the roster that is no one rank's.
#[repr(C)]
pub struct Header {
    pub joined: AtomicU32,
    /// Set once any rank has posted a failure.
    has_failure: AtomicBool,
    /// Why joining cannot succeed.
    pub refusal: Posted<Failure>,
}

/// One rank's part. All zeroes is a rank that has not come.
#[repr(C)]
pub struct Record {
    pub doorbell: Doorbell,
    progress: Progress,
    pub arrival: Posted<Introduction>,
    failure: Posted<Failure>,
    has_left: AtomicBool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Introduction {
    pub process: Process,
    pub placement: Placement,
}

/// On cache lines of its own, because its rank writes it in every call.
#[repr(C, align(128))]
struct Progress {
    /// All collective calls before this number are finished.
    finished: AtomicU64,
    /// One more than the number of the call that `signature` belongs to, or 0 while that is being written.
    call: AtomicU64,
    signature: [AtomicU64; 2],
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
pub struct Failure([u8; 512]);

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

/// How a peer is.
#[derive(Debug)]
pub enum PeerState {
    /// Alive, as far as can be told.
    Present {
        /// How many collective calls it has finished.
        finished: u64,
        /// The last collective call in which it slept, by number.
        slept_in: Option<(u64, Signature)>,
    },
    /// It gave up on the communicator because of this.
    Failed(Error),
    /// It destroyed its communicator.
    Left,
    /// Its process, with this id, ended without that.
    Ended(u64),
}

/// One rank's access to the roster. Dropping it tells the others that the rank has left.
pub struct Roster {
    pub(super) segment: Arc<Segment>,
    pub(super) rank: Rank,
    pub(super) process: Process,
    pub(super) origin: Origin,
    pub(super) _token: Box<u64>,
}

impl Roster {
    #[inline]
    fn own(&self) -> &Record {
        &self.segment.records()[self.rank]
    }

    /// Whether the caller is a forked child of the process that joined, and so must leave the links alone.
    #[inline]
    pub fn is_forked(&self) -> bool {
        !self.origin.is_here()
    }

    /// The bell that peers ring when they have sent to this rank, made room for it, or given up.
    pub fn doorbell(&self) -> &Doorbell {
        &self.own().doorbell
    }

    /// Posts that this rank has sent all it will for the collective calls before number `calls`.
    #[inline]
    pub fn post_finished(&self, calls: u64) {
        self.own().progress.finished.store(calls, Release); // Pairs with the acquire in `state`.
    }

    /// What this rank last gave to [`post_finished`](Self::post_finished).
    pub fn finished(&self) -> u64 {
        self.own().progress.finished.load(Relaxed)
    }

    /// Posts the collective call that this rank waits in. Only one thread may do so at a time.
    pub fn post_waiting(&self, call: u64, signature: Signature) {
        let progress = &self.own().progress;
        progress.call.store(0, Relaxed);
        fence(Release); // Pairs with the fence in `state`: who sees a new word also sees the 0.
        for (word, value) in progress.signature.iter().zip(bytemuck::cast::<_, [u64; 2]>(signature)) {
            word.store(value, Relaxed);
        }
        progress.call.store(call + 1, Release);
    }

    /// Posts that this rank has given up, and ends its loans. It must not use its links afterwards.
    pub fn post_failure(&self, error: &Error) {
        self.own().failure.post(error.into());
        self.segment.header().has_failure.store(true, Release); // Pairs with the acquire in `failure_within`.
        self.wake_everyone();
    }

    /// The error of a rank that failed before it had finished collective call number `call`, if there is one.
    pub fn failure_within(&self, call: u64) -> Option<Error> {
        let records =
            if self.segment.header().has_failure.load(Acquire) { self.segment.records() } else { &[] };
        let failure = |record: &Record| {
            record.failure.get().filter(|_| record.progress.finished.load(Relaxed) <= call).map(Error::from)
        };
        records.iter().find_map(failure)
    }

    /// Posts that this rank will send no more.
    pub fn leave(&self) {
        if !self.is_forked() {
            self.own().has_left.store(true, Release); // Pairs with the acquire in `state`.
            self.wake_everyone();
        }
    }

    /// How `peer` is. All that it sent before it reached that state can be received.
    ///
    /// Only a `thorough` look, which takes system calls, finds a process that has ended.
    pub fn state(&self, peer: Rank, thorough: bool) -> PeerState {
        let record = &self.segment.records()[peer];
        // Asked first, so that a rank that leaves and then exits is never taken for dead.
        let ended = record
            .arrival
            .get()
            .map(|arrival| arrival.process)
            .filter(|it| thorough && it.has_ended(&self.process));
        let has_left = record.has_left.load(Acquire);
        match (record.failure.get(), ended) {
            (Some(failure), _) => return PeerState::Failed(failure.into()),
            _ if has_left => return PeerState::Left,
            (_, Some(process)) => return PeerState::Ended(process.pid),
            _ => {}
        }
        let progress = &record.progress;
        let call = progress.call.load(Acquire);
        let signature = bytemuck::cast(progress.signature.each_ref().map(|word| word.load(Relaxed)));
        fence(Acquire);
        let slept_in = (call != 0 && call == progress.call.load(Relaxed)).then(|| (call - 1, signature));
        PeerState::Present { finished: progress.finished.load(Acquire), slept_in }
    }

    pub(super) fn wake_everyone(&self) {
        Doorbell::ring_all(self.segment.records().iter().map(|record| &record.doorbell));
    }
}

impl Record {
    /// Whether the rank's caller may have taken its buffers back. Ask after reading them.
    pub fn has_given_up(&self) -> bool {
        fence(Acquire); // Pairs with the fence in `wake_everyone`, which comes before the caller's writes.
        self.failure.is_claimed.load(Relaxed) || self.has_left.load(Relaxed)
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        self.leave();
    }
}

//! Showing that a rank lives, with a lock that the kernel drops when its process ends.
//!
//! Unlike a process id, a lock is seen from every PID namespace, is not reused, and ends at `exec`. Its descriptor is
//! also how [`observe`](crate::observe) finds the host's shared file. But a process may have more communicators
//! than descriptors, so only its first few keep one, and the others go by process ids where those can be seen.

use crate::fork::Private;
use crate::shm::lobby::Record;
use ccl_core::Rank;
use nix::fcntl::{FcntlArg, fcntl};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The beacons of this process.
static LIT: AtomicU64 = AtomicU64::new(0);

/// An opening of the shared file that is this rank's alone, with a lock on the byte of its number.
pub struct Beacon(Private<File>);

fn lock_of(rank: Rank) -> libc::flock {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    libc::flock { l_type, l_whence, l_start: rank as _, l_len: 1, l_pid: 0 }
}

impl Beacon {
    /// `None` where `/proc` is hidden, or the kernel has no such locks.
    pub fn light(shared: &File, rank: Rank, record: &Record) -> Option<Self> {
        let path = format!("/proc/thread-self/fd/{}", shared.as_raw_fd());
        let file = Private::new(File::options().read(true).write(true).open(path).ok()?);
        fcntl(&*file, FcntlArg::F_OFD_SETLK(&lock_of(rank))).ok()?;
        record.has_beacon.store(true, SeqCst);
        LIT.fetch_add(1, Relaxed);
        Some(Self(file))
    }

    /// Puts it out, unless it `is_needed` or the process can well afford it.
    pub fn keep(self, is_needed: bool, record: &Record) -> Option<Self> {
        let affordable = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 16);
        let is_kept = is_needed || LIT.load(Relaxed) <= affordable;
        record.has_beacon.store(is_kept, SeqCst);
        is_kept.then_some(self)
    }

    /// Whether another rank's beacon has gone out, if it has one.
    pub fn is_out(&self, peer: Rank, record: &Record) -> Option<bool> {
        is_out(&self.0, peer, record)
    }
}

/// The same, seen through any opening of the file but the peer's own.
pub fn is_out(file: &File, peer: Rank, record: &Record) -> Option<bool> {
    let (had_one, mut lock) = (record.has_beacon.load(SeqCst), lock_of(peer));
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).ok()?;
    // The flag is set after the lock is taken, and cleared before it is dropped on purpose.
    (had_one && record.has_beacon.load(SeqCst)).then_some(i32::from(lock.l_type) == libc::F_UNLCK)
}

impl Drop for Beacon {
    fn drop(&mut self) {
        LIT.fetch_sub(1, Relaxed);
    }
}

//! What the kernel knows of this process, its clocks and its threads.

use super::clock::read;
use crate::format::Process;
use ccl_core::{Algorithm, Collective};
use rustix::process::{Resource, getrlimit};
use rustix::time::ClockId;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The calling thread, as records name it.
pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

pub fn most_file_bytes() -> usize {
    getrlimit(Resource::Fsize).current.map_or(usize::MAX, |bytes| bytes as usize)
}

impl Process {
    /// The calling process, as of now.
    pub fn current() -> Self {
        let line = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned();
        // Of several tries, at least one is not interrupted.
        let tries = [(); 5].map(|()| [ClockId::Monotonic, ClockId::Realtime, ClockId::Monotonic].map(read));
        let [before, opened_wall, after] =
            tries.into_iter().min_by_key(|[before, _, after]| after - before).unwrap_or_default();
        Self {
            release: env!("CARGO_PKG_VERSION").into(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            program: line("/proc/self/comm"),
            pid: std::process::id(),
            boot_id: line("/proc/sys/kernel/random/boot_id"),
            opened: before.midpoint(after),
            opened_wall,
            namespace_offset: monotonic_offset(&line("/proc/self/timens_offsets")).unwrap_or(0),
            collectives: Collective::ALL.iter().map(ToString::to_string).collect(),
            algorithms: Algorithm::ALL.iter().map(ToString::to_string).collect(),
        }
    }
}

/// See time_namespaces(7).
fn monotonic_offset(offsets: &str) -> Option<i64> {
    let mut fields = offsets.split_whitespace().skip_while(|&field| field != "monotonic").skip(1);
    let mut number = || fields.next()?.parse::<i64>().ok();
    Some(number()? * 1_000_000_000 + number()?)
}

static OPEN_QUEUES: AtomicU64 = AtomicU64::new(0);

/// Measures for how long a thread has been ready to run without getting a core.
pub struct RunQueue {
    statistics: File,
    waited: u64,
}

impl RunQueue {
    /// Of the calling thread, if the kernel keeps count. Together they take at most a sixteenth of the descriptors.
    pub fn open() -> Option<Self> {
        let mut queue = Self { statistics: File::open("/proc/thread-self/schedstat").ok()?, waited: 0 };
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 16;
        let has_room = OPEN_QUEUES.fetch_add(1, Relaxed) < most;
        queue.further_wait().filter(|_| has_room).map(|_| queue)
    }

    /// The nanoseconds since it was last asked.
    pub fn further_wait(&mut self) -> Option<u64> {
        let mut text = [0; 64];
        let length = self.statistics.read_at(&mut text, 0).ok()?;
        let waited: u64 = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(waited.saturating_sub(std::mem::replace(&mut self.waited, waited)))
    }
}

impl Drop for RunQueue {
    fn drop(&mut self) {
        OPEN_QUEUES.fetch_sub(1, Relaxed);
    }
}

//! Looking at the user's running communicators on this host, from outside them.
//!
//! A rank keeps a descriptor of its host's shared file, which the kernel shows only to the same user. So no rank has
//! to answer, and one that is stopped or stuck is seen as well as any.

use crate::Activity;
use crate::process::Process;
use crate::roster::beacon;
use crate::session::MAGIC;
use crate::shm::Lobby;
use crate::shm::lobby::{FILE_NAME, Introduction};
use ccl_core::{Error, Rank, RankList, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

/// What runs on this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observation {
    /// Oldest first.
    pub communicators: Vec<Observed>,
    /// How many more there are, which this version of the library cannot read.
    pub of_other_versions: usize,
}

/// A communicator, as far as it is on this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observed {
    /// What the kernel calls one of its processes. It may hold any characters.
    pub program: String,
    /// Its ranks on all hosts.
    pub size: usize,
    /// Whether some ranks have yet to come.
    pub is_joining: bool,
    /// Its ranks on this host, in order.
    pub ranks: Vec<ObservedRank>,
}

impl Observed {
    /// A rank, if it has come to this host.
    pub fn rank(&self, rank: Rank) -> Option<&ObservedRank> {
        self.ranks.binary_search_by_key(&rank, |it| it.rank).ok().map(|index| &self.ranks[index])
    }
}

/// One rank, at about one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ObservedRank {
    /// Its number.
    pub rank: Rank,
    /// Its process, as that knows itself.
    pub pid: u32,
    /// Whether `pid` means the same process to the observer.
    pub is_pid_visible: bool,
    /// How it is.
    pub condition: Condition,
    /// The error with which it gave up, if it has.
    pub failure: Option<Error>,
    /// What it has called lately.
    pub activity: Activity,
}

/// How a rank is.
#[derive(Clone, Debug)]
pub enum Condition {
    /// Computing, or in a call that makes progress.
    Running,
    /// Asleep in a call for so long, and for these ranks: the first 16.
    Waiting(Duration, RankList),
    /// Stopped by a signal or a debugger.
    Stopped,
    /// It has destroyed its communicator.
    Left,
    /// Its process has ended without that.
    Dead,
}

/// Looks at the communicators in which this user's processes on this host take part.
pub fn observe() -> Result<Observation> {
    let observer = Process::current()?.0;
    let processes = fs::read_dir("/proc").map_err(|error| Error::system("list the processes", error))?;
    let (mut found, mut of_other_versions) = (BTreeMap::new(), BTreeSet::new());
    // Processes come and go meanwhile, so what can't be read is not there.
    for process in processes.flatten().map(|entry| entry.path()) {
        let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        for (inode, file) in descriptors.filter_map(|entry| open_if_ours(&entry.path())) {
            if is_of_another_version(&file) {
                of_other_versions.insert(inode);
            } else if !found.contains_key(&inode)
                && let (Ok(lobby), Ok(name)) = (Lobby::map(&file), fs::read(process.join("comm")))
            {
                let program = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into();
                found.insert(inode, (lobby.made, look_at(&lobby, &file, program, &observer)));
            }
        }
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by_key(|&(made, _)| made);
    Ok(Observation {
        communicators: found.into_iter().map(|(_, observed)| observed).collect(),
        of_other_versions: of_other_versions.len(),
    })
}

/// The shared file that a process's descriptor stands for, and its inode, if it is one and this user made it.
fn open_if_ours(descriptor: &Path) -> Option<(u64, File)> {
    let target = format!("/memfd:{FILE_NAME} (deleted)");
    let is_shared_file = |path: &Path| fs::read_link(path).is_ok_and(|it| it == Path::new(&target));
    is_shared_file(descriptor).then_some(())?;
    // The number may stand for another file by now, and even opening a pipe or a device has effects.
    let pinned = File::options().read(true).custom_flags(libc::O_PATH).open(descriptor).ok()?;
    let (path, metadata) = (format!("/proc/self/fd/{}", pinned.as_raw_fd()), pinned.metadata().ok()?);
    (is_shared_file(path.as_ref()) && metadata.uid() == rustix::process::geteuid().as_raw()).then_some(())?;
    Some((metadata.ino(), File::options().read(true).write(true).open(path).ok()?))
}

/// A file that is just being made starts with zeroes.
fn is_of_another_version(file: &File) -> bool {
    let mut start = [0; _];
    file.read_exact_at(&mut start, 0).is_ok() && start != MAGIC && start != [0; _]
}

fn look_at(lobby: &Lobby, file: &File, program: String, observer: &Process) -> Observed {
    let look_at_rank = |(rank, Introduction { process, .. }): (Rank, &Introduction)| {
        let record = &lobby.records()[rank];
        let has_ended = beacon::is_out(file, rank, record).unwrap_or_else(|| process.has_ended(observer));
        let condition = match record.progress.wait() {
            _ if record.has_left.load(Acquire) => Condition::Left,
            _ if has_ended => Condition::Dead,
            _ if process.is_stopped(observer) => Condition::Stopped,
            Some((waited, awaited)) => Condition::Waiting(waited, awaited),
            None => Condition::Running,
        };
        let (pid, is_pid_visible) = (process.pid as u32, process.is_visible_to(observer));
        let (failure, activity) = (record.failure.get().map(Error::from), record.progress.activity());
        ObservedRank { rank, pid, is_pid_visible, condition, failure, activity }
    };
    let is_joining = lobby.header().seating.get().is_none();
    Observed {
        program,
        size: lobby.records().len(),
        is_joining,
        ranks: lobby.arrivals().map(look_at_rank).collect(),
    }
}

//! Looking at the user's running communicators on this host, from outside them.
//!
//! A rank keeps a descriptor of its host's shared file, which the kernel shows only to the same user. So no rank has
//! to answer, and one that is stopped or stuck is seen as well as any.

use crate::Activity;
use crate::process::Process;
use crate::roster::{Enrolment, beacon, retell};
use crate::session::MAGIC;
use crate::shm::Lobby;
use crate::shm::lobby::FILE_NAME;
use ccl_core::{Error, Rank, RankList, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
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
                found.insert(inode, Host { lobby, file, program, observer }.communicators());
            }
        }
    }
    let mut found = Vec::from_iter(found.into_values().flatten());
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

/// One host's part of a family.
struct Host {
    lobby: Lobby,
    file: File,
    program: String,
    observer: Process,
}

impl Host {
    /// Each with the time of its making. Where there are several, those that all ranks have left are not among them.
    fn communicators(&self) -> Vec<(u64, Observed)> {
        let (lobby, is_joining) = (&self.lobby, self.lobby.header().seating.get().is_none());
        let communicator = |size, ranks| Observed { program: self.program.clone(), size, is_joining, ranks };
        let ranks = lobby.arrivals().filter_map(|(rank, _)| self.look_at(rank, 0, rank)).collect();
        let joined = (lobby.made, communicator(lobby.records().len(), ranks));
        let last_context = |rank: Rank| lobby.records()[rank].last_context.load(Relaxed);
        let has_children = lobby.arrivals().any(|(rank, _)| last_context(rank) > 0);
        if !has_children || lobby.reach_annex(&self.file).and_then(|()| lobby.open_annex()).is_err() {
            return vec![joined];
        }
        let mut children = BTreeMap::new();
        for (link_rank, _) in lobby.arrivals() {
            for context in 1..=last_context(link_rank) {
                let enrolment = lobby.presence(link_rank, context).and_then(|it| it.enrolment.get());
                let Some(&Enrolment { made, rank, size, first }) = enrolment else { continue };
                let new = || (made, communicator(size.into(), Vec::new()));
                let (_, child) = children.entry((context, first)).or_insert_with(new);
                child.ranks.extend(self.look_at(link_rank, context, rank.into()));
            }
        }
        children.values_mut().for_each(|(_, child)| child.ranks.sort_by_key(|it| it.rank));
        let is_in_use =
            |it: &Observed| it.ranks.iter().any(|rank| !matches!(rank.condition, Condition::Left));
        [joined].into_iter().chain(children.into_values()).filter(|(_, it)| is_in_use(it)).collect()
    }

    /// The family's `link_rank`, which is `rank` in the communicator of `context`.
    fn look_at(&self, link_rank: Rank, context: u16, rank: Rank) -> Option<ObservedRank> {
        let (record, observer) = (&self.lobby.records()[link_rank], &self.observer);
        let (process, presence) = (record.arrival.get()?.process, self.lobby.presence(link_rank, context)?);
        let progress = &presence.progress;
        let has_ended =
            || beacon::is_out(&self.file, link_rank, record).unwrap_or_else(|| process.has_ended(observer));
        let condition = match progress.wait() {
            _ if presence.has_left() || record.has_left.load(Acquire) => Condition::Left,
            _ if has_ended() => Condition::Dead,
            _ if process.is_stopped(observer) => Condition::Stopped,
            Some((waited, awaited)) => Condition::Waiting(waited, awaited),
            None => Condition::Running,
        };
        let (pid, is_pid_visible) = (process.pid as u32, process.is_visible_to(observer));
        let failure = record.failure().map(|(error, origin)| retell(error, rank, origin, context));
        Some(ObservedRank { rank, pid, is_pid_visible, condition, failure, activity: progress.activity() })
    }
}

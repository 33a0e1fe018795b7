//! Looking at the user's running communicators on this host, from outside them.
//!
//! A rank keeps a descriptor of its host's shared file, which the kernel shows only to the same user. So no rank has
//! to answer, and one that is stopped or stuck is seen as well as any.

use crate::Activity;
use crate::process::Process;
use crate::roster::beacon;
use crate::shm::Lobby;
use crate::shm::lobby::{FILE_NAME, Introduction};
use ccl_core::{Error, Rank, RankList, Result};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

/// A communicator, as far as it is on this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observed {
    /// Its ranks on all hosts.
    pub size: usize,
    /// Whether some ranks have yet to come.
    pub is_joining: bool,
    /// Its ranks on this host, in order.
    pub ranks: Vec<ObservedRank>,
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

/// The communicators in which this user's processes on this host take part, oldest first.
pub fn observe() -> Result<Vec<Observed>> {
    let (observer, user) = (Process::current()?.0, rustix::process::geteuid().as_raw());
    let processes = fs::read_dir("/proc").map_err(|error| Error::system("list the processes", error))?;
    // Processes come and go meanwhile, so what can't be read is not there.
    let descriptors = processes.flatten().filter_map(|process| fs::read_dir(process.path().join("fd")).ok());
    let target = format!("/memfd:{FILE_NAME} (deleted)");
    let is_ours = |path: &Path| fs::read_link(path).is_ok_and(|it| it == Path::new(&target));
    let mut found = BTreeMap::new();
    for path in descriptors.flatten().flatten().map(|entry| entry.path()).filter(|path| is_ours(path)) {
        let Some(inode) = fs::metadata(&path).ok().filter(|it| it.uid() == user).map(|it| it.ino()) else {
            continue;
        };
        if !found.contains_key(&inode)
            && let Ok(file) = File::options().read(true).write(true).open(&path)
            && let Ok(lobby) = Lobby::map(&file)
        {
            found.insert(inode, look_at(&lobby, &file, &observer));
        }
    }
    Ok(found.into_values().collect())
}

fn look_at(lobby: &Lobby, file: &File, observer: &Process) -> Observed {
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
    Observed { size: lobby.records().len(), is_joining, ranks: lobby.arrivals().map(look_at_rank).collect() }
}

//! Finding the jobs in a folder.

use super::file::Source;
use crate::format::{EXTENSION, Process};
use crate::{Progress, Trace};
use ccl_core::{Error, Result};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// Beyond this many, the files that were left out are only counted.
const MOST_NAMED_FILES: usize = 5;

/// The trace files of a folder.
pub struct Folder {
    /// In the order of their starts. There is at least one.
    pub jobs: Vec<Job>,
}

/// The files of the processes that shared a communicator, directly or through others.
pub struct Job {
    pub(super) sources: Vec<Source>,
    pub(super) caveats: Vec<String>,
}

impl Folder {
    /// Looks at the files whose names end in `.ccltrace`. It fails if none can be used.
    pub fn open(folder: &Path) -> Result<Self> {
        let unreadable = |error| Error::system(&format!("read the folder {folder:?}"), error);
        let entries = std::fs::read_dir(folder).map_err(unreadable)?;
        let mut paths: Vec<_> =
            entries.map(|it| Ok(it?.path())).collect::<Result<_, _>>().map_err(unreadable)?;
        paths.retain(|path| path.extension().is_some_and(|it| it == EXTENSION) && path.is_file());
        paths.sort();
        // Of copies of one file the longest counts, as the latest.
        paths.sort_by_cached_key(|path| Reverse(path.metadata().map_or(0, |it| it.len())));
        let (mut sources, mut caveats, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut is_new = |it: &Process| seen.insert((it.boot_id.clone(), it.pid, it.opened, it.opened_wall));
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_owned();
            match Source::open(path) {
                Ok(source) if is_new(&source.process) => sources.push(source),
                Ok(_) => caveats.push(format!("Left out {name:?}, which is a copy of another file.")),
                Err(fault) => caveats.push(format!("Left out {name:?}, which {fault}.")),
            }
        }
        if let Some(more @ 1..) = caveats.len().checked_sub(MOST_NAMED_FILES) {
            caveats.splice(MOST_NAMED_FILES.., [format!("Left out {more} more files.")]);
        }
        sources.retain(|source| !source.members.is_empty());
        sources.sort_by_key(|source| (source.process.opened_wall, source.process.pid));
        let jobs = Vec::from_iter(group(sources).map(|sources| Job { sources, caveats: caveats.clone() }));
        if jobs.is_empty() {
            let advice = "Run the job with CCL_TRACE set to that folder.";
            let reason = if caveats.is_empty() { advice.into() } else { caveats.join(" ") };
            return Err(Error::argument(format_args!("{folder:?} holds no trace of a job. {reason}")));
        }
        Ok(Self { jobs })
    }
}

/// Groups the files that communicators connect. Files and groups keep their order.
fn group(sources: Vec<Source>) -> impl Iterator<Item = Vec<Source>> {
    let communicators = |file: usize| sources[file].members.values().map(|member| member.communicator);
    let mut files_of = HashMap::<u64, Vec<usize>>::new();
    for file in 0..sources.len() {
        communicators(file).for_each(|id| files_of.entry(id).or_default().push(file));
    }
    let (mut job_of, mut jobs) = (vec![None; sources.len()], 0);
    for first in 0..sources.len() {
        let job = jobs;
        jobs += usize::from(job_of[first].is_none());
        let mut pending = vec![first];
        while let Some(file) = pending.pop() {
            job_of[file].get_or_insert(job);
            pending.extend(communicators(file).filter_map(|id| files_of.remove(&id)).flatten());
        }
    }
    let mut jobs = Vec::from_iter((0..jobs).map(|_| Vec::new()));
    sources.into_iter().zip(job_of.into_iter().flatten()).for_each(|(source, job)| jobs[job].push(source));
    jobs.into_iter()
}

impl Job {
    /// The name of its first process's program.
    pub fn program(&self) -> &str {
        &self.sources[0].process.program
    }

    /// The size of its widest communicator.
    pub fn ranks(&self) -> usize {
        let members = self.sources.iter().flat_map(|source| source.members.values());
        members.map(|member| member.size as usize).max().unwrap_or(0)
    }

    /// How many host names its processes have.
    pub fn hosts(&self) -> usize {
        HashSet::<_>::from_iter(self.sources.iter().map(|source| &source.process.host)).len()
    }

    /// Reads its files, and puts them on one clock.
    pub fn load(&self, progress: Progress) -> Result<Trace> {
        super::load(self, progress)
    }
}

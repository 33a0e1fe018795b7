//! `ccl trace`.

use crate::output;
use anyhow::{Context, Result, ensure};
use ccl::trace::{Folder, Merge, Report, Trace};
use std::cell::Cell;
use std::fs::{self, File};
use std::io::{IsTerminal, Read, Write, stderr};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Perfetto's page has at most 4 GiB of memory, and needs a few times a JSON file's length.
const MOST_VIEWABLE_BYTES: u64 = 1 << 30;

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Say who holds the job back, what that costs, and how fast its calls are
    Report {
        #[command(flatten)]
        source: Source,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Also write a web page, with a map of which ranks were late when
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Put all ranks on one timeline, for Perfetto or chrome://tracing
    Merge {
        #[command(flatten)]
        source: Source,
        /// Traces that PyTorch's profiler took of the same run, to go on the same timeline
        #[arg(value_name = "PROFILE")]
        profiles: Vec<PathBuf>,
        /// The JSON file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Leave out what ends before this time
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        from: Option<Duration>,
        /// Leave out what starts after this time
        #[arg(long, value_name = "SECONDS", value_parser = seconds)]
        to: Option<Duration>,
    },
}

#[derive(clap::Args)]
pub struct Source {
    /// The folder that CCL_TRACE named, with the files of all hosts
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Which of the folder's jobs, counted from 1 in the order of their starts [default: the last]
    #[arg(long, value_name = "N")]
    job: Option<NonZero<usize>>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    match arguments {
        Arguments::Report { source, json, html } => report(source, *json, html.as_deref())?,
        Arguments::Merge { source, profiles, output, from, to } => {
            merge(source, profiles, output, *from, *to)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn report(source: &Source, json: bool, html: Option<&Path>) -> Result<()> {
    let meter = Meter::new();
    let report = Report::new(&source.load(&meter)?, &|stage, share| meter.show(stage, share));
    drop(meter);
    if let Some(path) = html {
        replace(path, |file| Ok(file.write_all(report.page().as_bytes())?))?;
    }
    output::print(if json { serde_json::to_string_pretty(&report)? } else { report.to_string() }).map(drop)
}

fn merge(
    source: &Source,
    profiles: &[PathBuf],
    path: &Path,
    from: Option<Duration>,
    to: Option<Duration>,
) -> Result<()> {
    ensure!(to.is_none() || from < to, "--from must be before --to");
    let target = path.canonicalize().ok();
    let is_input = target.is_some() && profiles.iter().any(|profile| profile.canonicalize().ok() == target);
    ensure!(!is_input, "{path:?} is both a profile to read and the file to write");
    let meter = Meter::new();
    let trace = source.load(&meter)?;
    let merge = Merge::new(&trace, profiles)?.between(from, to);
    replace(path, |file| Ok(merge.write(file, &|stage, share| meter.show(stage, share))?))?;
    drop(meter);
    trace.caveats().iter().for_each(output::complain);
    if path.metadata().is_ok_and(|it| it.len() > MOST_VIEWABLE_BYTES) {
        output::complain(format_args!(
            "{path:?} may be too long for a browser: --from and --to choose a part"
        ));
    }
    Ok(())
}

/// A file that is there stays as it is unless the new one is whole. A pipe, a device or a link is written directly.
fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    ensure!(!is_recording(path), "{path:?} is a trace or a profile, so it is not overwritten");
    let outcome = if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        File::create(path).map_err(Into::into).and_then(|mut file| write(&mut file))
    } else {
        let part = path.with_added_extension("part");
        let written = File::create(&part).map_err(Into::into).and_then(|mut file| write(&mut file));
        written.and_then(|()| Ok(fs::rename(&part, path)?)).inspect_err(|_| _ = fs::remove_file(&part))
    };
    outcome.with_context(|| format!("cannot write {path:?}"))
}

/// Whether a file starts as a rank's trace does, or PyTorch's profile, plain or gzipped.
fn is_recording(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read =
        path.is_file() && File::open(path).and_then(|it| it.take(256).read_to_end(&mut start)).is_ok();
    let is_profile =
        start.starts_with(b"\x1f\x8b") || String::from_utf8_lossy(&start).contains("\"schemaVersion\"");
    is_read && (is_profile || start.starts_with(b"ccltrace"))
}

impl Source {
    fn load(&self, meter: &Meter) -> Result<Trace> {
        let (folder, jobs) = (&self.folder, Folder::open(&self.folder)?.jobs);
        let number = self.job.map_or(jobs.len(), NonZero::get);
        let job = jobs
            .get(number - 1)
            .with_context(|| format!("--job is {number}, but {folder:?} holds {}", jobs.len()))?;
        if self.job.is_none() && jobs.len() > 1 {
            output::complain(format_args!(
                "{folder:?} holds {number} jobs. This is the last, and --job chooses another"
            ));
        }
        Ok(job.load(&|stage, share| meter.show(stage, share))?)
    }
}

/// Shows progress on standard error once the work has taken a while: on one line of a terminal, or else on a new line
/// now and then.
struct Meter {
    is_terminal: bool,
    next: Cell<Instant>,
    has_shown: Cell<bool>,
}

impl Meter {
    const CLEAR_LINE: &str = "\r\x1b[K";

    fn new() -> Self {
        let next = Cell::new(Instant::now() + Duration::from_secs(1));
        Self { is_terminal: stderr().is_terminal(), next, has_shown: Cell::new(false) }
    }

    fn show(&self, stage: &str, share: f64) {
        if Instant::now() >= self.next.get() {
            let (start, end, pause) =
                if self.is_terminal { (Self::CLEAR_LINE, "", 100) } else { ("", "\n", 2000) };
            _ = stderr()
                .write_all(format!("{start}ccl: {stage}, {:.0}%{end}", 100.0 * share.min(1.0)).as_bytes());
            self.next.set(Instant::now() + Duration::from_millis(pause));
            self.has_shown.set(true);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_terminal && self.has_shown.get() {
            _ = stderr().write_all(Self::CLEAR_LINE.as_bytes());
        }
    }
}

//! Finding out which rank holds a job back.
//!
//! With `CCL_TRACE` set to a folder, each process records its calls there, and the [`range`]s that the program marks.
//! `ccl trace` reads them, and so can a program:
//!
//! ```no_run
//! use ccl::trace::{Folder, Report};
//!
//! for job in Folder::open("traces".as_ref())?.jobs {
//!     let report = Report::new(&job.load(&|_, _| ())?, &|_, _| ());
//!     println!("{:?} held {} back", report.stragglers(), job.program());
//! }
//! # Ok::<(), ccl::Error>(())
//! ```
//!
//! With or without that, each call is a span of the `tracing` crate, with the target `ccl` and the level `DEBUG`.

mod attention;
mod entry;
mod file;
mod tracer;

pub use ccl_profiling::{Folder, Job, Merge, Progress, Report, Trace};

pub(crate) use attention::Visit;
pub(crate) use ccl_profiling::record::{Flags, now};
pub(crate) use entry::{Entry, announce};
pub(crate) use tracer::{Facts, Joining, Membership, Tracer};

use ccl_profiling::record::TraceFile;

/// Marks a part of the program in the trace, from now until the result is dropped. It does nothing unless the process
/// is traced.
///
/// Ranges may nest and overlap. A name is cut after 256 bytes.
///
/// ```
/// let step = ccl::trace::range("step");
/// {
///     let _forward = ccl::trace::range("forward");
/// }
/// drop(step);
/// ```
pub fn range(name: &str) -> Range {
    let start = |file| Some((file, file::write(file, |writer| writer.start_range(name, now()))?));
    Range(file::for_ranges().and_then(start))
}

/// A marked part of the program, which ends when this is dropped, on any thread.
#[must_use = "the range ends when this is dropped"]
pub struct Range(Option<(&'static TraceFile, u64)>);

impl Drop for Range {
    fn drop(&mut self) {
        if let Some((file, id)) = self.0 {
            file::write(file, |writer| writer.end_range(id, now()));
        }
    }
}

impl std::fmt::Debug for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Range").finish_non_exhaustive()
    }
}

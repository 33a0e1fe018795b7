//! Trace files: writing them, putting a job's on one clock, and finding out who holds the job back.
//!
//! Each process [records](record) its calls in a file. A [`Folder`] of those has jobs, and a [`Job`] loads as a
//! [`Trace`], which gives a [`Report`] or a [`Merge`]d timeline. Nothing here knows of links or devices.

mod analysis;
mod clocks;
mod format;
mod load;
mod meetings;
mod merge;
pub mod record;
mod report;
mod trace;
mod waits;
mod words;

pub use load::{Folder, Job};
pub use merge::Merge;
pub use report::Report;
pub use trace::Trace;

/// Told often which stage long work is in, and what share of that stage is done.
pub type Progress<'a> = &'a dyn Fn(&str, f64);

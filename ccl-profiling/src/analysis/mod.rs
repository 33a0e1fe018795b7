//! Finding out where a job's time goes, and whose fault that is.

pub mod bandwidth;
pub mod blame;
pub mod heat;
pub mod ledger;
pub mod links;
pub mod stragglers;

use crate::trace::Trace;
use std::sync::Arc;

/// Something that costs less than this share of the job's time is not worth naming.
pub const NOTABLE_SHARE: f64 = 0.05;

/// Calls of one collective, with sizes between the same two powers of two.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class {
    pub collective: Arc<str>,
    pub size_class: u32,
}

impl Class {
    pub fn of(trace: &Trace, call: u32, bytes: u64) -> Self {
        Self { collective: trace.kind_of(call).name.clone(), size_class: size_class(bytes) }
    }
}

pub fn size_class(bytes: u64) -> u32 {
    u64::BITS - bytes.leading_zeros()
}

/// The lower median, or 0.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// `part / whole`, or 0 if there is no whole.
pub fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

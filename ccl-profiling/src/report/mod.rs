//! What a trace shows, as data. `text` and `page` put it in words.

mod build;
mod page;
mod sentences;
mod tables;
mod text;

use crate::analysis::heat::Heat;
use serde::Serialize;
use std::collections::BTreeSet;

/// Who holds a job back, and how fast its calls are.
///
/// It displays as text for a terminal, serializes as the object of `ccl trace report --json`, and can be a
/// [page](Self::page).
#[derive(Serialize)]
pub struct Report {
    program: String,
    stragglers: Vec<usize>,
    /// The findings in sentences.
    summary: Vec<String>,
    caveats: Vec<String>,
    start_seconds: f64,
    seconds: f64,
    hosts: usize,
    calls: usize,
    lost_events: u64,
    clocks: usize,
    clock_error_seconds: f64,
    assumed_drift_ppm: f64,
    lateness: Vec<Lateness>,
    held_up: Vec<usize>,
    underworked: Vec<usize>,
    /// What the lateness of ranks that are no stragglers costs, if that is notable.
    taking_turns_seconds: Option<f64>,
    short_of_cores: Option<Starvation>,
    slow_links: Vec<SlowLink>,
    unfinished: Vec<Unfinished>,
    ranks: Vec<RankRow>,
    communicators: Vec<CommunicatorRow>,
    bandwidth: Vec<BandwidthRow>,
    #[serde(skip)]
    heat: Heat,
}

#[derive(Serialize)]
struct Lateness {
    rank: usize,
    host: String,
    calls: usize,
    late_calls: u64,
    late_seconds: f64,
    cost_seconds: f64,
    /// A part of the cost.
    without_core_seconds: f64,
    range: Option<String>,
    late_in: Vec<LateCalls>,
}

#[derive(Serialize)]
struct LateCalls {
    communicator: usize,
    collective: String,
    bytes: u64,
    late_calls: u64,
    late_seconds: f64,
}

#[derive(Serialize)]
struct Starvation {
    ranks: Vec<usize>,
    cost_seconds: f64,
}

#[derive(Serialize)]
struct SlowLink {
    /// One for a host's link to all others.
    hosts: Vec<HostRanks>,
    calls: u64,
    mean_seconds: f64,
    busbw: f64,
    cost_seconds: f64,
}

#[derive(Serialize)]
struct HostRanks {
    name: String,
    ranks: Vec<usize>,
}

#[derive(Serialize)]
struct Unfinished {
    communicator: usize,
    collective: String,
    sequence: u64,
    ranks: Vec<usize>,
    /// The ranks that have no record of it.
    absent: Vec<usize>,
    has_failed: bool,
}

#[derive(Serialize)]
struct RankRow {
    rank: usize,
    host: String,
    pid: u32,
    calls: usize,
    own_seconds: f64,
    without_core_seconds: f64,
    waiting_seconds: f64,
    moving_seconds: f64,
    late_calls: u64,
    cost_seconds: f64,
    has_ended: bool,
}

#[derive(Serialize)]
struct CommunicatorRow {
    number: usize,
    size: usize,
    ranks: Vec<usize>,
}

#[derive(Serialize)]
struct BandwidthRow {
    collective: String,
    least_bytes: u64,
    most_bytes: u64,
    ranks: usize,
    calls: u64,
    algorithms: BTreeSet<String>,
    transports: BTreeSet<String>,
    mean_waiting_seconds: f64,
    mean_moving_seconds: f64,
    busbw: f64,
}

impl Report {
    /// The ranks whose own slowness holds the job back, in rising order.
    pub fn stragglers(&self) -> &[usize] {
        &self.stragglers
    }
}

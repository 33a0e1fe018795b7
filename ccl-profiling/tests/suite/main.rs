//! Tests on traces whose truth is known. `tests/trace` has those on real jobs.

mod blame;
mod clocks;
mod files;
mod links;
mod simulator;
mod timeline;
mod versions;

use ccl_profiling::{Merge, Report, Trace};
use serde_json::Value;
use simulator::{Clock, Simulation, load};
use tempfile::{TempDir, tempdir};

/// The folder of a job that `play` runs.
fn simulate(ranks: usize, clocks: &[Clock], play: impl FnOnce(&mut Simulation)) -> TempDir {
    let folder = tempdir().unwrap();
    let mut job = Simulation::new(folder.path(), ranks, clocks, 16 << 20);
    play(&mut job);
    job.exit();
    folder
}

/// The report on a job whose hosts' clocks are right.
fn report_on(ranks: usize, hosts: usize, play: impl FnOnce(&mut Simulation)) -> Value {
    report(&load(simulate(ranks, &vec![Clock::default(); hosts], play).path()))
}

fn report(trace: &Trace) -> Value {
    serde_json::to_value(Report::new(trace, &|_, _| ())).unwrap()
}

fn events(merge: Merge) -> Vec<Value> {
    let mut text = Vec::new();
    merge.write(&mut text, &|_, _| ()).unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(&text).unwrap()["traceEvents"].take()).unwrap()
}

fn timeline(trace: &Trace) -> Vec<Value> {
    events(Merge::new(trace, &[]).unwrap())
}

fn named<'a>(events: &'a [Value], name: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["name"] == name)
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() <= 0.03 * expected, "{value} is not about {expected}");
}

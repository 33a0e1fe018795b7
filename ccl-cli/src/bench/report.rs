//! The benchmark's output: nccl-tests' table, or JSON.

use super::arguments::Arguments;
use super::measure::{Measurement, Row};
use crate::info;
use ccl::{Communicator, Host};
use serde_json::json;

/// What the closing lines say.
#[derive(Default)]
pub struct Totals {
    /// `None` if nothing was checked.
    pub wrong: Option<u64>,
    busbw_sum: f64,
    measurements: usize,
}

impl Totals {
    pub fn add(&mut self, row: &Row) {
        for measurement in [&row.out_of_place].into_iter().chain(&row.in_place) {
            self.wrong = measurement.wrong.map(|wrong| wrong + self.wrong.unwrap_or(0));
            self.busbw_sum += measurement.busbw;
            self.measurements += 1;
        }
    }

    fn mean_busbw(&self) -> f64 {
        self.busbw_sum / self.measurements as f64
    }
}

pub fn json(world: &Communicator, arguments: &Arguments, rows: &[Row]) -> String {
    let mut totals = Totals::default();
    rows.iter().for_each(|row| totals.add(row));
    let report = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "collective": arguments.workload.to_string(),
        "ranks": world.size(),
        "cores": world.topology().cores(),
        "cpu": info::cpu_model(),
        "gpu": world.device().map(|gpu| &gpu.description().name),
        "kernels": Host::detect().kernels[0],
        "results": rows,
        "wrong": totals.wrong,
        "avg_busbw": totals.mean_busbw(),
    });
    report.to_string()
}

pub fn table_head(world: &Communicator, arguments: &Arguments) -> String {
    let Arguments { workload, nthreads, warmup_iters, agg_iters, check, .. } = arguments;
    let (ranks, cores) = (world.size(), world.topology().cores());
    let (cpu, kernels) = (info::cpu_model(), &Host::detect().kernels[0]);
    let gpu = world.device().map_or(String::new(), |gpu| format!(", GPU: {}", gpu.description().name));
    let (min, max) = arguments.size_range();
    let iters = arguments.iters.map_or("auto".into(), |iters| iters.to_string());
    let build = if cfg!(debug_assertions) { " (a debug build, which is slow)" } else { "" };
    let titles = |case, results| format!("#{}{1}{1}", &case_columns(case)[1..], result_columns(results));
    [
        format!("# ccl-rs {}{build}: {workload}", env!("CARGO_PKG_VERSION")),
        format!("# ranks: {ranks}, cores: {cores}, CPU: {cpu}, kernels: {kernels}{gpu}"),
        format!(
            "# nThread {nthreads} minBytes {min} maxBytes {max} warmup iters: {warmup_iters} iters: {iters} \
             agg iters: {agg_iters} validation: {check}"
        ),
        "#".into(),
        format!("#{:50}{:^37}{:>23}", "", "out-of-place", "in-place"),
        titles(["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
        titles(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]).trim_end().into(),
    ]
    .join("\n")
}

pub fn table_row(row: &Row) -> String {
    let (size, count) = (row.size.to_string(), row.count.to_string());
    let root = row.root.map_or("-1".into(), |root| root.to_string());
    let case = case_columns([&size, &count, &row.data_type, row.redop.as_deref().unwrap_or("none"), &root]);
    case + &results(Some(&row.out_of_place)) + &results(row.in_place.as_ref())
}

pub fn table_foot(totals: &Totals) -> String {
    let verdict = match totals.wrong {
        None => "0 OK (not checked)".into(),
        Some(0) => "0 OK".into(),
        Some(wrong) => format!("{wrong} FAILED"),
    };
    format!("# Out of bounds values : {verdict}\n# Avg bus bandwidth    : {:.4}\n#", totals.mean_busbw())
}

fn results(measurement: Option<&Measurement>) -> String {
    let Some(Measurement { time_us, algbw, busbw, wrong, .. }) = measurement else {
        return result_columns(["N/A"; 4]);
    };
    let wrong = wrong.map_or("N/A".into(), |wrong| wrong.to_string());
    result_columns([&format!("{time_us:.3}"), &format!("{algbw:.3}"), &format!("{busbw:.3}"), &wrong])
}

fn case_columns([size, count, data_type, op, root]: [&str; 5]) -> String {
    format!("{size:>12} {count:>13} {data_type:>9} {op:>7} {root:>6}")
}

fn result_columns([time, algbw, busbw, wrong]: [&str; 4]) -> String {
    format!(" {time:>11} {algbw:>8} {busbw:>8} {wrong:>6}")
}

//! Times the report and the merge of ten million calls, and takes their peak memory.
//!
//! `cargo bench -p ccl-profiling -- [RANKS [HOSTS]]`. Each call but the last rank's waits, so each gets its two parts
//! and an arrow. The files, and the timeline of several gigabytes, go in `$TMPDIR`.

#[path = "../tests/suite/simulator.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod simulator;

use ccl_profiling::{Merge, Report};
use simulator::{Clock, MICROSECOND, Simulation, load};
use std::path::Path;
use std::time::Instant;
use std::{env, fs, process};

const CALLS: usize = 10_000_000;

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    if let Some(folder) = env::var_os("TRACE_TO_MEASURE") {
        return measure(&arguments[0], folder.as_ref());
    }
    let number = |index: usize, usual| arguments.get(index).map_or(usual, |it| it.parse().expect("a number"));
    let (ranks, hosts, folder) = (number(0, 64), number(1, 8), tempfile::tempdir().unwrap());
    write(folder.path(), ranks, hosts);
    println!("{CALLS} calls of {ranks} ranks on {hosts} hosts");
    // A process for each, so that each has its own peak.
    for task in ["report", "merge"] {
        let mut command = process::Command::new(env::current_exe().unwrap());
        assert!(command.arg(task).env("TRACE_TO_MEASURE", folder.path()).status().unwrap().success());
    }
}

fn write(folder: &Path, ranks: usize, hosts: usize) {
    let clock = |host| Clock { offset: host as u64 * 123_456_789, drift: (host % 8) as f64 * 10e-6 };
    let mut job = Simulation::new(folder, ranks, &Vec::from_iter((0..hosts).map(clock)), 1 << 30);
    for step in 0..CALLS.div_ceil(ranks) {
        for asker in (1..ranks).filter(|_| step % 250 == 0) {
            job.read_clock(asker, asker / 2, 20 * MICROSECOND, 20 * MICROSECOND);
        }
        job.work(|rank| fastrand::u64(500..700) * MICROSECOND + u64::from(rank == 1) * 300 * MICROSECOND);
        job.allreduce(0);
    }
    job.exit();
}

fn measure(task: &str, folder: &Path) {
    let started = Instant::now();
    let (trace, path) = (load(folder), folder.join(task));
    if task == "report" {
        let report = Report::new(&trace, &|_, _| ());
        assert_eq!(report.stragglers(), [1]);
        fs::write(&path, report.page()).unwrap();
    } else {
        Merge::new(&trace, &[]).unwrap().write(&mut fs::File::create(&path).unwrap(), &|_, _| ()).unwrap();
    }
    let (time, status) = (started.elapsed(), fs::read_to_string("/proc/self/status").unwrap());
    let peak: u64 =
        status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap().parse().unwrap();
    println!(
        "{task}: {time:.1?}, at most {} MiB, wrote {} MiB",
        peak >> 10,
        path.metadata().unwrap().len() >> 20
    );
}

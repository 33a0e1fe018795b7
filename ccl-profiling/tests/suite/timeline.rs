use crate::simulator::{BYTES, Clock, MILLISECOND, load};
use crate::{events, named, simulate, timeline};
use ccl_profiling::{Merge, Report};
use serde_json::{Value, json};
use std::time::Duration;

const HOSTILE: &str = "\"</script><img src=x onerror=alert(1)> \\ \u{1b}[2J\n é";

/// Ten steps of 21 ms after 1 ms of joining, in which rank 1 is 10 ms late.
fn job() -> tempfile::TempDir {
    simulate(3, &[Clock::default()], |job| {
        job.transfer = MILLISECOND;
        for _ in 0..10 {
            for (index, rank) in job.ranks.iter_mut().enumerate() {
                let range = rank.writer.start_range(HOSTILE, rank.time);
                rank.time += if index == 1 { 20 } else { 10 } * MILLISECOND;
                rank.writer.end_range(range, rank.time);
            }
            job.allreduce(0);
        }
    })
}

#[test]
fn waiting_is_apart_from_moving_and_arrows_come_from_the_late_rank() {
    let events = timeline(&load(job().path()));
    let processes = Vec::from_iter(named(&events, "process_name").map(|it| &it["args"]["name"]));
    assert_eq!(processes, ["rank 0 (host0, pid 100)", "rank 1 (host0, pid 101)", "rank 2 (host0, pid 102)"]);
    let call = named(&events, "allreduce").find(|it| it["pid"] == 2 && it["args"]["sequence"] == 2).unwrap();
    let arguments = json!({"communicator": 1, "algorithm": "flat", "transport": "shm", "sequence": 2, "bytes": BYTES,
        "wait_us": 10000.0, "move_us": 1000.0});
    assert_eq!((&call["ts"], &call["dur"], &call["args"]), (&json!(32000.0), &json!(11000.0), &arguments));
    assert_eq!(
        [named(&events, "waiting for rank 1").count(), named(&events, "moving data").count()],
        [20; 2]
    );
    assert!(named(&events, "late").all(|it| (it["ph"] == "s") == (it["pid"] == 1)));
    assert_eq!(named(&events, "late").count(), 40);
}

#[test]
fn a_part_has_only_its_own_calls() {
    let (trace, time) = (load(job().path()), |milliseconds| Some(Duration::from_millis(milliseconds)));
    let events = events(Merge::new(&trace, &[]).unwrap().between(time(50), time(90)));
    assert_eq!(
        Vec::from_iter(named(&events, "allreduce").map(|it| &it["args"]["sequence"])),
        [3, 3, 3, 4, 4, 4]
    );
}

#[test]
fn names_stay_text() {
    let trace = load(job().path());
    assert_eq!(named(&timeline(&trace), HOSTILE).count(), 30);
    let report = Report::new(&trace, &|_, _| ());
    let (text, page) = (report.to_string(), report.page());
    assert!(text.contains("onerror") && !text.contains('\u{1b}'), "{text}");
    assert!(page.contains("onerror") && !page.contains("<img") && page.matches("</script>").count() == 1);
}

#[test]
fn a_profile_joins_its_rank_and_another_jobs_is_refused() {
    let folder = job();
    let (trace, path) = (load(folder.path()), folder.path().join("profile.json"));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let merge = |pid: u32, base: u64| {
        let slice = |name, pid| json!({"ph": "X", "name": name, "pid": pid, "tid": 7, "ts": 1.5, "dur": 2});
        let profile =
            json!({"traceEvents": [slice("aten::mm", pid), slice("gemm", 0)], "baseTimeNanoseconds": base});
        std::fs::write(&path, profile.to_string()).unwrap();
        Merge::new(&trace, std::slice::from_ref(&path)).map(events).map_err(|error| error.to_string())
    };
    let events = merge(102, now).unwrap();
    let process_of = |name| {
        let pid = &named(&events, name).next().unwrap()["pid"];
        named(&events, "process_name")
            .find(|it| it["pid"] == *pid)
            .map_or(Value::Null, |it| it["args"]["name"].clone())
    };
    assert_eq!([process_of("aten::mm"), process_of("gemm")], ["rank 2 (host0, pid 102)", "rank 2, GPU 0"]);
    assert!(merge(999, now).unwrap_err().contains("not of any process"));
    assert!(merge(102, now - 600_000 * MILLISECOND).unwrap_err().contains("not taken while this job ran"));
}

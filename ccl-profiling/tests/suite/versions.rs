//! Files that releases have written. They must never be changed, and every later release must open them whole.

use crate::{named, report, timeline};
use ccl_profiling::Folder;
use serde_json::{Value, json};

/// The jobs `kinds` and `die 1` of `tests/trace`, each on two hosts whose clocks are 1000 seconds apart.
#[test]
fn version_1() {
    let jobs = Folder::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1").as_ref()).unwrap().jobs;
    let [kinds, killed] = [0, 1].map(|job| jobs[job].load(&|_, _| ()).unwrap());
    assert!(kinds.caveats().is_empty() && (1e-6..1e-3).contains(&kinds.clock_error()));
    let events = timeline(&kinds);
    assert_eq!(named(&events, "process_name").nth(1).unwrap()["args"]["name"], "rank 1 (host1, pid 26)");
    assert_eq!(named(&events, "\"quoted\" </script><b>&amp; \u{1b}[31m \\ é").count(), 2);
    let keys = ["sequence", "bytes", "algorithm", "transport", "mode", "root", "peer", "tag", "queued_us"];
    let describe = |call: &Value| {
        let arguments = keys.iter().filter_map(|&key| call["args"].get(key));
        Value::from_iter([&call["name"]].into_iter().chain(arguments).cloned())
    };
    let mut calls = Vec::from_iter(events.iter().filter(|it| it["pid"] == 1 && it["args"]["bytes"].is_u64()));
    calls.sort_by_key(|call| {
        (call["args"]["bytes"].as_u64(), call["name"].as_str(), call["ts"].as_f64().map(f64::to_bits))
    });
    let expected = json!([
        ["allreduce", 1, 1, "recursive_doubling", "tcp"],
        ["allreduce", 2, 1, "recursive_doubling", "tcp"],
        ["allreduce", 4, 2, "recursive_doubling", "tcp", "queued"],
        ["allreduce", 5, 3, "recursive_doubling", "tcp", "fused", 17.506],
        ["allreduce", 6, 4, "recursive_doubling", "tcp", "fused", 17.506],
        ["recv", 1, 5, "flat", "tcp", "queued", 0],
        ["send", 1, 5, "flat", "tcp", "queued", 0, 30.966],
        ["allgather", 7, 6, "flat", "tcp", "queued", 71.787],
        ["recv", 1, 7, "flat", "tcp", 0, 8],
        ["recv", 1, 7, "flat", "tcp", 0, 9],
        ["recv", 2, 7, "flat", "tcp", 0, 8],
        ["broadcast", 3, 1 << 20, "tree", "tcp", 1],
    ]);
    assert_eq!(Value::from_iter(calls.into_iter().map(describe)), expected);

    let report = report(&killed);
    assert_eq!(killed.caveats(), ["Killed, or still running: rank 1."]);
    assert_eq!((&report["calls"], &report["lateness"][0]["range"]), (&json!(25), &json!("backward")));
    let failed = json!({"communicator": 1, "collective": "barrier", "sequence": 13, "ranks": [0], "absent": [1],
        "has_failed": true});
    assert_eq!(report["unfinished"][0], failed);
    assert!(report["ranks"][1]["without_core_seconds"].as_f64().unwrap() > 0.0);
}

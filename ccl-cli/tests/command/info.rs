use crate::harness::{CCL, ccl, finish, script};
use serde_json::{Value, json};

#[test]
fn shows_the_machine_and_the_settings_in_both_forms() {
    let settings = [
        ("CCL_TIMEOUT", "2.5"),
        ("CCL_BCAST", "double_tree:0-99;flat:100-max"),
        ("CCL_ZE_CACHE", "1"),
        ("CCL_ROOT", "/opt/ccl"),
        ("CCL_MPI_LIBRARY_PATH", "libmpi.so"),
    ];
    let report = finish(ccl("info --json").envs(settings)).success().concat();
    let (report, host): (Value, _) = (serde_json::from_str(&report).unwrap(), ccl::Host::detect());
    assert_eq!((&report["cpus"], &report["kernels"]), (&json!(host.cpus), &json!(host.kernels)));
    assert_eq!(report["settings"]["CCL_TIMEOUT"], 2.5);
    assert_eq!(report["settings"]["CCL_BROADCAST"], "double_tree:0-99;flat:100-max");
    assert_eq!(report["ignored"], json!(["CCL_ZE_CACHE"]));

    let text = finish(ccl("info").envs(settings)).success().concat();
    for fact in
        [report["cpu"].as_str().unwrap(), &host.kernels[0], &host.transports[0], "2.5", "CCL_ZE_CACHE"]
    {
        assert!(text.contains(fact), "{fact} is not in {text}");
    }
}

#[test]
fn says_why_there_is_no_gpu() {
    let report = finish(ccl("info --json").env("CUDA_VISIBLE_DEVICES", "")).success().concat();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["gpus"], json!([]));
    assert!(report["gpu_error"].as_str().unwrap().contains("CUDA"), "{report}");
}

#[test]
fn never_shows_the_unique_id() {
    let lines =
        finish(script("-n 1", "echo $CCL_UNIQUE_ID; \"$0\" info; \"$0\" info --json").arg(CCL)).success();
    let (id, reports) = (&lines[0], lines[1..].concat());
    assert!(reports.contains("CCL_LOG_LEVEL") && !reports.contains(id), "{reports}");
}

#[test]
fn names_a_bad_setting() {
    finish(ccl("info").env("CCL_LOG_LEVEL", "loud")).assert_failure(1, &["CCL_LOG_LEVEL", "loud"]);
}

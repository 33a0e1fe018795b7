use crate::simulator::{BYTES, MICROSECOND, MILLISECOND, Simulation};
use crate::{assert_near, report_on};
use serde_json::{Value, json};

fn steps(job: &mut Simulation, mut before: impl FnMut(&mut Simulation, usize)) {
    for step in 0..100 {
        before(job, step);
        job.read_clock(0, job.ranks.len() - 1, 20 * MICROSECOND, 20 * MICROSECOND);
        job.work(|_| 5 * MILLISECOND);
        job.allreduce(0);
    }
}

/// For each slow link, its hosts' names.
fn links(report: &Value) -> Value {
    let names = |link: &Value| {
        Value::from_iter(link["hosts"].as_array().unwrap().iter().map(|it| it["name"].clone()))
    };
    report["slow_links"].as_array().unwrap().iter().map(names).collect()
}

#[test]
fn a_slow_link_is_no_slow_rank() {
    let report = report_on(4, 2, |job| steps(job, |job, _| job.transfer = 20 * MILLISECOND));
    assert_eq!((links(&report), &report["stragglers"]), (json!([["host0", "host1"]]), &json!([])));
}

#[test]
fn a_slow_rank_on_another_host_is_no_slow_link() {
    let report = report_on(4, 2, |job| steps(job, |job, _| job.ranks[3].time += 20 * MILLISECOND));
    assert_eq!((links(&report), &report["stragglers"]), (json!([]), &json!([3])));
}

#[test]
fn both_at_once_are_both_named() {
    let report = report_on(8, 4, |job| {
        (job.transfer, job.holdup) = (20 * MILLISECOND, Some(4));
        steps(job, |job, _| job.ranks[1].time += 20 * MILLISECOND);
    });
    assert_eq!((links(&report), &report["stragglers"]), (json!([["host2"]]), &json!([1])));
    assert_eq!(report["slow_links"][0]["hosts"][0]["ranks"], json!([4, 5]));
}

#[test]
fn a_link_that_slows_down_is_named_and_scattered_slow_calls_are_not() {
    let run = |is_slow: fn(usize) -> bool| {
        let transfer = |step| if is_slow(step) { 20 * MILLISECOND } else { 100 * MICROSECOND };
        links(&report_on(2, 2, |job| steps(job, |job, step| job.transfer = transfer(step))))
    };
    assert_eq!((run(|step| step >= 70), run(|step| step % 3 != 0)), (json!([["host0", "host1"]]), json!([])));
}

#[test]
fn calls_that_are_slow_for_lack_of_cores_show_no_slow_link() {
    let report = report_on(2, 2, |job| {
        job.transfer = 20 * MILLISECOND;
        for _ in 0..100 {
            job.allreduce(0);
            let rank = &mut job.ranks[1];
            rank.writer.starved(0, rank.time, 20 * MILLISECOND, true);
        }
    });
    assert_eq!((links(&report), &report["short_of_cores"]["ranks"]), (json!([]), &json!([1])));
}

#[test]
fn one_slow_pair_of_a_ring_is_named() {
    let report = report_on(4, 4, |job| {
        steps(job, |job, _| {
            for from in [0, 2, 1, 3] {
                job.transfer = if from == 1 { 20 * MILLISECOND } else { 50 * MICROSECOND };
                job.send(from, (from + 1) % 4);
            }
        });
    });
    assert_eq!((links(&report), &report["stragglers"]), (json!([["host1", "host2"]]), &json!([])));
}

#[test]
fn fused_calls_share_their_time() {
    let run = |transfer| {
        report_on(2, 2, |job| {
            job.transfer = transfer;
            (0..30).for_each(|_| job.fused(1000));
        })
    };
    let (healthy, slow) = (run(2 * MILLISECOND), run(200 * MILLISECOND));
    assert_eq!((links(&healthy), links(&slow)), (json!([]), json!([["host0", "host1"]])));
    assert_near(&healthy["bandwidth"][0]["busbw"], (1000 * BYTES) as f64 / (2 * MILLISECOND) as f64);
}

use crate::simulator::{BYTES, MICROSECOND, MILLISECOND, Simulation};
use crate::{assert_near, report_on};
use ccl_core::Collective;
use serde_json::{Value, json};

/// A hundred steps of work and an allreduce.
fn steps(ranks: usize, mut work: impl FnMut(usize, usize) -> u64) -> Value {
    report_on(ranks, 1, |job| {
        for step in 0..100 {
            job.work(|rank| work(rank, step));
            job.allreduce(0);
        }
    })
}

fn milliseconds(table: &[u64]) -> impl Fn(usize) -> u64 {
    |rank| table[rank] * MILLISECOND
}

#[test]
fn a_straggler_is_named_with_its_calls_and_its_cost() {
    let report = steps(4, |rank, step| if rank == 2 && step % 2 == 0 { 30 } else { 10 } * MILLISECOND);
    let lateness = &report["lateness"][0];
    assert_eq!((&report["stragglers"], &lateness["late_calls"]), (&json!([2]), &json!(50)));
    assert_near(&lateness["cost_seconds"], 1.0);
    assert_eq!(lateness["late_in"][0]["collective"], "allreduce");
    assert!(report["summary"][0].as_str().unwrap().contains("rank 2 on host0, which costs 1.00 s, 50% of"));
    assert_near(&report["ranks"][0]["waiting_seconds"], 1.0);
    assert_near(&report["ranks"][0]["moving_seconds"], 0.001);
    assert_near(&report["bandwidth"][0]["busbw"], 1.5 * BYTES as f64 / (10 * MICROSECOND) as f64);
}

#[test]
fn a_straggler_that_is_never_last_is_named_too() {
    let report = steps(6, |rank, _| milliseconds(&[10, 30, 10, 10, 40, 10])(rank));
    assert_eq!((&report["stragglers"], &report["lateness"][0]["rank"]), (&json!([1, 4]), &json!(4)));
}

#[test]
fn all_ranks_of_a_slow_host_are_named() {
    let report =
        steps(256, |rank, _| if rank / 32 == 3 { 12 } else { 10 } * MILLISECOND + fastrand::u64(..200_000));
    assert_eq!(report["stragglers"], json!(Vec::from_iter(96..128)));
}

#[test]
fn a_straggler_stands_out_from_jitter() {
    let mut random = fastrand::Rng::with_seed(1);
    let report = steps(8, |rank, _| random.u64(..20 * MILLISECOND) + u64::from(rank == 5) * 12 * MILLISECOND);
    assert_eq!(report["stragglers"], json!([5]));
}

#[test]
fn one_long_pause_counts_and_one_time_slice_does_not() {
    let pause = |length| steps(4, |rank, step| MILLISECOND + u64::from((rank, step) == (1, 40)) * length);
    assert_eq!(pause(2000 * MILLISECOND)["stragglers"], json!([1]));
    assert_eq!(pause(40 * MILLISECOND)["stragglers"], json!([]));
}

#[test]
fn nobody_is_blamed_for_jitter_or_for_taking_turns() {
    for seed in 0..60 {
        let (mut random, ranks) = (fastrand::Rng::with_seed(seed), 2 + seed as usize % 7);
        let report = steps(ranks, |_, _| random.u64(..20 * MILLISECOND));
        assert_eq!((&report["stragglers"], &report["underworked"]), (&json!([]), &json!([])), "seed {seed}");
    }
    let report = steps(4, |rank, step| if rank == step % 4 { 30 } else { 10 } * MILLISECOND);
    assert_eq!(report["summary"], json!(["No rank holds the job back."]));
    // Shared evenly, the work would take 15 ms a step.
    assert_near(&report["taking_turns_seconds"], 1.5);
}

#[test]
fn a_rank_without_work_makes_no_stragglers_of_the_rest() {
    let report = steps(5, |rank, _| milliseconds(&[0, 10, 10, 10, 10])(rank));
    assert_eq!((&report["stragglers"], &report["underworked"]), (&json!([]), &json!([0])));
}

#[test]
fn the_worker_that_a_server_asks_first_is_no_straggler() {
    let run = |work: [u64; 4]| {
        let report = report_on(4, 1, |job| {
            for _ in 0..50 {
                job.work(milliseconds(&work));
                job.ranks[1..]
                    .iter_mut()
                    .for_each(|it| it.writer.starved(0, it.time, 2 * MILLISECOND, false));
                (1..4).for_each(|worker| job.send(worker, 0));
                (1..4).for_each(|worker| job.send(0, worker));
            }
        });
        json!([report["stragglers"], report["underworked"]])
    };
    assert_eq!((run([0, 20, 20, 20]), run([0, 20, 40, 20])), (json!([[], [0]]), json!([[2], [0]])));
}

#[test]
fn lateness_that_shows_only_at_the_end_counts() {
    let report = report_on(2, 1, |job| {
        for _ in 0..30 {
            job.work(milliseconds(&[20, 30]));
            job.send(0, 1);
        }
        job.allreduce(0);
    });
    assert_eq!(report["stragglers"], json!([1]));
}

#[test]
fn a_rank_without_a_core_is_no_straggler() {
    let report = report_on(3, 1, |job| {
        for _ in 0..100 {
            job.work(milliseconds(&[10, 20, 10]));
            let rank = &mut job.ranks[1];
            rank.writer.starved(0, rank.time, 10 * MILLISECOND, false);
            job.allreduce(0);
        }
    });
    assert_eq!((&report["stragglers"], &report["short_of_cores"]["ranks"]), (&json!([]), &json!([1])));
}

#[test]
fn extra_work_is_blamed_for_the_wait_for_a_core_that_it_brings() {
    let report = report_on(3, 1, |job| {
        for _ in 0..100 {
            job.work(milliseconds(&[20, 40, 20]));
            for (rank, starved) in job.ranks.iter_mut().zip([19, 38, 19]) {
                rank.writer.starved(0, rank.time, starved * MILLISECOND, false);
            }
            job.allreduce(0);
        }
    });
    assert_eq!((&report["stragglers"], &report["short_of_cores"]), (&json!([1]), &json!(null)));
    assert_near(&report["lateness"][0]["cost_seconds"], 2.0);
}

#[test]
fn lateness_costs_only_as_much_as_is_not_overlapped() {
    // Ten buckets, each after 10 ms of work, or 11 ms on rank 1. Ranks wait for them after the last.
    let report = report_on(3, 1, |job| (0..20).for_each(|_| job.buckets(10, milliseconds(&[10, 11, 10]))));
    assert_eq!(report["stragglers"], json!([1]));
    assert_near(&report["lateness"][0]["cost_seconds"], 0.2);
    assert_near(&report["lateness"][0]["late_seconds"], 0.2);
}

#[test]
fn blame_follows_a_chain_of_communicators() {
    let report = report_on(6, 1, |job| {
        let chain = [&[4, 5][..], &[3, 4], &[0, 1, 2, 3]].map(|ranks| job.split(ranks));
        for _ in 0..100 {
            job.work(milliseconds(&[5, 5, 5, 5, 5, 25]));
            chain.into_iter().for_each(|communicator| job.allreduce(communicator));
        }
    });
    assert_eq!((&report["stragglers"], &report["held_up"]), (&json!([5]), &json!([3, 4])));
    assert_near(&report["lateness"][0]["cost_seconds"], 2.0);
}

#[test]
fn a_straggler_is_found_beside_a_busier_group() {
    let report = report_on(6, 1, |job| {
        let groups = [&[0, 1, 2, 3][..], &[4, 5]].map(|ranks| job.split(ranks));
        for _ in 0..100 {
            job.work(milliseconds(&[20, 20, 20, 20, 5, 15]));
            groups.into_iter().for_each(|communicator| job.allreduce(communicator));
        }
    });
    assert_eq!(report["stragglers"], json!([5]));
}

#[test]
fn only_a_slow_stage_of_a_pipeline_is_blamed() {
    let run = |stages: [u64; 4]| {
        report_on(4, 1, |job: &mut Simulation| {
            for _ in 0..50 {
                for (stage, length) in stages.into_iter().enumerate() {
                    job.work(|rank| u64::from(rank == stage) * length * MILLISECOND);
                    (stage + 1..4).take(1).for_each(|next| job.send(stage, next));
                }
                job.allreduce(0);
            }
        })
    };
    assert_eq!(run([10; 4])["stragglers"], json!([]));
    assert_eq!(run([10, 40, 10, 10])["stragglers"], json!([1]));
}

#[test]
fn a_late_receiver_of_a_broadcast_is_not_blamed_for_a_late_root() {
    let report = report_on(3, 1, |job| {
        for _ in 0..100 {
            job.work(milliseconds(&[20, 5, 5]));
            job.call(0, Collective::Broadcast);
        }
    });
    assert_eq!(report["stragglers"], json!([0]));
}

#[test]
fn the_innermost_range_with_the_extra_time_is_named() {
    let report = report_on(2, 1, |job| {
        for _ in 0..50 {
            for (index, rank) in job.ranks.iter_mut().enumerate() {
                let step = rank.writer.start_range("step", rank.time);
                for (name, length) in [("forward", 5), ("backward", 10 + 20 * index as u64)] {
                    let range = rank.writer.start_range(name, rank.time);
                    rank.time += length * MILLISECOND;
                    rank.writer.end_range(range, rank.time);
                }
                rank.writer.end_range(step, rank.time);
            }
            job.allreduce(0);
        }
    });
    assert_eq!(report["lateness"][0]["range"], "backward");
}

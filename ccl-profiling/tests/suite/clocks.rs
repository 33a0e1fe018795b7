use crate::simulator::{Clock, MICROSECOND, MILLISECOND, load};
use crate::{named, report, simulate, timeline};
use serde_json::json;

/// Plays a minute of a job on four hosts, one with a straggler. Returns the stated bound in microseconds, having checked
/// that no two ranks' calls are further off against each other.
fn stated_bound(drifts: [f64; 4], reads_clocks: bool) -> f64 {
    let offsets = [5, 1 << 50, 77_000, 1 << 40];
    let clocks = [0, 1, 2, 3].map(|host| Clock { offset: offsets[host], drift: drifts[host] });
    let (mut random, mut starts) = (fastrand::Rng::with_seed(7), Vec::new());
    let folder = simulate(4, &clocks, |job| {
        for step in 0..2000 {
            for asker in (0..3).filter(|_| reads_clocks && step % 8 == 0) {
                job.read_clock(
                    asker,
                    asker + 1,
                    random.u64(10..40) * MICROSECOND,
                    random.u64(10..900) * MICROSECOND,
                );
            }
            job.work(|rank| random.u64(..MILLISECOND) + if rank == 2 { 30 } else { 10 } * MILLISECOND);
            starts.push([0, 1, 2, 3].map(|rank| job.ranks[rank].time as f64 / 1e3));
            job.allreduce(0);
        }
    });
    let trace = load(folder.path());
    assert_eq!(report(&trace)["stragglers"], json!([2]));
    let (bound, events) = (trace.clock_error() * 1e6, timeline(&trace));
    let mut errors = vec![Vec::new(); starts.len()];
    for call in named(&events, "allreduce") {
        let [step, rank] = [&call["args"]["sequence"], &call["pid"]].map(|it| it.as_u64().unwrap() as usize);
        errors[step - 1].push(call["ts"].as_f64().unwrap() - starts[step - 1][rank] * (1.0 + drifts[0]));
    }
    for errors in errors {
        assert!(
            errors.len() == 4 && errors.iter().all(|a| errors.iter().all(|b| a - b <= bound)),
            "{errors:?}, {bound}"
        );
    }
    bound
}

#[test]
fn drifting_clocks_are_aligned_closely() {
    let bound = stated_bound([20e-6, -80e-6, 150e-6, 0.0], true);
    assert!(bound < 2000.0, "{bound}");
}

#[test]
fn the_bound_holds_with_only_the_calls_to_go_by() {
    stated_bound([20e-6, -80e-6, 150e-6, 0.0], false);
}

#[test]
fn the_bound_holds_for_a_clock_that_is_being_slewed() {
    stated_bound([0.0, 5000e-6, 0.0, -3000e-6], true);
}

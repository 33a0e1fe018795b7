//! Seeded random calls of every collective, type and operation, each checked to the bit.

use crate::support::case::Case;
use crate::support::{processes, ranks, ranks_with, settings};
use ccl::{Algorithm, Collective, Communicator, DataType, Op, Settings, bf16};
use fastrand::Rng;

pub fn run_random(world: &Communicator, cases: usize, most_bytes: usize) {
    let mut random = Rng::with_seed((world.size() + most_bytes) as u64);
    (0..cases).for_each(|_| Case::random(&mut random, world.size(), most_bytes).run(world));
}

#[test]
fn short_calls() {
    for size in [1, 2, 3, 4, 7, 8, 9, 17] {
        ranks(size, |world| run_random(world, 4000 / size, 4096));
    }
}

#[test]
fn long_calls_between_processes() {
    for size in [1, 2, 3, 5, 8, 11] {
        processes(size, |world| run_random(world, 600 / size, 4 << 20));
    }
}

#[test]
fn calls_larger_than_the_cache() {
    for size in [2, 3] {
        processes(size, |world| {
            for (seed, &collective) in (0..).zip(Collective::ALL).filter(|(_, c)| !c.is_point_to_point()) {
                let count = world.topology().caches().last.min(64 << 20) / 4 + 13;
                Case { collective, data_type: DataType::F32, op: Op::Sum, root: 1, count, seed }.run(world);
            }
        });
    }
}

/// Names `algorithm` for every collective that has a choice.
fn naming(algorithm: Algorithm) -> Settings {
    let has_choice = Collective::ALL.iter().filter(|&&collective| Algorithm::of(collective).len() > 1);
    let names = Vec::from_iter(has_choice.map(|collective| format!("CCL_{collective}").to_uppercase()));
    let algorithm = algorithm.to_string();
    settings(&Vec::from_iter(names.iter().map(|name| (&**name, &*algorithm))))
}

fn run_named(algorithm: Algorithm, sizes: &[usize]) {
    for &size in sizes {
        ranks_with(size, &naming(algorithm), |world| {
            let mut random = Rng::with_seed(size as u64);
            let cases = std::iter::repeat_with(|| Case::random(&mut random, size, 1 << 20));
            let is_exact = |case: &Case| {
                !case.collective.reduces()
                    || !case.data_type.is_float()
                    || matches!(case.op, Op::Min | Op::Max)
            };
            let fits = |case: &Case| {
                let available = Algorithm::of(case.collective);
                available.len() > 1
                    && available.contains(&algorithm)
                    && (algorithm.keeps_order() || is_exact(case))
            };
            cases.filter(fits).take(12 + 200 / size).for_each(|case| case.run(world));
        });
    }
}

#[test]
fn every_algorithm_that_keeps_the_order_gives_the_same_bits() {
    for &algorithm in Algorithm::ALL.iter().filter(|algorithm| algorithm.keeps_order()) {
        run_named(algorithm, &[1, 2, 5, 9, 19, 34]);
    }
}

#[test]
fn ring_and_double_tree_are_right_where_the_order_is_no_matter() {
    run_named(Algorithm::Ring, &[1, 2, 3, 5, 12]);
    run_named(Algorithm::DoubleTree, &[1, 2, 3, 5, 12]);
}

/// Long enough that each of many transfers between two ranks outruns its window.
#[test]
fn long_allreduces_round_once_and_give_all_ranks_the_same_bits() {
    const COUNT: usize = 5 << 20;
    for algorithm in [Algorithm::Blockwise, Algorithm::Ring, Algorithm::DoubleTree] {
        ranks_with(5, &naming(algorithm), |world| {
            let mut random = Rng::with_seed(world.rank() as u64);
            let mut narrow = Vec::from_iter(
                (0..COUNT).map(|at| if at % 5 == world.rank() { 256.0 } else { 1.0 }).map(bf16::from_f32),
            );
            let mut wide = Vec::from_iter((0..COUNT).map(|_| random.f32()));
            world.allreduce(&mut narrow, Op::Sum).unwrap();
            world.allreduce(&mut wide, Op::Sum).unwrap();
            assert!(narrow.iter().all(|sum| sum.to_f32() == 260.0), "{algorithm}");
            let mut first = wide.clone();
            world.broadcast(&mut first, 0).unwrap();
            assert!(wide == first, "{algorithm}");
        });
    }
}

#[test]
fn ranks_that_arrive_at_different_times() {
    for (size, most_bytes) in [(4, 1 << 20), (25, 2000)] {
        ranks(size, |world| {
            let (mut shared, mut own) = (Rng::with_seed(5), Rng::with_seed(world.rank() as u64));
            for _ in 0..300 {
                std::thread::sleep(std::time::Duration::from_micros([0, 0, 0, 100, 3000][own.usize(..5)]));
                Case::random(&mut shared, size, most_bytes).run(world);
            }
        });
    }
}

/// Calls that differ only in their buffers share a recipe, which must not confuse them.
#[test]
fn the_same_few_calls_on_other_buffers() {
    for size in [2, 3] {
        ranks(size, |world| {
            let mut random = Rng::with_seed(8);
            let cases: Vec<_> = (0..24).map(|_| Case::random(&mut random, size, 3000)).collect();
            for seed in 0..3000 {
                Case { seed, ..cases[random.usize(..cases.len())].clone() }.run(world);
            }
        });
    }
}

/// Where no MPI runs, or it lacks a type or an operation, this library's algorithms stand in.
#[test]
fn calls_that_are_left_to_mpi() {
    let collectives = Collective::ALL.iter().filter(|collective| !collective.is_point_to_point());
    let names = Vec::from_iter(collectives.map(|collective| format!("CCL_{collective}").to_uppercase()));
    let settings = settings(&Vec::from_iter(names.iter().map(|name| (&**name, "direct"))));
    assert!(settings.ignored.is_empty());
    let depends_on_order = |case: &Case| {
        case.collective.reduces()
            && matches!((case.data_type, case.op), (DataType::F32 | DataType::F64, Op::Sum | Op::Prod))
    };
    for size in [1, 2, 3] {
        ranks_with(size, &settings, |world| {
            let mut random = Rng::with_seed(size as u64);
            let cases = std::iter::repeat_with(|| Case::random(&mut random, size, 200_000));
            cases.filter(|case| !depends_on_order(case)).take(200).for_each(|case| case.run(world));
        });
    }
}

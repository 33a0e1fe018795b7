//! Seeded random calls of every collective, type and operation, each checked to the bit.

use crate::support::case::Case;
use crate::support::{
    LENDING, deny_reading_other_processes, processes, processes_with, settings, threads, threads_with,
};
use ccl::{Algorithm, Collective, Communicator, DataType, Op, Settings, bf16};
use fastrand::Rng;

fn run_random(world: &Communicator, cases: usize, most_bytes: usize) {
    let mut random = Rng::with_seed((world.size() + most_bytes) as u64);
    (0..cases).for_each(|_| Case::random(&mut random, world.size(), most_bytes).run(world));
}

#[test]
fn short_calls_between_threads() {
    for size in [1, 2, 3, 4, 7, 8, 9, 17] {
        threads(size, |world| run_random(world, 4000 / size, 4096));
    }
}

#[test]
fn long_calls_between_processes() {
    for size in [1, 2, 3, 5, 8, 11] {
        processes(size, |world| run_random(world, 600 / size, 4 << 20));
    }
}

#[test]
fn calls_that_lend_and_calls_that_do_not() {
    for size in [1, 2, 3, 9] {
        let id = ccl::UniqueId::new().unwrap();
        crate::support::spawn(size, |rank| {
            // It is each sender's own choice, so ranks need not agree.
            let choice = if rank == 2 { ("CCL_SINGLE_COPY", "off") } else { LENDING };
            run_random(
                &Communicator::join_with(&id, rank, size, &settings(&[choice])).unwrap(),
                500 / size,
                4 << 20,
            );
        });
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

#[test]
fn seventy_ranks() {
    threads(70, |world| run_random(world, 40, 1 << 20));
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
        threads_with(size, &naming(algorithm), |world| {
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
        let sums = threads_with(5, &naming(algorithm), |world| {
            let mut random = Rng::with_seed(world.rank() as u64);
            let mut narrow = Vec::from_iter(
                (0..COUNT).map(|at| if at % 5 == world.rank() { 256.0 } else { 1.0 }).map(bf16::from_f32),
            );
            let mut wide = Vec::from_iter((0..COUNT).map(|_| random.f32()));
            world.allreduce(&mut narrow, Op::Sum).unwrap();
            world.allreduce(&mut wide, Op::Sum).unwrap();
            assert!(narrow.iter().all(|sum| sum.to_f32() == 260.0), "{algorithm}");
            wide
        });
        assert!(sums.iter().all(|sum| *sum == sums[0]), "{algorithm}");
    }
}

#[test]
fn ranks_that_arrive_at_different_times() {
    for (size, most_bytes) in [(4, 1 << 20), (25, 2000)] {
        threads(size, |world| {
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
        threads(size, |world| {
            let mut random = Rng::with_seed(8);
            let cases: Vec<_> = (0..24).map(|_| Case::random(&mut random, size, 3000)).collect();
            for seed in 0..3000 {
                Case { seed, ..cases[random.usize(..cases.len())].clone() }.run(world);
            }
        });
    }
}

/// Each collective that lends its buffers.
fn run_lending_calls(world: &Communicator) {
    use Collective::*;
    for (seed, collective) in
        (0..).zip([Alltoall, Allgather, Alltoallv, Gather, Scatter, Broadcast].repeat(3))
    {
        Case {
            collective,
            data_type: DataType::I16,
            op: Op::Sum,
            root: seed as usize % 2,
            count: 1_500_001,
            seed,
        }
        .run(world);
    }
}

#[test]
fn reading_other_processes_is_denied_after_joining() {
    for size in [2, 3] {
        processes_with(size, &settings(&[LENDING]), |world| {
            run_lending_calls(world);
            if world.rank() == 1 {
                deny_reading_other_processes();
            }
            run_lending_calls(world);
            // A loan would wait for its receiver, so this shows that rank 0 no longer offers any.
            let mut data = [0u8; 2000];
            if world.rank() == 0 {
                world.send(&data, 1).unwrap();
            }
            world.barrier().unwrap();
            if world.rank() == 1 {
                world.recv(&mut data, 0).unwrap();
            }
        });
    }
}

/// Each rank is process 1 there, so reading "the peer" by its number would read oneself.
#[test]
fn ranks_in_separate_pid_namespaces() {
    use crate::support::Child;
    let id = ccl::UniqueId::new().unwrap();
    let start = |rank| {
        Child::fork(|| {
            // SAFETY: it touches no memory, and this child has one thread, as a user namespace requires.
            let entered = unsafe {
                libc::unshare(libc::CLONE_NEWPID) == 0
                    || libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWPID) == 0
            };
            assert!(entered, "this test needs root or user namespaces");
            let join = || Communicator::join_with(&id, rank, 2, &settings(&[LENDING])).unwrap();
            assert!(Child::fork(|| run_lending_calls(&join())).succeeds());
        })
    };
    assert_eq!([0, 1].map(start).map(Child::succeeds), [true; 2]);
}

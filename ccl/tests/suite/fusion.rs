//! Small allreduces that travel together.

use crate::support::case::{Case, Trial};
use crate::support::{assert_fails, ranks, ranks_with, settings};
use ccl::{Call, Collective, Communicator, DataType, ErrorKind, Group, Op, Shape};
use fastrand::Rng;

/// Runs of small allreduces of one kind, with the odd other call between.
fn trials(world: &Communicator, seed: u64) -> Vec<Trial> {
    let mut random = Rng::with_seed(seed);
    let mut cases = Vec::new();
    while cases.len() < 150 {
        let kind = Case::random(&mut random, world.size(), 2000);
        let most = *random.choice(&[2, 30, 30, 700]).unwrap();
        let alike = |random: &mut Rng| Case {
            collective: Collective::Allreduce,
            count: random.usize(..most),
            seed: random.u64(..),
            ..kind
        };
        let length = random.usize(..60);
        cases.extend((0..length).map(|_| alike(&mut random)));
        cases.push(kind);
    }
    cases.iter().map(|case| case.prepare(world)).collect()
}

/// Makes the calls in groups, each as long as `length` says.
fn run_in_groups(world: &Communicator, seed: u64, mut length: impl FnMut() -> usize) {
    let mut trials = trials(world, seed);
    let mut rest = &mut trials[..];
    while let Some(run) = rest.split_off_mut(..length().min(rest.len())).filter(|run| !run.is_empty()) {
        if let [alone] = run {
            world.run(alone.call()).unwrap();
            continue;
        }
        let mut group = Group::new();
        run.iter_mut().for_each(|trial| group.add(world, trial.call()).unwrap());
        group.run().unwrap();
    }
    trials.iter().for_each(|trial| trial.check(world));
}

#[test]
fn the_bits_are_the_same_however_each_rank_groups_its_calls() {
    for (size, algorithm) in [(1, ""), (2, ""), (3, "tree"), (5, ""), (9, "recursive_doubling")] {
        ranks_with(size, &settings(&[("CCL_ALLREDUCE", algorithm)]), |world| {
            let mut own = Rng::with_seed(world.rank() as u64);
            run_in_groups(world, 1, || usize::MAX);
            run_in_groups(world, 2, || if world.rank() == size - 1 { 1 } else { usize::MAX });
            run_in_groups(world, 3, || if world.rank() == 0 { usize::MAX } else { 1 });
            run_in_groups(world, 4, || own.usize(1..40));
        });
    }
}

#[test]
fn started_calls_are_fused_if_the_setting_asks() {
    ranks_with(3, &settings(&[("CCL_FUSION", "1")]), |world| {
        let mut own = Rng::with_seed(world.rank() as u64);
        for (seed, most) in [(1, usize::MAX), (2, 10)] {
            let mut pending = Vec::new();
            for trial in trials(world, seed) {
                pending.push(world.start(trial, Trial::call).unwrap());
                if own.usize(..most) == 0 {
                    pending.remove(0).wait().unwrap().check(world);
                }
            }
            pending.into_iter().for_each(|request| request.wait().unwrap().check(world));
        }
    });
}

#[test]
fn a_call_sees_the_results_of_earlier_ones_in_its_group() {
    ranks(2, |world| {
        let mut memory = [1u32; 8];
        let (base, mut group) = (memory.as_mut_ptr(), Group::new());
        for (from, to) in [(0, 2), (2, 4), (4, 4), (6, 0), (5, 2), (6, 2)] {
            let shape = Shape::new(Collective::Allreduce, DataType::U32, 2);
            // SAFETY: both lie in the memory, which outlives the group.
            group
                .add(world, unsafe { Call::from_raw(shape, base.add(from).cast(), base.add(to).cast()) })
                .unwrap();
        }
        group.run().unwrap();
        assert_eq!(memory, [2, 2, 2, 2, 8, 8, 1, 1]);
    });
}

/// The two groups have as many calls and elements, so only their manifests differ.
#[test]
fn a_mismatch_within_a_group_names_its_call() {
    ranks(2, |world| {
        let mut buffers = [[5, 3, 4], [5, 4, 3]][world.rank()].map(|count| vec![1.0f32; count]);
        let mut group = Group::new();
        buffers.iter_mut().for_each(|data| group.add(world, Call::allreduce(data, Op::Sum)).unwrap());
        assert_fails(group.run(), ErrorKind::Mismatch, &["call 2", "count 3", "count 4"]);
    });
}

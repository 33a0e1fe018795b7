//! The random calls of the host's suite, against the same reference, in GPU memory.

use crate::rank::Ranks::{Processes, Threads};
use crate::rank::{GpuRank, MEMORY_BYTES};
use crate::support::case::Case;
use crate::support::reference::encode;
use ccl::{Collective, CustomOp, DataType, Group, Op};
use fastrand::Rng;

pub fn random_cases(random: &mut Rng, gpu: &GpuRank, count: usize, most_bytes: usize) -> Vec<Case> {
    (0..count).map(|_| Case::random(random, gpu.world.size(), most_bytes)).collect()
}

pub fn run_random(gpu: &mut GpuRank, batches: usize) {
    let mut random = Rng::with_seed(gpu.world.size() as u64);
    for (count, most_bytes) in [(30, 20_000), (8, 1 << 20), (2, 16 << 20)].repeat(batches) {
        gpu.run(&random_cases(&mut random, gpu, count, most_bytes));
    }
}

#[test]
fn random_calls_between_threads() {
    for size in [1, 2, 3, 4] {
        Threads(size).run(|gpu| run_random(gpu, 12));
    }
}

#[test]
fn random_calls_between_processes() {
    for size in [2, 4] {
        Processes(size).run(|gpu| run_random(gpu, 12 / size));
    }
}

/// Short enough for a sanitizer, which also runs one kernel of a process at a time.
#[test]
fn a_few_calls() {
    for size in [1, 2] {
        Processes(size).run(|gpu| gpu.run(&random_cases(&mut Rng::with_seed(6), gpu, 40, 2 << 20)));
    }
}

#[test]
fn eight_ranks() {
    Processes(8).run(|gpu| run_random(gpu, 1));
}

#[test]
fn every_type_and_operation() {
    Threads(3).run(|gpu| {
        for (seed, &data_type) in (0u64..).zip(DataType::ALL) {
            for (count, &op) in [1003, (6 << 20) / data_type.size()]
                .into_iter()
                .flat_map(|n| Op::ALL.iter().map(move |op| (n, op)))
            {
                let case = |extra| Case {
                    collective: Collective::Allreduce,
                    data_type,
                    op,
                    root: 0,
                    count,
                    seed: 8 * seed + extra,
                };
                gpu.run(&[0, 1].map(case));
            }
        }
    });
}

#[test]
fn every_algorithm() {
    for algorithm in ["recursive_doubling", "tree", "blockwise"] {
        let chosen =
            ["CCL_ALLREDUCE", "CCL_REDUCE", "CCL_BCAST", "CCL_BARRIER"].map(|name| (name, algorithm));
        Threads(3).run_with(&chosen, |gpu| run_random(gpu, 3));
    }
}

#[test]
fn a_graph_replays_on_new_data_between_other_calls() {
    for ranks in [Threads(2), Threads(4), Processes(2)] {
        ranks.run(replay_a_graph);
    }
}

pub fn replay_a_graph(gpu: &mut GpuRank) {
    let mut random = Rng::with_seed(2);
    let cases =
        [random_cases(&mut random, gpu, 6, 9000), random_cases(&mut random, gpu, 4, 4 << 20)].concat();
    let trials = gpu.load(&cases);
    let graph =
        gpu.stream.capture(|| trials.iter().try_for_each(|trial| gpu.enqueue(gpu.call(trial)))).unwrap();
    // Preparing a graph may wait for the kernels of ranks that share the GPU.
    gpu.world.barrier().unwrap();
    for _ in 0..6 {
        gpu.run(&random_cases(&mut random, gpu, 3, 1 << 20));
        let mut trials = gpu.load(&cases);
        // SAFETY: the trials lie where they did during the capture.
        unsafe { gpu.stream.replay(&graph) }.unwrap();
        gpu.check(&mut trials);
    }
}

#[test]
fn calls_on_two_streams_keep_their_order() {
    Threads(2).run_both_ways(|gpu| {
        let other = gpu.world.device().unwrap().stream().unwrap();
        let mut trials = gpu.load(&random_cases(&mut Rng::with_seed(3), gpu, 30, 1 << 20));
        for (trial, stream) in trials.iter().zip([&other, &gpu.stream].into_iter().cycle()) {
            // SAFETY: `finish` waits for both streams' calls.
            unsafe { gpu.world.enqueue(gpu.call(trial), stream.handle()) }.unwrap();
        }
        gpu.world.finish().unwrap();
        gpu.check(&mut trials);
    });
}

pub fn exchange_in_a_group(gpu: &mut GpuRank, lengths: &[usize]) {
    let (rank, size) = (gpu.world.rank(), gpu.world.size());
    let mut trials = gpu.load(&random_cases(&mut Rng::with_seed(4), gpu, 8, 100_000));
    let message = |from: usize, to: usize, number: usize| -> Vec<u8> {
        (0..4 * lengths[number]).map(|index| (index % 251 + 3 * from + 5 * to + number) as u8).collect()
    };
    let (mut group, mut offset, mut awaited) = (Group::new(), 4 << 20, Vec::new());
    for collective in [Collective::Recv, Collective::Send] {
        for (peer, number) in (0..size).flat_map(|peer| (0..lengths.len()).map(move |number| (peer, number)))
        {
            match collective {
                Collective::Send => {
                    gpu.memory.write(offset, &message(rank, peer, number), &gpu.stream).unwrap()
                }
                _ => awaited.push((offset, message(peer, rank, number))),
            }
            let call = gpu.simple(collective, offset, lengths[number], peer);
            // SAFETY: the stream is waited for below.
            unsafe { group.enqueue(&gpu.world, call, gpu.stream.handle()) }.unwrap();
            offset += 4 * lengths[number];
        }
    }
    for trial in &trials {
        // SAFETY: likewise.
        unsafe { group.enqueue(&gpu.world, gpu.call(trial), gpu.stream.handle()) }.unwrap();
    }
    group.run().unwrap();
    gpu.check(&mut trials);
    for (offset, expected) in awaited {
        let mut got = vec![0; expected.len()];
        gpu.memory.read(offset, &mut got, &gpu.stream).unwrap();
        assert!(got == expected);
    }
}

#[test]
fn receives_before_sends_to_everyone_and_oneself() {
    for ranks in [Threads(1), Threads(2), Threads(4), Processes(2)] {
        ranks.run(|gpu| exchange_in_a_group(gpu, &[1, 2_000_000, 0, 1027]));
    }
}

#[test]
fn a_group_longer_than_one_launch() {
    Threads(2).run(|gpu| exchange_in_a_group(gpu, &[7, 30_000, 1].repeat(20)));
}

/// The same call on host memory gives the right bits. Ranks differ in where their scalars lie.
#[test]
fn pre_multiplied_sums_have_the_bits_of_the_hosts() {
    for ranks in [Threads(1), Threads(3), Processes(2)] {
        ranks.run(premultiply);
    }
}

pub fn premultiply(gpu: &mut GpuRank) {
    let (mut random, rank) = (Rng::with_seed(8), gpu.world.rank());
    let collectives = [Collective::Allreduce, Collective::Reduce, Collective::ReduceScatterv];
    for (&data_type, count) in DataType::ALL.iter().flat_map(|it| [(it, 37), (it, 300_000)]) {
        let (collective, seed) = (collectives[random.usize(..3)], random.u64(..));
        let mut trials = gpu.load(&[Case { collective, data_type, op: Op::Sum, root: 0, count, seed }]);
        let scalar = encode(data_type, 0.3 + 0.7 * rank as f64).to_le_bytes();
        let given = CustomOp::premul_sum_bytes(data_type, &scalar[..data_type.size()]).unwrap();
        gpu.memory.write(MEMORY_BYTES - 8, &scalar, &gpu.stream).unwrap();
        let address = gpu.memory.address().wrapping_add(MEMORY_BYTES - 8);
        // SAFETY: the scalar stays there until the call has run.
        let named = unsafe { CustomOp::premul_sum_at(data_type, address) };
        let op = if seed >> rank & 1 == 0 { &given } else { &named };
        gpu.enqueue(gpu.call(&trials[0]).with_op(op)).unwrap();

        let trial = &mut trials[0].0;
        let mut found = trial.memory.clone();
        gpu.memory.read(0, &mut found, &gpu.stream).unwrap();
        gpu.world.run(trial.call().with_op(&given)).unwrap();
        assert!(found == trial.memory, "{collective} of {count} {data_type}");
    }
}

//! Calls that go through the host, as they do between hosts.

use crate::conformance::{exchange_in_a_group, premultiply, random_cases, replay_a_graph, run_random};
use crate::rank::APART;
use crate::rank::Ranks::{Processes, Threads};
use crate::support::assert_fails;
use crate::support::case::Case;
use ccl::Collective::{Allreduce, Gatherv, Recv, Send};
use ccl::{Call, Collective, DataType, ErrorKind, Group, Op, Shape};
use fastrand::Rng;

#[test]
fn random_calls() {
    for ranks in [Threads(3), Processes(2)] {
        ranks.run_with(APART, |gpu| run_random(gpu, 2));
    }
}

/// With `TEST_HOSTS` they are spread over hosts, and otherwise they are too many for a mesh.
#[test]
fn nine_ranks() {
    Processes(9).run(|gpu| gpu.run(&random_cases(&mut Rng::with_seed(9), gpu, 12, 6 << 20)));
}

#[test]
fn every_collective_in_more_pieces_than_slots() {
    Threads(2).run_with(APART, |gpu| {
        for (seed, &collective) in (0..).zip(Collective::ALL).filter(|(_, it)| !it.is_point_to_point()) {
            let (data_type, op, root) = (DataType::Bf16, Op::Avg, seed as usize % 2);
            gpu.run(&[Case { collective, data_type, op, root, count: 7_000_001, seed }]);
        }
    });
}

#[test]
fn a_graph_replays() {
    Threads(2).run_with(APART, replay_a_graph);
}

#[test]
fn pre_multiplied_sums() {
    Threads(2).run_with(APART, premultiply);
}

#[test]
fn groups_of_long_messages_and_of_several_launches() {
    for lengths in [vec![1, 2_000_000, 0, 1027], [7, 30_000, 1].repeat(20)] {
        Threads(3).run_with(APART, |gpu| exchange_in_a_group(gpu, &lengths));
    }
}

/// Each count is a whole number of pieces, so the pieces alone would match.
#[test]
fn counts_differ_by_whole_pieces() {
    const PIECE: usize = 1 << 20;
    for collectives in [[Allreduce; 2], [Send, Recv]] {
        Threads(2).run_with(APART, |gpu| {
            let rank = gpu.world.rank();
            let outcome = gpu.outcome(gpu.simple(collectives[rank], 0, (1 + rank) * PIECE, 1 - rank));
            if collectives[rank] != Send {
                assert_fails(outcome, ErrorKind::Mismatch, &["count 1048576", "count 2097152"]);
            }
        });
    }
    Threads(2).run_with(APART, |gpu| {
        let shape = Shape {
            recv_counts: &[0, PIECE],
            ..Shape::new(Gatherv, DataType::F32, 2 * PIECE * gpu.world.rank())
        };
        // SAFETY: both buffers are within the memory.
        let outcome =
            gpu.outcome(unsafe { Call::from_raw(shape, gpu.memory.address(), gpu.memory.address()) });
        if gpu.world.rank() == 0 {
            assert_fails(outcome, ErrorKind::Mismatch, &["gatherv"]);
        }
    });
}

#[test]
fn calls_on_the_host_have_no_order_with_those_on_the_gpu() {
    Threads(2).run_with(APART, |gpu| {
        let mut trials = gpu.load(&random_cases(&mut Rng::with_seed(5), gpu, 10, 1 << 20));
        let mut group = Group::new();
        // SAFETY: the stream is waited for below.
        trials
            .iter()
            .for_each(|it| unsafe { group.enqueue(&gpu.world, gpu.call(it), gpu.stream.handle()) }.unwrap());
        let sum = || {
            let mut sum = [1u8];
            gpu.world.allreduce(&mut sum, Op::Sum).map(|()| assert_eq!(sum, [2])).unwrap()
        };
        if gpu.world.rank() == 0 {
            sum();
            group.run().unwrap();
        } else {
            group.run().unwrap();
            sum();
        }
        gpu.check(&mut trials);
    });
}

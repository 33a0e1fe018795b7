//! Windows, and communicators that share connections.

use crate::conformance::{exchange_in_a_group, replay_a_graph, run_random};
use crate::rank::Ranks::{Processes, Threads};
use crate::rank::{APART, GpuRank, MEMORY_BYTES};
use crate::support::assert_fails;
use ccl::Collective::{Recv, Send};
use ccl::gpu::Window;
use ccl::{Call, ErrorKind};
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

fn window(gpu: &GpuRank, part: Option<Range<usize>>) -> Window {
    gpu.world.gpu_window(part.map(|part| (gpu.memory.clone(), part))).unwrap()
}

/// One part is all of a rank's memory, one ends amid its buffers, and one is nothing.
#[test]
fn random_calls_in_and_beside_a_window() {
    let parts = [Some(0..MEMORY_BYTES), Some(1000..3_000_001), None];
    for ranks in [Processes(3), Threads(2)] {
        ranks.run(|gpu| {
            let window = window(gpu, parts[gpu.world.rank()].clone());
            run_random(gpu, 2);
            exchange_in_a_group(gpu, &[1, 500_000, 0, 1027]);
            drop(window);
            run_random(gpu, 1);
        });
    }
}

#[test]
fn a_graph_replays_in_a_window() {
    Processes(2).run(|gpu| {
        let _window = window(gpu, Some(0..MEMORY_BYTES));
        replay_a_graph(gpu);
    });
}

/// A copy of so short a message would be left in the receiver's mailbox.
#[test]
fn a_send_from_a_window_ends_once_it_has_been_read() {
    const DELAY: Duration = Duration::from_millis(500);
    Processes(2).run(|gpu| {
        let (window, rank) = (window(gpu, Some(0..MEMORY_BYTES)), gpu.world.rank());
        assert!(window.is_shared());
        let started = Instant::now();
        gpu.world.barrier().unwrap();
        sleep(DELAY * rank as u32);
        gpu.outcome(gpu.simple([Send, Recv][rank], 0, 4000, 1 - rank)).unwrap();
        assert!(started.elapsed() >= DELAY);
    });
}

#[test]
fn a_window_changes_nothing_between_hosts_and_must_lie_in_its_memory() {
    Threads(2).run_with(APART, |gpu| {
        let beyond = gpu.world.gpu_window(Some((gpu.memory.clone(), 0..MEMORY_BYTES + 1)));
        assert_fails(beyond.map(drop), ErrorKind::InvalidArgument, &["the memory has"]);
        assert!(!window(gpu, Some(0..MEMORY_BYTES)).is_shared());
        run_random(gpu, 1);
    });
}

#[test]
fn children_outlive_their_parent_and_fail_together() {
    Processes(3).run_both_ways(|gpu| {
        let rank = gpu.world.rank();
        let reversed = gpu.world.split_shared(Some(0), -(rank as i32)).unwrap().unwrap();
        let sibling = gpu.world.on_device(gpu.world.device().unwrap()).unwrap();
        gpu.world = reversed;
        assert_eq!((gpu.world.rank(), sibling.rank()), (2 - rank, rank));
        run_random(gpu, 1);
        gpu.world.barrier().unwrap();
        if rank == 0 {
            sleep(Duration::from_millis(300));
            sibling.abort();
        }
        assert_fails(gpu.outcome(Call::barrier()), ErrorKind::Aborted, &["rank 0 aborted"]);
    });
}

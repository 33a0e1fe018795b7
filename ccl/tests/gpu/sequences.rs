//! What a kernel did earlier doesn't spoil what it does next.

use crate::rank::Ranks::Threads;
use crate::support::assert_fails;
use ccl::Collective::{Allreduce, Broadcast};
use ccl::{ErrorKind, Group};
use std::sync::Barrier;
use std::thread::sleep;
use std::time::{Duration, Instant};

#[test]
fn abort_is_prompt_after_a_long_wait_for_another_rank() {
    let all_back = Barrier::new(3);
    Threads(3).run(|gpu| {
        let (rank, mut took) = (gpu.world.rank(), Duration::ZERO);
        if rank == 0 {
            sleep(Duration::from_secs(4));
        }
        if rank != 1 {
            gpu.enqueue(gpu.simple(Allreduce, 0, 8, 0)).unwrap();
        }
        if rank == 2 {
            sleep(Duration::from_millis(4300));
            let started = Instant::now();
            gpu.world.abort();
            assert_fails(gpu.world.finish(), ErrorKind::Aborted, &["rank 2 aborted"]);
            took = started.elapsed();
        }
        all_back.wait();
        assert!(took < Duration::from_secs(1), "the abort took {took:?}");
    });
}

#[test]
fn a_grouped_call_reads_the_result_of_the_one_before() {
    const COUNT: usize = 1 << 20;
    const LAST: usize = 4 * (COUNT - 1);
    Threads(2).run_both_ways(|gpu| {
        for _ in 0..20 {
            gpu.memory.write(LAST, &[1f32, 5.0][gpu.world.rank()].to_ne_bytes(), &gpu.stream).unwrap();
            let mut group = Group::new();
            for call in [gpu.simple(Broadcast, 0, COUNT, 0), gpu.simple(Allreduce, LAST, 1, 0)] {
                // SAFETY: the stream is waited for below.
                unsafe { group.enqueue(&gpu.world, call, gpu.stream.handle()) }.unwrap();
            }
            group.run().unwrap();
            let mut got = [0; 4];
            gpu.memory.read(LAST, &mut got, &gpu.stream).unwrap();
            assert_eq!(f32::from_ne_bytes(got), 2.0);
        }
    });
}

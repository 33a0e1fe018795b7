//! A kernel that cannot finish is released, and the communicator says why.

use crate::rank::APART;
use crate::rank::Ranks::{Processes, Threads};
use crate::support::{assert_fails, die};
use ccl::Collective::{Allreduce, Broadcast, Recv, Send};
use ccl::{Call, ErrorKind, Op};
use std::thread::sleep;
use std::time::Duration;

#[test]
fn one_rank_makes_another_call() {
    for (collective, count, word) in
        [(Allreduce, 999, "count 999"), (Allreduce, 5 << 20, "count 5242880"), (Broadcast, 1000, "broadcast")]
    {
        for ranks in [Threads(3), Processes(2)] {
            ranks.run_both_ways(|gpu| {
                let (collective, count) =
                    if gpu.world.rank() == 1 { (collective, count) } else { (Allreduce, 1000) };
                assert_fails(
                    gpu.outcome(gpu.simple(collective, 0, count, 0)),
                    ErrorKind::Mismatch,
                    &["rank 1 called", word],
                );
                assert_fails(gpu.enqueue(Call::barrier()), ErrorKind::Mismatch, &[word]);
            });
        }
    }
}

#[test]
fn each_rank_waits_for_another_root() {
    Threads(2).run_both_ways(|gpu| {
        let outcome = gpu.outcome(gpu.simple(Broadcast, 0, 8, 1 - gpu.world.rank()));
        assert_fails(outcome, ErrorKind::Mismatch, &["call 1", "root 0", "root 1"]);
    });
}

#[test]
fn a_message_of_an_earlier_call_is_not_taken_for_data() {
    Threads(2).run(|gpu| {
        gpu.outcome(gpu.simple(Broadcast, 0, 8, gpu.world.rank())).unwrap();
        gpu.world.barrier().unwrap();
        let outcome = gpu.outcome(gpu.simple(Broadcast, 0, 8, 0));
        if gpu.world.rank() == 1 {
            assert_fails(outcome, ErrorKind::Mismatch, &["differed before GPU call 2"]);
        }
    });
}

#[test]
fn a_send_is_shorter_than_its_receive() {
    Threads(2).run_both_ways(|gpu| match gpu.world.rank() {
        0 => gpu.enqueue(gpu.simple(Send, 0, 3, 1)).unwrap(),
        _ => {
            assert_fails(gpu.outcome(gpu.simple(Recv, 0, 4, 0)), ErrorKind::Mismatch, &["count 3", "count 4"])
        }
    });
}

#[test]
fn a_rank_dies() {
    for variables in [&[], APART] {
        let survived = Processes(3).try_run(variables, |gpu| {
            gpu.outcome(Call::barrier()).unwrap();
            gpu.world.barrier().unwrap();
            if gpu.world.rank() == 1 {
                die();
            }
            assert_fails(
                gpu.outcome(gpu.simple(Allreduce, 0, 1 << 20, 0)),
                ErrorKind::PeerLost,
                &["rank 1 (pid"],
            );
        });
        assert_eq!(survived, [true, false, true]);
    }
}

#[test]
fn a_rank_leaves_after_sending() {
    for ranks in [Threads(2), Processes(2)] {
        ranks.run_both_ways(|gpu| {
            let rank = gpu.world.rank();
            gpu.memory.write(0, &[rank as u8 + 7; 40], &gpu.stream).unwrap();
            sleep(Duration::from_millis(400 * rank as u64));
            gpu.outcome(gpu.simple(Broadcast, 0, 10, 0)).unwrap();
            let mut got = [0; 40];
            gpu.memory.read(0, &mut got, &gpu.stream).unwrap();
            assert_eq!(got, [7; 40]);
            if rank == 1 {
                assert_fails(gpu.outcome(Call::barrier()), ErrorKind::PeerLost, &["rank 0 left"]);
            }
        });
    }
}

#[test]
fn abort_releases_a_waiting_kernel_and_its_peers() {
    let all_back = std::sync::Barrier::new(3);
    Threads(3).run_both_ways(|gpu| {
        if gpu.world.rank() < 2 {
            gpu.enqueue(gpu.simple(Allreduce, 0, 1 << 20, 0)).unwrap();
            sleep(Duration::from_millis(300));
            if gpu.world.rank() == 0 {
                gpu.world.abort();
            }
            assert_fails(gpu.world.finish(), ErrorKind::Aborted, &["rank 0 aborted"]);
        }
        all_back.wait();
    });
}

#[test]
fn a_timeout_names_the_late_rank() {
    for is_one_host in ["1", "0"] {
        let all_back = std::sync::Barrier::new(2);
        Threads(2).run_with(&[("CCL_TIMEOUT", "2"), ("CCL_ATL_SHM", is_one_host)], |gpu| {
            let outcome = (gpu.world.rank() == 0).then(|| gpu.outcome(Call::barrier()));
            all_back.wait();
            outcome
                .into_iter()
                .for_each(|outcome| assert_fails(outcome, ErrorKind::Timeout, &["for rank 1"]));
        });
    }
}

#[test]
fn host_memory_is_refused() {
    Threads(1).run(|gpu| {
        let outcome = gpu.enqueue(Call::allreduce(&mut [0f32; 4], Op::Sum));
        assert_fails(outcome, ErrorKind::InvalidArgument, &["send buffer"]);
        gpu.outcome(gpu.simple(Allreduce, 0, 4, 0)).unwrap();
    });
}

/// The second replay starts while the first waits for rank 1.
#[test]
fn two_replays_run_at_once() {
    let all_back = std::sync::Barrier::new(2);
    Threads(2).run_both_ways(|gpu| {
        if gpu.world.rank() == 0 {
            let other = gpu.world.device().unwrap().stream().unwrap();
            let graphs = [0, 1].map(|_| gpu.stream.capture(|| gpu.enqueue(Call::barrier())).unwrap());
            for (stream, graph) in [&gpu.stream, &other].into_iter().zip(&graphs) {
                // SAFETY: a barrier has no buffers.
                unsafe { stream.replay(graph) }.unwrap();
            }
            gpu.stream.wait().and(other.wait()).unwrap();
            assert_fails(gpu.world.status(), ErrorKind::InvalidUsage, &["two calls at once"]);
        }
        all_back.wait();
    });
}

//! A call that cannot succeed fails, and says why.

use crate::support::{assert_fails, settings, threads, threads_with};
use ccl::{Communicator, ErrorKind, Op, Result};
use std::thread::sleep;
use std::time::Duration;

type Calls = fn(&Communicator, usize) -> Result<()>;

/// What comes from another host takes a moment.
pub fn eventual_status(world: &Communicator) -> Result<()> {
    (0..1000).try_for_each(|_| world.status().map(|()| sleep(Duration::from_millis(10))))
}

#[test]
fn one_rank_makes_another_call() {
    let odd_calls: [(Calls, &str); 6] = [
        (|world, n| world.allreduce(&mut vec![0f32; n + 1], Op::Sum), "allreduce(count"),
        (|world, _| world.allreduce(&mut [0f32; 0], Op::Sum), "count 0"),
        (|world, n| world.allreduce(&mut vec![0i32; n], Op::Sum), "i32"),
        (|world, n| world.allreduce(&mut vec![0f32; n], Op::Max), "max"),
        (|world, n| world.broadcast(&mut vec![0f32; n], 0), "broadcast"),
        (|world, _| world.barrier(), "barrier"),
    ];
    for (size, count) in [(3, 4), (3, 500_000), (12, 4)] {
        for (odd_call, word) in odd_calls {
            threads(size, |world| {
                world.barrier().unwrap();
                let usual = || world.allreduce(&mut vec![0f32; count], Op::Sum);
                let outcome = if world.rank() == 1 { odd_call(world, count) } else { usual() };
                assert_fails(outcome, ErrorKind::Mismatch, &["call 2", "rank 1 called", word, "f32, sum"]);
                assert_fails(world.barrier(), ErrorKind::Mismatch, &["call 2"]);
                assert!(world.status().is_err());
            });
        }
    }
}

#[test]
fn a_mismatch_names_the_ranks_on_each_side() {
    threads(6, |world| {
        world.barrier().unwrap();
        let outcome = world.allreduce(&mut vec![0f32; [4, 4, 5, 4, 5, 6][world.rank()]], Op::Sum);
        let sides = [
            "call 2 differs: rank 0, rank 1, rank 3 called allreduce(count 4,",
            "but rank 2, rank 4 called allreduce(count 5,",
            "but rank 5 called allreduce(count 6,",
        ];
        assert_fails(outcome, ErrorKind::Mismatch, &sides);
    });
}

#[test]
fn a_rank_that_only_sent_learns_when_it_finishes() {
    let outcomes = threads(2, |world| {
        sleep(Duration::from_millis(100 * world.rank() as u64));
        world.broadcast(&mut [0u8; 8], world.rank()).and_then(|()| world.finish())
    });
    outcomes
        .into_iter()
        .for_each(|it| assert_fails(it, ErrorKind::Mismatch, &["call 1", "root 0", "root 1"]));
}

#[test]
fn a_timeout_says_what_the_late_rank_did_last() {
    let done = std::sync::Barrier::new(10);
    threads(10, |world| {
        world.allreduce(&mut [0u8; 3], Op::Max).unwrap();
        world.set_timeout(Some(Duration::from_secs(1)));
        let outcome = (world.rank() != 7).then(|| world.barrier());
        done.wait();
        let words = [
            "for rank 7 in call 2, barrier",
            "; rank 7 (pid",
            "last finished call 1, allreduce(count 3, u8, max)",
        ];
        outcome.into_iter().for_each(|it| assert_fails(it, ErrorKind::Timeout, &words));
    });
}

#[test]
fn each_rank_waits_for_another_root() {
    threads(2, |world| {
        let outcome = world.broadcast(&mut [0u8; 8], 1 - world.rank());
        assert_fails(outcome, ErrorKind::Mismatch, &["root 0", "root 1"]);
    });
}

#[test]
fn a_rank_that_only_sent_has_gone_on() {
    let done = std::sync::Barrier::new(3);
    threads(3, |world| {
        let outcome = world.reduce(&mut [1u8], Op::Sum, [0, 0, 1][world.rank()]);
        done.wait();
        if world.rank() == 0 {
            assert_fails(outcome, ErrorKind::Mismatch, &["rank 2", "root 0"]);
        }
        assert_fails(eventual_status(world), ErrorKind::Mismatch, &["rank 2"]);
    });
}

#[test]
fn each_rank_takes_itself_for_the_root() {
    let both_sent = std::sync::Barrier::new(2);
    for next in [Communicator::barrier, eventual_status] {
        threads(2, |world| {
            world.broadcast(&mut [0u8; 8], world.rank()).unwrap();
            both_sent.wait();
            assert_fails(next(world), ErrorKind::Mismatch, &["call 1 differs", "broadcast"]);
        });
    }
}

/// They come just as the root falls asleep, and some have gone on before the others have sent.
#[test]
fn ranks_that_finish_early_are_no_failure() {
    threads(8, |world| {
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        for _ in 0..3000 {
            sleep(Duration::from_micros(if world.rank() == 0 { 0 } else { random.u64(1000..1800) }));
            world.reduce(&mut [1f32], Op::Sum, 0).unwrap();
            world.broadcast(&mut [0u8], 0).unwrap();
        }
    });
}

#[test]
fn a_pair_disagrees_on_a_count() {
    threads(2, |world| match world.rank() {
        0 => world.send(&[0u8; 3], 1).unwrap(),
        _ => assert_fails(world.recv(&mut [0u8; 4], 0), ErrorKind::Mismatch, &["count 3", "count 4"]),
    });
    let outcomes = threads(2, |world| {
        let expected = [[1, 1], [0, 1]][world.rank()];
        world.alltoallv((&[0u8; 2], &mut vec![0; expected.iter().sum()]), &[1, 1], &expected)
    });
    assert_fails(outcomes[1].clone(), ErrorKind::Mismatch, &["count 1", "count 0"]);
}

#[test]
fn a_rank_leaves_early() {
    threads(3, |world| {
        if world.rank() != 1 {
            assert_fails(world.barrier(), ErrorKind::PeerLost, &["rank 1 left", "barrier"]);
        }
    });
}

#[test]
fn a_timeout_names_the_late_rank_and_not_those_who_wait_for_it() {
    let done = std::sync::Barrier::new(3);
    threads_with(3, &settings(&[("CCL_TIMEOUT", "2")]), |world| {
        let outcome = (world.rank() != 2).then(|| world.allreduce(&mut vec![0f32; 100_000], Op::Sum));
        done.wait();
        outcome
            .into_iter()
            .for_each(|outcome| assert_fails(outcome, ErrorKind::Timeout, &["for rank 2 in call 1"]));
    });
}

#[test]
fn abort_wakes_a_blocked_call_and_its_peers() {
    let all_back = std::sync::Barrier::new(3);
    threads(3, |world| {
        let outcome = std::thread::scope(|scope| {
            if world.rank() == 0 {
                scope.spawn(|| (sleep(Duration::from_millis(50)), world.abort()));
            }
            (world.rank() < 2).then(|| world.barrier())
        });
        all_back.wait();
        outcome
            .into_iter()
            .for_each(|outcome| assert_fails(outcome, ErrorKind::Aborted, &["rank 0 aborted"]));
    });
}

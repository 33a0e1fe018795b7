//! Calls that go on while their caller is away.

use crate::groups::message;
use crate::support::case::{Case, Trial};
use crate::support::{assert_fails, ranks, ranks_with, settings};
use ccl::{ANY_RANK, Call, Communicator, CustomOp, ErrorKind, Group, Op, Request};
use fastrand::Rng;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

fn start_sum(world: &Communicator, length: usize, priority: u32) -> Request<Vec<u32>> {
    world.start(vec![1; length], |data| Call::allreduce(data, Op::Sum).with_priority(priority)).unwrap()
}

/// Each rank chooses for itself how it makes each call, with what priority, and when and how it waits.
fn run_mixed(world: &Communicator, seed: u64, most_bytes: usize) {
    let (mut common, mut own) = (Rng::with_seed(seed), Rng::with_seed(seed << 8 | world.rank() as u64));
    let mut pending = Vec::<Request<Trial>>::new();
    for _ in 0..64 {
        let trial = Case::random(&mut common, world.size(), most_bytes).prepare(world);
        let priority = own.u32(..4);
        match own.u8(..8) {
            0 => world.start(trial, Trial::call).unwrap().wait().unwrap().check(world),
            1 => {
                let mut trial = trial;
                world.run(trial.call()).unwrap();
                trial.check(world);
            }
            _ => pending.push(world.start(trial, |it| it.call().with_priority(priority)).unwrap()),
        }
    }
    own.shuffle(&mut pending);
    for request in pending {
        while own.u8(..4) > 0 && !request.test().unwrap() {}
        request.wait().unwrap().check(world);
    }
}

#[test]
fn ranks_may_differ_in_how_they_call_and_wait() {
    for (size, priority, workers) in [(2, "direct", "1"), (3, "lifo", "3"), (5, "none", "1")] {
        let variables = [("CCL_PRIORITY", priority), ("CCL_WORKER_COUNT", workers)];
        ranks_with(size, &settings(&variables), |world| {
            run_mixed(world, 1, 4 << 20);
            (2..5).for_each(|seed| run_mixed(world, seed, 20_000));
        });
    }
}

#[test]
fn two_threads_keep_calls_in_flight_on_two_communicators() {
    ranks(2, |parent| {
        let worlds = [0, 1].map(|seed| (seed, parent.split(Some(0), 0).unwrap().unwrap()));
        std::thread::scope(|scope| {
            worlds
                .iter()
                .for_each(|(seed, world)| drop(scope.spawn(move || run_mixed(world, *seed, 2 << 20))))
        });
    });
}

/// Rank 0 is outside the library until rank 1, whose call needs all of rank 0's, has finished.
#[test]
fn a_call_goes_on_while_its_caller_is_away() {
    ranks(2, |world| {
        let other = world.split(Some(0), 0).unwrap().unwrap();
        // The last round finds a worker that has ended.
        for (length, pause) in [(3 << 20, 0), (100_000, 0), (100_000, 20), (100_000, 1300)] {
            sleep(Duration::from_millis(pause));
            let request = start_sum(world, length, 0);
            let sums = if world.rank() == 0 {
                other.barrier().and_then(|()| request.wait())
            } else {
                request.wait().inspect(|_| other.barrier().unwrap())
            };
            assert!(sums.unwrap() == vec![2; length]);
        }
    });
}

/// The first call would take ten seconds, unless the second ends before.
#[test]
fn an_urgent_call_overtakes() {
    ranks(2, |world| {
        let may_hurry = Arc::new(AtomicBool::new(false));
        let told = may_hurry.clone();
        let dawdle = CustomOp::new(move |left: &mut [u8], _| {
            if !told.load(Relaxed) {
                sleep(Duration::from_nanos(300 * left.len() as u64));
            }
        });
        let slow =
            world.start((vec![0u8; 64 << 20], dawdle), |(data, op)| Call::allreduce(data, &*op)).unwrap();
        assert_eq!(start_sum(world, 1000, 1).wait().unwrap(), [2; 1000]);
        assert!(!slow.test().unwrap());
        may_hurry.store(true, Relaxed);
        slow.wait().unwrap();
    });
}

#[test]
fn a_request_may_be_dropped_or_leaked_or_outlive_its_communicator() {
    ranks(2, |parent| {
        let world = parent.split(Some(0), 0).unwrap().unwrap();
        drop(start_sum(&world, 1 << 20, 0));
        let last = start_sum(&world, 1 << 20, 0);
        drop(world);
        assert_eq!(last.wait().unwrap()[777], 2);

        let world = parent.split(Some(0), 0).unwrap().unwrap();
        std::mem::forget(start_sum(&world, 1 << 20, 0));
        assert_eq!(start_sum(&world, 1, 0).wait().unwrap(), [2]);
        world.finish().unwrap();
    });
}

#[test]
fn a_request_gives_its_error_each_time_and_an_earlier_one_its_result() {
    ranks(2, |parent| {
        let world = parent.split(Some(0), 0).unwrap().unwrap();
        let (good, bad) = (start_sum(&world, 500_000, 0), start_sum(&world, 500_000 + world.rank(), 0));
        let outcome = loop {
            match bad.test() {
                Ok(false) => sleep(Duration::from_millis(1)),
                outcome => break outcome,
            }
        };
        for outcome in [outcome, bad.wait_timeout(Duration::ZERO)] {
            assert_fails(outcome.map(drop), ErrorKind::Mismatch, &["call 2", "500001"]);
        }
        // A rank finds the mismatch only once its own first call has finished, but may hear of it sooner.
        let mut successes = [u8::from(good.wait().is_ok_and(|sums| sums == vec![2; 500_000]))];
        parent.allreduce(&mut successes, Op::Sum).unwrap();
        assert!(successes[0] > 0);
    });
}

#[test]
fn a_receive_times_out_only_once_it_is_awaited() {
    ranks(2, |parent| {
        for (way, peer) in [("wait", 1), ("finish", 1), ("behind", 1), ("behind", ANY_RANK)] {
            let world = parent.split(Some(0), 0).unwrap().unwrap();
            world.set_timeout(Some(Duration::from_millis(100)));
            if world.rank() == 0 {
                let parked = world.start([0u8], |data| Call::recv(data, peer).with_tag(7)).unwrap();
                sleep(Duration::from_millis(250));
                world.status().unwrap();
                let outcome = match way {
                    "wait" => parked.wait().map(drop),
                    "finish" => world.finish(),
                    _ => world.run(Call::recv(&mut [0u8], 1).with_tag(7)),
                };
                assert_fails(outcome, ErrorKind::Timeout, &["rank 1", "tag 7"]);
            }
            parent.barrier().unwrap();
        }
    });
}

#[test]
fn a_group_can_be_started() {
    ranks(3, |world| {
        let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let (mine, mut theirs, mut sums) =
            (message(world.rank(), 0, 300_000), vec![0u32; 300_000], [[1u8]; 20]);
        let mut group = Group::new();
        group.add(world, Call::recv(&mut theirs, previous)).unwrap();
        group.add(world, Call::send(&mine, next)).unwrap();
        sums.iter_mut().for_each(|sum| group.add(world, Call::allreduce(sum, Op::Sum)).unwrap());
        // SAFETY: the request is waited for while the buffers live.
        unsafe { group.start() }.unwrap().wait().unwrap();
        assert!(theirs == message(previous, 0, 300_000) && sums == [[3]; 20]);
    });
}

#[test]
fn tagged_messages_are_received_in_any_order_of_tags() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        // Two for each tag, and more in all than a receiver would set aside.
        let length = |number: usize| [0, 1, 500, 100_000, 700_000][number % 5];
        let send = |number| {
            let data = message(world.rank(), number, length(number));
            world.start(data, |data| Call::send(data, peer).with_tag((number / 2) as u32)).unwrap()
        };
        let sends: Vec<_> = (0..60).map(send).collect();
        for number in (0..30).rev().flat_map(|tag| [2 * tag, 2 * tag + 1]) {
            let mut got = vec![0u32; length(number)];
            world.run(Call::recv(&mut got, peer).with_tag((number / 2) as u32)).unwrap();
            assert!(got == message(peer, number, got.len()));
        }
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    });
}

#[test]
fn receives_from_any_rank_take_each_message_once_and_in_order() {
    ranks(4, |world| {
        for (tag, length) in [(0, 3), (u32::MAX, 3), (0, 200_000), (9, 200_000)] {
            let receive =
                |peer| world.start(vec![0u32; length], |it| Call::recv(it, peer).with_tag(tag)).unwrap();
            let requests = if world.rank() == 0 {
                Vec::from_iter((0..15).map(|_| receive(ANY_RANK)))
            } else {
                Vec::new()
            };
            for number in (0..5).filter(|_| world.rank() > 0) {
                world.run(Call::send(&message(world.rank(), number, length), 0).with_tag(tag)).unwrap();
            }
            let mut counts = [0; 4];
            for request in requests {
                assert!(request.wait_timeout(Duration::MAX).unwrap());
                let source = request.source().unwrap();
                assert!(request.wait().unwrap() == message(source, counts[source], length));
                counts[source] += 1;
            }
            world.barrier().unwrap();
        }
    });
}

#[test]
fn an_earlier_receive_from_any_rank_comes_before_a_named_one() {
    ranks(2, |world| {
        let receive = |peer| world.start([0u8], |it| Call::recv(it, peer)).unwrap();
        let requests = (world.rank() == 0).then(|| [receive(ANY_RANK), receive(1)]);
        world.barrier().unwrap();
        match requests {
            Some(requests) => assert_eq!(requests.map(|it| it.wait().unwrap()), [[1], [2]]),
            None => [1u8, 2].iter().for_each(|&value| world.send(&[value], 0).unwrap()),
        }
    });
}

#[test]
fn a_receive_from_any_rank_fails_once_all_have_left() {
    ranks(3, |parent| {
        let world = parent.split(Some(0), 0).unwrap().unwrap();
        if world.rank() == 2 {
            sleep(Duration::from_millis(200));
            world.send(&[5u8], 0).unwrap();
        } else if world.rank() == 0 {
            let mut got = [0u8];
            assert!(world.recv(&mut got, ANY_RANK).is_ok() && got == [5]);
            assert_fails(world.recv(&mut got, ANY_RANK), ErrorKind::PeerLost, &["left", "from any rank"]);
        }
    });
}

#[test]
fn a_receive_from_a_silent_rank_does_not_hide_a_failure_from_a_later_one() {
    ranks(3, |parent| {
        let world = parent.split(Some(0), 0).unwrap().unwrap();
        if world.rank() == 0 {
            let _named = world.start([0u8], |data| Call::recv(data, 1)).unwrap();
            assert_fails(world.recv(&mut [0u8], ANY_RANK), ErrorKind::Aborted, &["rank 2"]);
        } else if world.rank() == 2 {
            sleep(Duration::from_millis(100));
            world.abort();
        }
        parent.barrier().unwrap();
    });
}

/// Both messages are the first in their direction, and the long one fills the link.
#[test]
fn a_receive_does_not_wait_for_a_send_to_the_same_peer() {
    ranks(2, |world| {
        let (other, mut long) = (world.split(Some(0), 0).unwrap().unwrap(), vec![7u8; 16 << 20]);
        if world.rank() == 0 {
            let send = world.start(long, |data| Call::send(data, 1)).unwrap();
            sleep(Duration::from_millis(100));
            world.recv(&mut [0u8], 1).and_then(|()| other.barrier()).and(send.wait()).unwrap();
        } else {
            world
                .send(&[1u8], 0)
                .and_then(|()| other.barrier())
                .and_then(|()| world.recv(&mut long, 0))
                .unwrap();
        }
    });
}

/// Rank 1's one message for all three calls comes while rank 0's worker naps.
#[test]
fn calls_that_overtake_on_one_rank_may_be_fused_on_another() {
    ranks(2, |world| {
        for round in 0..60 {
            if world.rank() == 0 {
                let requests = [0, 1, 2].map(|priority| start_sum(world, 1, priority));
                sleep(Duration::from_millis(8));
                assert_eq!(requests.map(|request| request.wait().unwrap()[0]), [2; 3]);
            } else {
                sleep(Duration::from_micros(3000 + 50 * round));
                let (mut sums, mut group) = ([[1u32]; 3], Group::new());
                sums.iter_mut().for_each(|sum| group.add(world, Call::allreduce(sum, Op::Sum)).unwrap());
                group.run().unwrap();
            }
        }
    });
}

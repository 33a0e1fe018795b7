//! What communicators that share links have in common, and what each has to itself.

use crate::failures::eventual_status;
use crate::groups::message;
use crate::resources::{assert_holdings_return_to, holdings, shared_memory};
use crate::support::{assert_fails, die, move_to_host, processes, settings, spawn, threads, try_processes};
use ccl::{Communicator, ErrorKind, Op, UniqueId};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

/// All ranks, in the opposite order, so that an error in the wrong numbers shows.
fn reversed(world: &Communicator) -> Communicator {
    world.split_shared(Some(0), -(world.rank() as i32)).unwrap().unwrap()
}

fn assert_sums(communicator: &Communicator, value: u32) {
    let mut sum = [value];
    communicator.allreduce(&mut sum, Op::Sum).unwrap();
    assert_eq!(sum, [value * communicator.size() as u32]);
}

/// Like `threads`, but each rank owns its communicator.
fn owners(size: usize, work: impl Fn(Communicator) + Sync) {
    let id = UniqueId::new().unwrap();
    spawn(size, |rank| work(Communicator::join_with(&id, rank, size, &settings(&[])).unwrap()));
}

#[test]
fn the_parent_is_dropped_first() {
    owners(4, |world| {
        let (all, pair) = (reversed(&world), world.split_shared(Some(world.rank() as u32 / 2), 0));
        drop(world);
        assert_sums(&all, 1);
        all.status().unwrap();
        // The others have gone altogether by the time that these make their last calls.
        let (pair, stays) = (pair.unwrap().unwrap(), all.rank() < 2);
        drop(all);
        sleep(Duration::from_millis(if stays { 200 } else { 0 }));
        assert_sums(&reversed(&pair), 2);
        pair.finish().unwrap();
    });
}

#[test]
fn a_thousand_take_no_descriptor_or_thread_and_little_memory() {
    processes(3, |world| {
        let limit = libc::rlimit { rlim_cur: 256, rlim_max: 256 };
        // SAFETY: it only reads `limit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        // After these, all connections are made.
        world.alltoall(&mut [0u8; 3]).unwrap();
        assert_sums(&reversed(world), 1);
        sleep(Duration::from_millis(100));
        let (before, resident) = (holdings(), shared_memory()[1]);
        let children = Vec::from_iter((0..1000).map(|_| reversed(world)));
        (0..).zip(&children).for_each(|(index, child)| assert_sums(child, index));
        assert_holdings_return_to(before);
        assert!(shared_memory()[1] < resident + (4 << 20));
        world.barrier().unwrap();
    });
}

#[test]
fn children_are_independent_once_the_numbers_are_used_up() {
    threads(2, |world| {
        // Nothing is sent here, and so this is quick on any transport.
        let alone = world.split_shared(Some(world.rank() as u32), 0).unwrap().unwrap();
        (0..8188 * world.rank()).for_each(|_| drop(reversed(&alone)));
        let (shared, independent) = ([reversed(world), reversed(world)], reversed(world));
        shared.iter().chain([&independent]).for_each(|child| assert_sums(child, 1));
        independent.abort();
        assert_sums(world, 1);
        shared[1].abort();
        assert_fails(world.barrier(), ErrorKind::Aborted, &[]);
    });
}

#[test]
fn a_message_of_a_dropped_child_reaches_no_later_one() {
    threads(2, |world| {
        for round in 0..40u32 {
            let (child, mut got) = (reversed(world), [0u32; 200]);
            if child.rank() == 0 {
                (0..2).for_each(|_| child.send(&[round; 200], 1).unwrap());
            } else {
                child.recv(&mut got, 0).unwrap();
                assert_eq!(got, [round; 200]);
            }
            world.barrier().unwrap();
        }
    });
}

#[test]
fn a_flood_in_one_is_bounded_and_holds_up_no_other() {
    const MESSAGES: usize = 600;
    let sent = AtomicUsize::new(0);
    threads(2, |world| {
        let (child, mut data) = (reversed(world), message(0, 0, 8 << 10));
        let mut word = [0u8];
        if world.rank() == 0 {
            return std::thread::scope(|scope| {
                let send = |_| child.send(&data, 0).map(|()| _ = sent.fetch_add(4 * data.len(), Relaxed));
                scope.spawn(move || (0..MESSAGES).try_for_each(send).unwrap());
                sleep(Duration::from_millis(500));
                (0..100).for_each(|_| world.send(&word, 1).unwrap());
            });
        }
        (0..100).for_each(|_| world.recv(&mut word, 0).unwrap());
        let buffered = sent.load(Relaxed);
        (0..MESSAGES).for_each(|_| child.recv(&mut data, 1).unwrap());
        assert!(buffered < 8 << 20 && data == message(0, 0, 8 << 10), "{buffered}");
    });
}

#[test]
fn a_mismatch_is_told_in_the_childs_numbers_and_ends_the_parent() {
    threads(4, |world| {
        let child = reversed(world);
        let outcome = child.allreduce(&mut vec![0f32; 4 + usize::from(child.rank() == 0)], Op::Sum);
        let sides = ["call 1 differs: rank 0 called allreduce(count 5", "but rank 1, rank 2, rank 3 called"];
        assert_fails(outcome, ErrorKind::Mismatch, &sides);
        let own = format!("rank {} failed in another communicator", world.rank());
        assert_fails(world.barrier(), ErrorKind::Mismatch, &[&own, sides[0]]);
    });
}

#[test]
fn an_abort_ends_the_calls_that_need_its_rank_and_no_others() {
    let done = Barrier::new(4);
    threads(4, |world| {
        let pair = world.split_shared(Some(world.rank() as u32 / 2), 0).unwrap().unwrap();
        let all = reversed(world);
        match world.rank() {
            3 => pair.abort(),
            2 => assert_fails(all.barrier(), ErrorKind::Aborted, &["rank 0 failed in", "rank 1 aborted"]),
            _ => {
                assert_fails(eventual_status(&all), ErrorKind::Aborted, &["rank 1 aborted"]);
                assert_sums(&pair, 1);
                pair.status().unwrap();
            }
        }
        done.wait();
    });
}

#[test]
fn a_peer_drops_one_and_goes_on_in_the_other() {
    for (drops_parent, is_collective) in [(false, false), (false, true), (true, false), (true, true)] {
        let done = Barrier::new(3);
        owners(3, |world| {
            let (leaves, child) = (world.rank() == 0, reversed(&world));
            let (left, _kept, leaver) = if drops_parent { (world, child, 0) } else { (child, world, 2) };
            let mut word = [u8::from(leaves)];
            left.broadcast(&mut word, leaver).unwrap();
            assert_eq!(word, [1]);
            if leaves {
                drop(left);
            } else {
                let outcome = if is_collective { left.barrier() } else { left.recv(&mut word, leaver) };
                assert_fails(outcome, ErrorKind::PeerLost, &[&format!("rank {leaver} left")]);
            }
            done.wait();
        });
    }
}

#[test]
fn a_timeout_names_the_late_rank_and_its_last_call_in_the_child() {
    let done = Barrier::new(4);
    threads(4, |world| {
        let child = reversed(world);
        child.allreduce(&mut [0u8; 3], Op::Max).unwrap();
        world.barrier().unwrap();
        child.set_timeout(Some(Duration::from_millis(500)));
        let outcome = (child.rank() != 0).then(|| child.barrier());
        done.wait();
        let words =
            ["for rank 0 in call 2, barrier", "; rank 0 (pid", "last finished call 1, allreduce(count 3"];
        outcome.into_iter().for_each(|it| assert_fails(it, ErrorKind::Timeout, &words));
    });
}

#[test]
fn survivors_shrink_the_child_and_the_parent_after_a_death() {
    let ends = try_processes(4, &settings(&[]), |world| {
        let child = reversed(world);
        assert_sums(&child, 1);
        if world.rank() == 3 {
            // The others may not have all that it sent.
            sleep(Duration::from_millis(100));
            die();
        }
        assert_fails(child.barrier(), ErrorKind::PeerLost, &["rank 0 (pid", "died"]);
        for (old, former_ranks) in [(&child, [1, 2, 3]), (world, [0, 1, 2])] {
            let rest = old.shrink().unwrap();
            assert_eq!(rest.former_ranks(), former_ranks);
            assert_sums(&reversed(&rest), 1);
        }
    });
    assert_eq!(ends, [true, true, true, false]);
}

#[test]
fn a_child_shrinks_without_a_rank_that_dropped_it() {
    let done = Barrier::new(4);
    threads(4, |world| {
        if let Some(child) = Some(reversed(world)).filter(|child| child.rank() != 2) {
            let rest = child.shrink().unwrap();
            assert_eq!(rest.former_ranks(), [0, 1, 3]);
            assert_sums(&rest, 1);
        }
        done.wait();
    });
}

/// Ranks meet the two splits in opposite orders, so their first offers cross.
#[test]
fn two_threads_split_and_call_at_once() {
    threads(3, |world| {
        let parents = [reversed(world), reversed(world)];
        let work = |index: usize| {
            move_to_host(world.rank());
            for round in 0..60 {
                if round % 10 == 0 && (world.rank() + index).is_multiple_of(2) {
                    sleep(Duration::from_millis(5));
                }
                assert_sums(&reversed(&parents[index]), 100 * index as u32 + round);
            }
        };
        std::thread::scope(|scope| (0..2).for_each(|index| _ = scope.spawn(move || work(index))));
    });
}

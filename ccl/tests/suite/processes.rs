//! Ranks whose processes end, stop or fork.

use crate::support::{Child, assert_fails, die, processes, settings, signal, try_processes};
use ccl::{ErrorKind, Op};
use std::io::{Read, Write};
use std::thread::sleep;
use std::time::Duration;

#[test]
fn every_survivor_names_the_rank_that_died() {
    for (size, victim, count) in [(3, 0, 1), (3, 2, 1 << 20), (10, 7, 1)] {
        let survived = try_processes(size, &settings(&[]), |world| {
            if world.rank() == victim {
                std::thread::spawn(|| (sleep(Duration::from_millis(30)), die()));
            }
            let mut data = vec![0u32; count];
            let outcome = std::iter::repeat(()).try_for_each(|()| world.allreduce(&mut data, Op::Sum));
            assert_fails(outcome, ErrorKind::PeerLost, &[&format!("rank {victim} (pid")]);
        });
        assert_eq!(survived, (0..size).map(|rank| rank != victim).collect::<Vec<_>>());
    }
}

#[test]
fn a_rank_dies_at_any_moment_of_a_split() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..12 {
        let (victim, delay) = (random.usize(..3), Duration::from_micros(random.u64(..20_000)));
        let survived = try_processes(3, &settings(&[("CCL_TIMEOUT", "10")]), |world| {
            world.barrier().unwrap_or_default();
            if world.rank() == victim {
                std::thread::spawn(move || (sleep(delay), die()));
            }
            let outcome = std::iter::repeat(()).try_for_each(|()| world.split(Some(0), 0).map(drop));
            assert_fails(outcome, ErrorKind::PeerLost, &[&format!("rank {victim}")]);
        });
        assert_eq!(survived, [0, 1, 2].map(|rank| rank != victim));
    }
}

/// Rank 0 comes only once the others have ended, and some of them wait for it alone.
#[test]
fn a_late_rank_does_not_hide_a_death() {
    let (until_end, end) = std::io::pipe().unwrap();
    let survived =
        try_processes(10, &settings(&[("CCL_TIMEOUT", "10"), ("CCL_BARRIER", "tree")]), |world| match world
            .rank()
        {
            0 => (&until_end).read_exact(&mut [0; 8]).unwrap(),
            1 => die(),
            _ => {
                let outcome = world.barrier();
                (&end).write_all(&[0]).unwrap();
                assert_fails(outcome, ErrorKind::PeerLost, &["rank 1 (pid", "died"]);
            }
        });
    assert_eq!(survived, Vec::from_iter((0..10).map(|rank| rank != 1)));
}

/// The child has all its parent's descriptors, and lives until the survivors have ended.
#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    let (until_end, end) = std::io::pipe().unwrap();
    let end = std::cell::Cell::new(Some(end));
    let survived = try_processes(3, &settings(&[("CCL_TIMEOUT", "10")]), |world| {
        let mut data = vec![0u32; 100_000];
        world.allreduce(&mut data, Op::Sum).unwrap();
        if world.rank() == 1 {
            drop(end.take());
            Child::fork_to_outlive(|| _ = (&until_end).read(&mut [0]));
            // The others are asleep by then.
            sleep(Duration::from_millis(700));
            die();
        }
        assert_fails(world.allreduce(&mut data, Op::Sum), ErrorKind::PeerLost, &["rank 1 (pid", "died"]);
    });
    assert_eq!(survived, [true, false, true]);
}

/// The root doesn't destroy its communicator. Its data fits in one packet, in one window, or in neither.
#[test]
fn what_a_rank_sent_before_it_ended_arrives() {
    let try_with = |bytes: usize| {
        let succeeded = try_processes(3, &settings(&[]), |world| {
            let mut data = vec![world.rank() as u32 + 7; bytes / 4];
            if world.rank() == 1 {
                sleep(Duration::from_secs(2));
            }
            world.broadcast(&mut data, 0).unwrap();
            assert!(data.iter().all(|&value| value == 7));
            if world.rank() == 0 {
                die();
            }
        });
        assert_eq!(succeeded, [false, true, true], "{bytes} bytes");
    };
    let sizes = [40, 60_000, 250_000, 500_000, 1_000_000, 2_000_000, 4_000_000, 64 << 20];
    assert_eq!(sizes.map(|bytes| Child::fork(|| try_with(bytes))).map(Child::succeeds), [true; 8]);
}

/// Rank 1 is stopped while ranks 2 and 3 make their first connections to it.
#[test]
fn a_stopped_rank_is_awaited() {
    processes(4, |world| {
        let mut pid = [std::process::id() as i32];
        match world.rank() {
            0 => world.recv(&mut pid, 1).unwrap(),
            1 => world.send(&pid, 0).unwrap(),
            _ => {}
        }
        let mut data = vec![world.rank() as u32; 4 * 50_000];
        std::thread::scope(|scope| {
            match world.rank() {
                0 => {
                    drop(scope.spawn(|| (sleep(Duration::from_millis(2500)), signal(pid[0], libc::SIGCONT))))
                }
                1 => signal(pid[0], libc::SIGSTOP),
                _ => sleep(Duration::from_millis(100)),
            }
            world.alltoall(&mut data).unwrap();
        });
        assert!((0..).zip(data.chunks(50_000)).all(|(from, block)| block.iter().all(|&value| value == from)));
    });
}

#[test]
fn a_forked_child_cannot_disturb_its_parent() {
    processes(2, |world| {
        let child = Child::fork(|| {
            assert_fails(world.barrier(), ErrorKind::InvalidUsage, &["forked"]);
            // SAFETY: the child exits without using the original again.
            drop(unsafe { std::ptr::read(world) });
        });
        assert!(child.succeeds());
        sleep(Duration::from_millis(150 * world.rank() as u64));
        world.barrier().unwrap();
    });
}

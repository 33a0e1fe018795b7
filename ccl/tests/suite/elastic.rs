//! Shrinking and growing.

use crate::support::case::Case;
use crate::support::{Child, assert_fails, die, move_to_host, settings, signal, threads, try_processes};
use ccl::{Communicator, ErrorKind, Op, Rank, UniqueId};
use fastrand::Rng;
use std::thread::sleep;
use std::time::Duration;

fn assert_works(world: &Communicator) {
    let mut random = Rng::with_seed(world.size() as u64);
    (0..10).for_each(|_| Case::random(&mut random, world.size(), 1 << 18).run(world));
}

/// Every rank's `name`, once the communicator holds only ranks that live.
fn settle(mut world: Communicator, name: Rank) -> (Communicator, Vec<u64>) {
    loop {
        let mut names = vec![name as u64; world.size()];
        match world.allgather(&mut names).and_then(|()| world.barrier()) {
            Ok(()) => return (world, names),
            Err(_) => world = world.shrink().unwrap(),
        }
    }
}

#[test]
fn survivors_go_on_without_the_dead() {
    for (size, victims) in
        [(2, &[0][..]), (3, &[0]), (5, &[4]), (6, &[0, 1, 3]), (12, &[1, 2, 3, 4, 5, 6, 7, 8, 10, 11])]
    {
        let survivors = Vec::from_iter((0..size).filter(|rank| !victims.contains(rank)));
        let survived = try_processes(size, &settings(&[]), |world| {
            if victims.contains(&world.rank()) {
                sleep(Duration::from_millis(300));
                die();
            }
            assert_fails(world.allreduce(&mut vec![0f32; 100_000], Op::Sum), ErrorKind::PeerLost, &["died"]);
            let rest = world.shrink().unwrap();
            assert_eq!((rest.former_ranks(), survivors[rest.rank()]), (&survivors[..], world.rank()));
            assert_works(&rest);
            assert_fails(world.shrink().map(drop), ErrorKind::InvalidUsage, &["already"]);
        });
        assert_eq!(survived, Vec::from_iter((0..size).map(|rank| survivors.contains(&rank))));
    }
}

/// The second dies at any moment of the shrinking that the first one causes.
#[test]
fn another_rank_dies_meanwhile() {
    let mut random = Rng::with_seed(4);
    for _ in 0..20 {
        let (second, delay) =
            (random.usize(1..5), Duration::from_micros(2f64.powf(5.0 + 10.0 * random.f64()) as u64));
        let survived = try_processes(5, &settings(&[]), |world| {
            if world.rank() == 0 {
                die();
            }
            world.barrier().unwrap_err();
            if world.rank() == second {
                std::thread::spawn(move || (sleep(delay), die()));
                let _rest = world.shrink();
                sleep(Duration::MAX);
            }
            let (rest, names) = settle(world.shrink().unwrap(), world.rank());
            assert_eq!(names, Vec::from_iter((1..5).filter(|&name| name != second as u64)));
            assert_works(&rest);
        });
        assert_eq!(survived, Vec::from_iter((0..5).map(|rank| rank != 0 && rank != second)), "{delay:?}");
    }
}

#[test]
fn a_stuck_rank_is_left_out_by_name() {
    let survived = try_processes(4, &settings(&[]), |world| {
        let mut pids = vec![std::process::id() as i32; 4];
        world.allgather(&mut pids).unwrap();
        if world.rank() == 0 {
            signal(pids[0], libc::SIGSTOP);
        }
        world.set_timeout(Some(Duration::from_millis(500)));
        assert_fails(world.barrier(), ErrorKind::Timeout, &["for rank 0 in call 2", "stopped"]);
        world.set_timeout(Some(Duration::from_secs(30)));
        assert_fails(world.shrink_without(&[4]).map(drop), ErrorKind::InvalidArgument, &["rank 4"]);
        let rest = world.shrink_without(&[0]).unwrap();
        assert_eq!(rest.former_ranks(), [1, 2, 3]);
        assert_works(&rest);
        if rest.rank() == 0 {
            signal(pids[0], libc::SIGKILL);
        }
    });
    assert_eq!(survived, [false, true, true, true]);
}

#[test]
fn all_start_afresh_after_a_mismatch() {
    threads(3, |world| {
        world.allreduce(&mut vec![0f32; 1 + world.rank()], Op::Sum).unwrap_err();
        let again = world.shrink().unwrap();
        assert_eq!(again.size(), 3);
        assert_works(&again);
    });
}

#[test]
fn a_survivor_never_shrinks() {
    let done = std::sync::Barrier::new(3);
    threads(3, |world| {
        world.set_timeout(Some(Duration::from_secs(1)));
        let outcome = (world.rank() != 1).then(|| world.shrink().map(drop));
        done.wait();
        outcome.into_iter().for_each(|it| assert_fails(it, ErrorKind::Timeout, &["rank 1 did not shrink"]));
    });
}

#[test]
fn a_replacement_joins() {
    let id = UniqueId::new().unwrap();
    let newcomer = Child::fork(|| {
        move_to_host(3);
        assert_works(&Communicator::join_with(&id, 2, 3, &settings(&[])).unwrap());
    });
    let survived = try_processes(3, &settings(&[]), |world| {
        if world.rank() == 0 {
            die();
        }
        let grown = world.shrink().unwrap().grow(&id, 3).unwrap();
        assert_eq!((grown.rank() + 1, grown.size(), grown.former_ranks()), (world.rank(), 3, &[0, 1][..]));
        assert_works(&grown);
    });
    assert_eq!((survived, newcomer.succeeds()), (vec![false, true, true], true));
}

#[test]
fn growing_fails_and_the_survivors_stay_together() {
    for (victim, timeout) in [(None, 1), (Some(1), 30)] {
        let id = UniqueId::new().unwrap();
        let survived = try_processes(3, &settings(&[]), |world| {
            world.set_timeout(Some(Duration::from_secs(timeout)));
            if victim == Some(world.rank()) {
                std::thread::spawn(|| (sleep(Duration::from_millis(200)), die()));
            }
            let rest = world.grow(&id, 4).unwrap();
            assert_eq!(rest.former_ranks(), Vec::from_iter((0..3).filter(|&rank| Some(rank) != victim)));
            rest.set_timeout(Some(Duration::from_secs(30)));
            assert_works(&rest);
        });
        assert_eq!(survived, [true, victim.is_none(), true]);
    }
}

//! Sends and receives, groups, and communicators shared between threads.

use crate::support::case::Case;
use crate::support::{LENDING, processes, ranks, ranks_with, settings};
use ccl::{Call, Group, Op};
use fastrand::Rng;

pub fn message(from: usize, number: usize, length: usize) -> Vec<u32> {
    (0..length).map(|index| (index * 31 + number * 7 + from) as u32).collect()
}

#[test]
fn receives_before_sends_to_everyone_and_oneself() {
    for (size, lengths) in
        [(1, &[1, 16 << 20, 0][..]), (2, &[1, 16 << 20, 0, 57, 70_000]), (6, &[300_000, 1, 5000])]
    {
        processes(size, |world| {
            let pairs = || {
                (0..size)
                    .flat_map(|peer| lengths.iter().enumerate().map(move |(n, &length)| (peer, n, length)))
            };
            let outgoing: Vec<_> =
                pairs().map(|(to, n, length)| (to, message(world.rank(), n + to, length))).collect();
            let mut incoming: Vec<_> =
                pairs().map(|(from, n, length)| (from, n, vec![0u32; length])).collect();
            let mut group = Group::new();
            incoming
                .iter_mut()
                .for_each(|(from, _, data)| group.add(world, Call::recv(data, *from)).unwrap());
            outgoing.iter().for_each(|(to, data)| group.add(world, Call::send(data, *to)).unwrap());
            group.run().unwrap();
            assert!(
                incoming.iter().all(|(from, n, data)| *data == message(*from, n + world.rank(), data.len()))
            );
        });
    }
}

#[test]
fn many_collectives_on_two_communicators_in_either_order() {
    ranks(3, |parent| {
        let (rank, size) = (parent.rank(), parent.size());
        let worlds = [(); 2].map(|()| parent.split(Some(0), 0).unwrap().unwrap());
        let mut random = Rng::with_seed(3);
        let mut prepare =
            |world| (0..32).map(|_| Case::random(&mut random, size, 2 << 20).prepare(world)).collect();
        let mut trials: Vec<(_, Vec<_>)> = worlds.iter().map(|world| (world, prepare(world))).collect();
        trials.rotate_left(rank % 2);
        let mut group = Group::new();
        for (world, trials) in &mut trials {
            trials.iter_mut().for_each(|trial| group.add(world, trial.call()).unwrap());
        }
        group.run().unwrap();
        trials.iter().for_each(|(world, trials)| trials.iter().for_each(|trial| trial.check(world)));
    });
}

#[test]
fn unreceived_messages_do_not_block_a_collective() {
    ranks(2, |world| {
        let lengths = (0..300).map(|n| [1, 100, 3000][n % 3]).chain([3 << 20]);
        let messages: Vec<_> = lengths.enumerate().map(|(n, length)| message(0, n, length)).collect();
        let mut sums = vec![1; 500_000];
        if world.rank() == 0 {
            let mut group = Group::new();
            messages.iter().for_each(|data| group.add(world, Call::send(data, 1)).unwrap());
            group.add(world, Call::allreduce(&mut sums, Op::Sum)).unwrap();
            group.run().unwrap();
        } else {
            world.allreduce(&mut sums, Op::Sum).unwrap();
            for expected in &messages {
                let mut got = vec![0u32; expected.len()];
                world.recv(&mut got, 0).unwrap();
                assert!(got == *expected);
            }
        }
        assert!(sums.iter().all(|&sum| sum == 2));
    });
}

#[test]
fn one_thread_sends_while_another_receives_and_a_third_reduces() {
    ranks_with(2, &settings(&[LENDING]), |world| {
        let (rank, peer) = (world.rank(), 1 - world.rank());
        let play = |role| {
            let mut random = Rng::with_seed(role as u64 / 2);
            for number in 0..100 {
                let length = 1 << random.usize(..19);
                let mut got = vec![0u32; length];
                match role {
                    0 => world.send(&message(rank, number, length), peer).unwrap(),
                    1 => assert!(world.recv(&mut got, peer).is_ok() && got == message(peer, number, length)),
                    _ => Case::random(&mut random, 2, 1 << 20).run(world),
                }
            }
        };
        std::thread::scope(|scope| (0..3u8).for_each(|role| drop(scope.spawn(move || play(role)))));
    });
}

#[test]
fn a_root_may_run_far_ahead() {
    ranks(3, |world| {
        for number in 0..5000 {
            if number % 1000 == 0 && world.rank() == 2 {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            let mut data = message(world.rank(), number, number % 700);
            world.broadcast(&mut data, 0).unwrap();
            assert!(data == message(0, number, number % 700));
        }
    });
}

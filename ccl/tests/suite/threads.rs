//! Ranks that are threads of one process, and watch each other there.

use crate::groups::message;
use crate::support::threads;
use ccl::{Call, Group};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Rank 1 is outside the library while its messages take all of rank 0's slots.
#[test]
fn an_absent_receiver_does_not_block_another() {
    let released = std::sync::Barrier::new(2);
    threads(3, |world| {
        let (short, long) = (message(0, 0, 1000), message(0, 1, 100_000));
        let receive = |expected: &[u32]| {
            let mut got = vec![0u32; expected.len()];
            world.recv(&mut got, 0).unwrap();
            assert!(got == expected);
        };
        match world.rank() {
            0 => {
                let mut group = Group::new();
                (0..64).for_each(|_| group.add(world, Call::send(&short, 1)).unwrap());
                (0..8).for_each(|_| group.add(world, Call::send(&long, 2)).unwrap());
                group.run().unwrap();
            }
            1 => {
                released.wait();
                (0..64).for_each(|_| receive(&short));
            }
            _ => {
                (0..8).for_each(|_| receive(&long));
                released.wait();
            }
        }
    });
}

/// A waiting collective must set messages aside to see its own, which must not let their sender run away.
#[test]
fn unreceived_messages_take_bounded_memory() {
    const MESSAGES: usize = 2000;
    let sent = AtomicUsize::new(0);
    threads(2, |world| {
        let mut data = vec![1u8; 32 << 10];
        if world.rank() == 0 {
            for _ in 0..MESSAGES {
                world.send(&data, 1).unwrap();
                sent.fetch_add(data.len(), Relaxed);
            }
            return world.barrier().unwrap();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| world.barrier().unwrap());
            std::thread::sleep(Duration::from_secs(2));
            let buffered = sent.load(Relaxed);
            (0..MESSAGES).for_each(|_| world.recv(&mut data, 0).unwrap());
            assert!(buffered < 8 << 20, "{buffered}");
        });
    });
}

/// Their packets alternate on one link, while the receiver takes one message after the other.
#[test]
fn two_threads_send_long_messages_to_one_peer() {
    threads(2, |world| {
        let long = message(0, 0, 8 << 20);
        if world.rank() == 0 {
            return std::thread::scope(|scope| {
                (0..3).for_each(|_| _ = scope.spawn(|| world.send(&long, 1).unwrap()))
            });
        }
        for _ in 0..3 {
            let mut got = vec![0u32; long.len()];
            world.recv(&mut got, 0).unwrap();
            assert!(got == long);
        }
    });
}

//! Senders and receivers that are out of step, with more data between them than any buffer holds.

use crate::groups::message;
use crate::support::{cpu_time, processes, ranks};
use ccl::{Call, Communicator, Group};
use std::thread::sleep;
use std::time::Duration;

fn receive(world: &Communicator, from: usize, number: usize, length: usize) {
    let mut got = vec![0u32; length];
    world.recv(&mut got, from).unwrap();
    assert!(got == message(from, number, length), "message {number}");
}

/// Each flood is more than a receiver holds unasked. The sender then drops its communicator at once.
#[test]
fn a_flood_of_short_sends_meets_a_late_receiver() {
    for (messages, length) in [(40_000, 1), (3000, 1000)] {
        ranks(2, |world| {
            for number in 0..messages {
                if world.rank() == 0 {
                    world.send(&message(0, number, length), 1).unwrap();
                    continue;
                }
                if [0, 1, messages - 200].contains(&number) {
                    sleep(Duration::from_millis(200));
                }
                receive(world, 0, number, length);
            }
        });
    }
}

#[test]
fn both_ranks_send_long_messages_at_once() {
    ranks(2, |world| {
        let peer = 1 - world.rank();
        for length in [3000, 70_000, 2 << 20] {
            let (outgoing, mut incoming) = (message(world.rank(), 0, length), vec![0u32; length]);
            let mut group = Group::new();
            group.add(world, Call::send(&outgoing, peer)).unwrap();
            group.add(world, Call::recv(&mut incoming, peer)).unwrap();
            group.run().unwrap();
            assert!(incoming == message(peer, 0, length));
        }
    });
}

#[test]
fn a_waiting_rank_sleeps() {
    const WAIT: Duration = Duration::from_secs(2);
    processes(2, |world| {
        world.barrier().unwrap();
        sleep(WAIT * world.rank() as u32);
        let before = cpu_time();
        world.barrier().unwrap();
        let used = cpu_time() - before;
        assert!(used < WAIT / 20, "{used:?}");
    });
}

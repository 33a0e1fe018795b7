//! What holds when one side stops calling, or closes.

use crate::packets::{SETTLED, collect, deliver, send};
use crate::process::{Setup, beside_fork, in_each};
use crate::station::{TAG, stations};
use ccl_core::ErrorKind;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::slice;
use std::time::Instant;

#[test]
fn a_forked_child_that_drops_an_endpoint_leaves_the_parents_alone() {
    in_each(Setup::over_tcp(), || {
        let [first, mut second] = stations([TAG; 2]);
        let first = RefCell::new(Some(first));
        let mut exchange = || deliver(first.borrow_mut().as_mut().unwrap(), 1, &mut second, 5000);
        exchange();
        beside_fork(|| (), || drop(first.take()));
        exchange();
    });
}

#[test]
fn completed_sends_arrive_though_the_sender_is_never_called_again() {
    let small = Setup::over_tcp().into_iter().map(Setup::with_small_buffers);
    in_each(Setup::over_tcp().into_iter().chain(small).chain([Setup::provider("shm")]), || {
        for bytes in [40, 1000, 8000, 70_000] {
            let [mut sender, mut receiver] = stations([TAG; 2]);
            deliver(&mut sender, 1, &mut receiver, 40);

            // The receiver is away, so this goes on until every buffer on the way is full.
            let (mut next, mut numbers, mut completed) = (0, HashMap::new(), BTreeSet::new());
            let mut last_completion = Instant::now();
            while last_completion.elapsed() < SETTLED / 4 {
                while let Some(ticket) = send(&mut sender, 1, next, bytes) {
                    numbers.insert(ticket, next);
                    next += 1;
                }
                sender.poll(|_| ());
                for ticket in sender.sent.drain(..) {
                    completed.insert(numbers[&ticket]);
                    last_completion = Instant::now();
                }
            }
            assert!(!completed.is_empty() || bytes > 40);

            let mut arrived = BTreeSet::new();
            while arrived.len() < completed.len() || !completed.is_subset(&arrived) {
                collect(&mut receiver, &mut arrived);
            }
        }
    });
}

#[test]
fn completed_sends_arrive_after_the_sender_has_closed() {
    in_each(Setup::over_tcp(), || {
        for bytes in [40, 5000, 30_000] {
            let [mut sender, mut receiver] = stations([TAG; 2]);
            deliver(&mut sender, 1, &mut receiver, 40);
            for number in 0..14 {
                send(&mut sender, 1, number, bytes).unwrap();
            }
            (0..14).for_each(|_| sender.poll(|_| ()));
            let completed = sender.sent.len();
            assert!(completed == 14 || bytes > 40, "short sends must not wait for the receiver");
            drop(sender);
            let mut arrived = BTreeSet::new();
            while arrived.len() < completed {
                collect(&mut receiver, &mut arrived);
            }
        }
    });
}

#[test]
fn a_send_to_a_rank_that_has_gone_names_it() {
    in_each(Setup::over_tcp().into_iter().chain([Setup::strict()]), || {
        let [mut sender, _, mut receiver] = stations([TAG; 3]);
        deliver(&mut sender, 2, &mut receiver, 40);
        drop(receiver);
        while sender.failures.is_empty() {
            (0..8).for_each(|_| _ = send(&mut sender, 2, 0, 12_000));
            sender.poll(|_| ());
        }
        let error = &sender.failures[0];
        let message = error.to_string();
        let (start, cause) = message.split_once(": ").unwrap();
        assert!(start.starts_with("cannot send to rank 2 through libfabric's "), "{message}");
        assert!(["onnect", "ancel", "pipe"].iter().any(|part| cause.contains(part)), "{message}");
        assert_eq!(start.contains("cxi"), cause.ends_with("(syndrome 4242)"), "{message}");
        assert_eq!(error.kind(), ErrorKind::PeerLost);
    });
}

#[test]
fn a_dropped_endpoint_leaves_its_rooms_alone() {
    in_each(Setup::over_network(), || {
        let [mut sender, mut receiver] = stations([TAG; 2]);
        deliver(&mut sender, 1, &mut receiver, 40);
        receiver.poll(|_| ());
        let memory = receiver.memory.clone();
        drop(receiver);
        // SAFETY: the mapping is alive, and should have no other user.
        let rooms = || unsafe { slice::from_raw_parts(memory[1].as_ptr(), memory[1].len()) }.to_vec();
        let (before, start) = (rooms(), Instant::now());
        while start.elapsed() < SETTLED {
            send(&mut sender, 1, 9, 20_000);
            sender.poll(|_| ());
        }
        assert!(rooms() == before);
    });
}

#[test]
fn descriptors_and_threads_return_to_their_baseline() {
    in_each(Setup::all(), || {
        let cycle = || {
            let [mut first, mut second] = stations([TAG; 2]);
            deliver(&mut first, 1, &mut second, 5000);
            drop((first, second));
            ["fd", "task"].map(|folder| std::fs::read_dir(format!("/proc/self/{folder}")).unwrap().count())
        };
        let baseline = cycle();
        assert_eq!([cycle(), cycle(), cycle()], [baseline; 3]);
    });
}

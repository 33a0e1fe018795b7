//! Packets.

use crate::support::*;
use ccl_core::ErrorKind;
use ccl_transport::fabric::Completion;
use ccl_transport::fabric::mpi::{Comm, Mpi};

fn world() -> Comm {
    Mpi::start().unwrap().duplicate_world().unwrap()
}

#[test]
fn packets_arrive_whole_and_once() {
    on_each_path(3, || exchange(&world(), 0));
}

#[test]
fn a_completed_send_arrives_while_its_sender_is_away() {
    on_each_path(2, || {
        let comm = world();
        let mut station = Station::new(&comm, 8);
        for (round, length) in [40, 1000, 4000, 16_000, 60_000, ROOM].into_iter().enumerate() {
            let (packets, arrived) = (station.endpoint.limits().sends, format!("arrived {round}"));
            if comm.rank() == 0 {
                (0..packets).for_each(|_| station.send(1, vec![round as u8; length]));
                station.flush(0);
                until(|| has_happened(&arrived));
            } else {
                // The sends must back up first.
                std::thread::sleep(std::time::Duration::from_millis(50));
                assert!(station.flush(packets) == vec![vec![round as u8; length]; packets]);
                announce(&arrived);
            }
        }
    });
}

#[test]
fn errors_return_with_the_peer() {
    on_ranks(2, || {
        Program::at_level(3).check("let_polls_fail");
        let comm = world();
        let mut endpoint = comm.endpoint().unwrap();
        expect_error(comm.endpoint(), ErrorKind::InvalidUsage, "only one endpoint");
        let (long, short) = (packet(vec![7; 100].leak(), 3), packet(vec![0; 50].leak(), 5));
        let peer = 1 - comm.rank();
        // SAFETY: the packets are leaked, and left alone.
        unsafe {
            expect_error(endpoint.send(9, long), ErrorKind::System, "send to rank 9");
            assert!(endpoint.receive(short).unwrap() && endpoint.send(peer, long).unwrap());
        }
        let mut completions = Vec::new();
        until(|| endpoint.poll(&mut completions).map(|()| completions.len() == 2).unwrap());
        completions.retain(|it| !matches!(it, Completion::Sent { ticket: 3 }));
        let [Completion::NotReceived { ticket: 5, error }] = &completions[..] else {
            panic!("{completions:?}")
        };
        let text = error.to_string().to_lowercase();
        assert!(text.contains(&format!("from rank {peer}")) && text.contains("truncated"), "{text}");
        Program::load().check("finalize");
    });
}

#[test]
fn dropping_waits_for_no_peer() {
    on_each_path(2, || {
        let comm = world();
        let mut station = Station::new(&comm, 1 - comm.rank());
        if comm.rank() == 0 {
            station.send(1, vec![1; 64 << 20]);
            assert!(!station.endpoint.close());
            drop(comm);
            announce("dropped");
        } else {
            until(|| has_happened("dropped"));
        }
    });
}

#[test]
fn stray_packets_never_reach_a_later_communicator() {
    on_each_path(2, || {
        for round in 0..20 {
            let abandoned = world();
            let mut station = Station::new(&abandoned, 0);
            for length in [40, ROOM] {
                station.send(1 - abandoned.rank(), vec![0xEE; length]);
            }
            drop((abandoned, station));
            exchange(&world(), round);
        }
    });
}

/// MPICH has room for 2048 at once.
#[test]
fn dropped_communicators_are_freed() {
    on_ranks(2, || (0..2200).for_each(|_| assert_eq!(world().size(), 2)));
}

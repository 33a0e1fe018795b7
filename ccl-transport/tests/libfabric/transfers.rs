//! Which packets arrive, and where.

use crate::packets::{SETTLED, collect, deliver, send, sizes};
use crate::process::{Setup, beside_fork, in_each};
use crate::station::{Station, TAG, open, open_with, stations};
use ccl_core::Rank;
use ccl_transport::fabric::Wait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::BTreeSet;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

#[test]
fn processes_exchange_packets_of_all_sizes() {
    let play = |rank: usize, socket: &UnixDatagram| {
        let (opened, mut other) = (open(), [0; 256]);
        socket.send(&opened.addresses()[0]).unwrap();
        let length = socket.recv(&mut other).unwrap();
        let mut station = Station::connect(opened, TAG, vec![vec![other[..length].into()]; 2]).remove(0);
        let sizes = sizes(station.packet_bytes).repeat(3);
        let (mut next, mut arrived) = (0, BTreeSet::new());
        while arrived.len() < sizes.len() || station.sent.len() < sizes.len() {
            while next < sizes.len() && send(&mut station, 1 - rank, next as u32, sizes[next]).is_some() {
                next += 1;
            }
            collect(&mut station, &mut arrived);
            assert_eq!(station.failures, []);
            thread::yield_now();
        }
        // The other may still need this one to acknowledge.
        socket.send(b"done").unwrap();
        socket.set_nonblocking(true).unwrap();
        while socket.recv(&mut other).is_err() {
            collect(&mut station, &mut arrived);
        }
    };
    in_each(Setup::all(), || {
        let (first, second) = UnixDatagram::pair().unwrap();
        beside_fork(|| play(0, &first), || play(1, &second));
    });
}

#[test]
fn threads_flood_each_other() {
    const EACH: u32 = 400;
    in_each(Setup::over_network(), || {
        let finished = &AtomicUsize::new(0);
        let flood = |rank: u32, mut station: Station| {
            let (mut next, mut arrived, mut is_finished) = (0, BTreeSet::new(), false);
            let sizes = [40, 40, 200, 5000, 40, 20_000, 40, 3000, 40, 40, station.packet_bytes];
            while finished.load(Relaxed) < 3 {
                let peer = |next| (rank + 1 + next % 2) as Rank % 3;
                while next < 2 * EACH
                    && send(&mut station, peer(next), rank << 16 | next, sizes[next as usize % 11]).is_some()
                {
                    next += 1;
                }
                collect(&mut station, &mut arrived);
                if !is_finished && [arrived.len(), station.sent.len()] == [2 * EACH as usize; 2] {
                    is_finished = true;
                    finished.fetch_add(1, Relaxed);
                }
                assert!(is_finished || station.failures.is_empty(), "{:?}", station.failures);
                thread::yield_now();
            }
            assert!(arrived.iter().all(|number| ((number >> 16) + 1 + number % 2) % 3 == rank));
            station
        };
        thread::scope(|scope| {
            let threads =
                (0..).zip(stations([TAG; 3])).map(|(rank, it)| scope.spawn(move || flood(rank, it)));
            _ = Vec::from_iter(threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()));
        });
    });
}

#[test]
fn another_communicators_packets_are_never_delivered() {
    in_each(Setup::all(), || {
        let [mut receiver, mut friend, mut stranger] = stations([TAG, TAG, TAG ^ 1]);
        while send(&mut stranger, 0, 1, 40).is_none() {
            stranger.poll(|_| ());
            receiver.poll(|_| ());
        }
        let start = Instant::now();
        while start.elapsed() < SETTLED {
            stranger.poll(|_| ());
            receiver.poll(|_| panic!("a stranger's packet arrived"));
        }
        deliver(&mut friend, 0, &mut receiver, 40);
    });
}

#[test]
fn a_malformed_address_is_an_error() {
    in_each([Setup::default()], || {
        let opened = open();
        let short = opened.addresses()[0][..9].to_vec();
        let mut station = Station::connect(opened, TAG, vec![vec![], vec![short]]).remove(0);
        for rank in 0..2 {
            assert_eq!(send(&mut station, rank, 0, 40), None);
            let message = station.failures[rank].to_string();
            assert!(message.contains(&format!("rank {rank}")) && message.contains("no address"), "{message}");
        }
    });
}

#[test]
fn a_sleeper_is_woken_by_connections_packets_and_acknowledgements() {
    const ROUNDS: usize = 60;
    let play = |rank: usize, mut station: Station| {
        let (mut next, mut arrived, mut sleeps) = (0, BTreeSet::new(), 0);
        let sizes = [40, 20_000, station.packet_bytes];
        loop {
            collect(&mut station, &mut arrived);
            if arrived.len() == ROUNDS && station.sent.len() == ROUNDS {
                return (station, sleeps);
            }
            let is_my_turn = next < ROUNDS && next + rank <= arrived.len();
            if is_my_turn && send(&mut station, 1 - rank, next as u32, sizes[next % 3]).is_some() {
                next += 1;
                continue;
            }
            match station.endpoint.wait() {
                Wait::Busy => (),
                Wait::Nap => thread::yield_now(),
                Wait::Readable(it) => sleeps += poll(&mut [PollFd::new(&it, PollFlags::IN)], None).unwrap(),
            }
        }
    };
    in_each([Setup::provider("tcp")], || {
        let [first, second] = stations([TAG; 2]);
        let other = thread::spawn(move || play(1, second));
        let ((mut station, sleeps), (_second, others_sleeps)) = (play(0, first), other.join().unwrap());
        assert!(sleeps + others_sleeps > 0);

        // With nothing to do, the descriptor becomes quiet.
        let timeout = Timespec::try_from(SETTLED).unwrap();
        while !matches!(station.endpoint.wait(), Wait::Readable(it)
            if poll(&mut [PollFd::new(&it, PollFlags::IN)], Some(&timeout)) == Ok(0))
        {
            station.poll(|_| ());
        }
    });
}

#[test]
fn each_nic_sends_to_the_peers_nic_on_its_subnet() {
    in_each(Setup::over_tcp(), || {
        let variables = [("CCL_ATL_TRANSPORT", "ofi"), ("CCL_MNIC", "global")];
        let opened = [(); 2].map(|()| open_with(&variables).unwrap().unwrap());
        let mut addresses = Vec::from_iter(opened.iter().map(|opened| opened.addresses()));
        addresses[1].reverse();
        let [senders, receivers] = opened.map(|opened| Station::connect(opened, TAG, addresses.clone()));
        assert_eq!(senders.len(), 2);
        for (mut sender, mut receiver) in senders.into_iter().zip(receivers) {
            deliver(&mut sender, 1, &mut receiver, 5000);
        }
    });
}

//! Times a libfabric endpoint alone, between two threads. `docs/libfabric.md` says how to run it.

#[path = "../tests/libfabric/station.rs"]
mod station;

use station::{Station, TAG, open, stations};
use std::thread;
use std::time::Instant;

const TRIALS: usize = 9;

fn main() {
    station::demand_namespace();
    println!("provider {}", open().provider());
    let start = Instant::now();
    let mut pair = stations([TAG; 2]);
    println!("opening again: {:.1} ms", start.elapsed().as_secs_f64() * 1e3 / 2.0);
    for bytes in [40, 4 << 10, 32 << 10, 256 << 10] {
        let seconds = median(&mut pair, 500, |rank, station, count| {
            for _ in 0..count {
                transfer(station, rank, bytes, 1 - rank, rank);
                transfer(station, rank, bytes, rank, 1 - rank);
            }
        });
        println!("{bytes} bytes, one way: {:.2} µs", seconds * 1e6 / 2.0);
    }
    let bytes = 256 << 10;
    let seconds = median(&mut pair, 1000, |rank, station, count| {
        transfer(station, rank, bytes, count * (1 - rank), count * rank);
    });
    println!("{bytes} bytes, streamed: {:.2} GB/s", bytes as f64 / seconds / 1e9);
}

/// The seconds for each of `count` repeats, when both ranks play.
fn median(pair: &mut [Station; 2], count: usize, play: impl Fn(usize, &mut Station, usize) + Sync) -> f64 {
    let [first, second] = pair;
    let mut trials = [(); TRIALS].map(|()| {
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| play(1, second, count));
            play(0, first, count);
        });
        start.elapsed()
    });
    trials.sort();
    trials[TRIALS / 2].as_secs_f64() / count as f64
}

/// Sends and receives so many packets, and waits for all their completions.
fn transfer(station: &mut Station, rank: usize, bytes: usize, sends: usize, receives: usize) {
    let mut started = 0;
    while station.sent.len() < sends || station.received < receives {
        while started < sends && station.send(1 - rank, bytes, |_| ()).is_some() {
            started += 1;
        }
        station.poll(|_| ());
        assert_eq!(station.failures, []);
    }
    station.sent.clear();
    station.received -= receives;
}

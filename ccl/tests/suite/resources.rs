//! What the library takes from the process, and gives back.

use crate::support::{Child, processes, threads};
use ccl::{Communicator, Op};
use std::thread::sleep;
use std::time::Duration;

/// The bytes of this process's mappings of the library's shared memory: all that is mapped, and what is resident.
pub fn shared_memory() -> [usize; 2] {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    ["\nSize:", "\nRss:"].map(|field| {
        let value = |entry: &str| entry.split(field).nth(1)?.split_whitespace().next()?.parse::<usize>().ok();
        maps.split("memfd:ccl-rs").skip(1).map(|entry| value(entry).unwrap() << 10).sum()
    })
}

/// Descriptors, threads and shared memory.
pub fn holdings() -> ([usize; 2], usize) {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    (["/proc/self/fd", "/proc/self/task"].map(count), shared_memory()[0])
}

/// A thread is listed for a moment after it has been joined, so it looks again.
pub fn assert_holdings_return_to((counts, bytes): ([usize; 2], usize)) {
    let is_back =
        |(now, mapped): ([usize; 2], usize)| now[0] <= counts[0] && now[1] <= counts[1] && mapped <= bytes;
    (0..200).take_while(|_| !is_back(holdings())).for_each(|_| sleep(Duration::from_millis(10)));
    assert!(is_back(holdings()), "{:?} became {:?}", (counts, bytes), holdings());
}

/// The first cycle may load libraries, which stay.
fn assert_leaves_nothing(cycles: usize, cycle: impl Fn(usize)) {
    cycle(0);
    sleep(Duration::from_millis(200));
    let before = holdings();
    (0..cycles).for_each(cycle);
    assert_holdings_return_to(before);
}

fn use_and_end(world: &Communicator, cycle: usize) {
    let outcome = world.allreduce(&mut [0f32; 5000], Op::Sum);
    // Another rank's abort may come first.
    if cycle % 3 == 2 { world.abort() } else { outcome.unwrap() }
}

#[test]
fn nothing_is_left_after_many_communicators() {
    let cycles = || assert_leaves_nothing(150, |cycle| drop(threads(2, |world| use_and_end(world, cycle))));
    assert!(Child::fork(cycles).succeeds());
}

#[test]
fn nothing_is_left_after_many_splits() {
    processes(3, |world| {
        let split = |cycle| world.split(Some(0), ((world.rank() + cycle) % 3) as i32).unwrap().unwrap();
        // After these, the parent has all its connections, and each rank has hosted a meeting.
        (0..3).for_each(|cycle| drop(split(cycle)));
        world.alltoall(&mut [0u8; 3]).unwrap();
        assert_leaves_nothing(30, |cycle| use_and_end(&split(cycle), cycle));
        world.barrier().unwrap();
    });
}

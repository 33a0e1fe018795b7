//! Memory that peers read and write directly.

use crate::support::case::Case;
use crate::support::{
    Child, assert_fails, deny_reading_other_processes, processes, ranks, ranks_with, settings, signal,
    threads,
};
use ccl::{Call, Communicator, ErrorKind, Op, SharedBuffer};
use fastrand::Rng;
use std::thread::sleep;
use std::time::Duration;

/// The KiB of arenas that this process has touched: its own and its peers'.
fn resident_kib() -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let resident =
        |entry: &str| entry.split("\nRss:").nth(1)?.split_whitespace().next()?.parse::<usize>().ok();
    maps.split("memfd:ccl-heap").skip(1).filter_map(resident).sum()
}

#[test]
fn every_collective_is_right_on_any_mix_of_memory() {
    for (size, workers) in [(1, "1"), (2, "1"), (3, "2"), (9, "1")] {
        ranks_with(size, &settings(&[("CCL_WORKER_COUNT", workers)]), |world| {
            let (mut common, mut own) = (Rng::with_seed(size as u64), Rng::with_seed(world.rank() as u64));
            let mut shared = SharedBuffer::<u8>::zeroed(5 << 20).unwrap();
            for _ in 0..if size < 9 { 200 } else { 60 } {
                let case = Case::random(&mut common, size, 2 << 20);
                let mut trial =
                    Case { count: case.count.max(common.usize(..20_000 / size)), ..case }.prepare(world);
                if own.u8(..4) == 0 {
                    world.run(trial.call()).unwrap();
                } else {
                    let copy = &mut shared[..trial.memory.len()];
                    copy.copy_from_slice(&trial.memory);
                    // SAFETY: it is a copy of the memory.
                    world.run(unsafe { trial.call_at(copy.as_mut_ptr()) }).unwrap();
                    trial.memory.copy_from_slice(copy);
                }
                trial.check(world);
            }
        });
    }
}

#[test]
fn ranks_point_into_their_neighbours_parts() {
    ranks(4, |world| {
        let (rank, length) = (world.rank(), |rank| 1000 * (rank + 1));
        let (mut shared, mut ordinary) =
            (SharedBuffer::zeroed(length(rank) + 3).unwrap(), vec![0u64; length(rank)]);
        let mut window = world.window(if rank == 2 { &mut ordinary[..] } else { &mut shared[3..] }).unwrap();
        let reachable =
            Vec::from_iter(world.neighbours().iter().copied().filter(|&peer| peer != 2 || rank == 2));
        for peer in 0..4 {
            match window.peer(peer) {
                // SAFETY: each rank writes an element of its own, and none reads before the barrier.
                Ok(part) if part.len() == length(peer) => unsafe { part.cast::<u64>().add(rank).write(7) },
                outcome => {
                    assert_fails(outcome.map(drop), ErrorKind::InvalidUsage, &[&format!("rank {peer}")])
                }
            }
            assert_eq!(window.peer(peer).is_ok(), reachable.contains(&peer));
        }
        assert_fails(window.peer(4).map(drop), ErrorKind::InvalidArgument, &["peer is 4"]);
        world.barrier().unwrap();
        let has_written = |peer| peer == rank || rank != 2 && world.neighbours().contains(&peer);
        assert!((0..4).all(|peer| window[peer] == if has_written(peer) { 7 } else { 0 }));
        world.allreduce(&mut window[10..20], Op::Sum).unwrap();
    });
}

/// Calls until this rank has read its peer's arena, which a first call may not.
fn assert_reads_directly(world: &Communicator, buffer: &mut [f32], calls: usize) {
    buffer.fill(1.0);
    // The peer may not yet have freed an earlier buffer, whose pages would count.
    world.barrier().unwrap();
    let (before, mut sums) = (resident_kib(), vec![0.0; buffer.len()]);
    (0..calls).for_each(|_| world.allreduce((&*buffer, &mut sums), Op::Sum).unwrap());
    assert!(sums.iter().all(|&sum| sum == 2.0));
    assert!(world.neighbours().len() == 1 || resident_kib() >= before + size_of_val(buffer) / 2048);
    world.barrier().unwrap();
}

#[test]
fn buffers_are_read_directly_unregistered_and_after_their_arena_was_replaced() {
    processes(2, |world| {
        deny_reading_other_processes();
        for length in [300_000, 20 << 20, 300_000] {
            assert_reads_directly(world, &mut SharedBuffer::zeroed(length).unwrap(), 3);
        }
    });
}

#[test]
fn a_window_is_mapped_where_peers_may_not_open_each_others_files() {
    processes(2, |world| {
        // SAFETY: these touch no memory. The first fails for any user but root, who alone needs it.
        unsafe {
            libc::setuid(65534);
            assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, 0), 0);
        }
        world.barrier().unwrap();
        let (mut buffer, mut sums) = (SharedBuffer::zeroed(300_000).unwrap(), vec![0.0f32; 300_000]);
        (0..3).for_each(|_| world.allreduce((&buffer, &mut sums), Op::Sum).unwrap());
        let mut window = world.window(&mut buffer).unwrap();
        assert!(world.neighbours().iter().all(|&peer| window.peer(peer).is_ok()));
        assert_reads_directly(world, &mut window, 1);
    });
}

#[test]
fn freeing_gives_everything_back_and_reused_memory_is_zero() {
    let work = || {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let (before, mut random, mut live) = (descriptors(), Rng::with_seed(1), Vec::new());
        for _ in 0..2000 {
            let mut buffer =
                SharedBuffer::<u8>::zeroed(1 << random.usize(..if live.len() < 4 { 23 } else { 15 }))
                    .unwrap();
            assert!(
                buffer.iter().step_by(1000).all(|&byte| byte == 0)
                    && buffer.as_ptr().addr().is_multiple_of(4096)
            );
            buffer.fill(1);
            live.push(buffer);
            live.retain(|_| random.u8(..) > 0);
        }
        assert!(descriptors() <= before + 2 && Child::fork(|| drop(live.pop())).succeeds());
        assert!(live.iter().all(|buffer| buffer.iter().all(|&byte| byte == 1)));
        drop(live);
        assert_eq!((descriptors(), resident_kib()), (before, 0));
        assert_fails(SharedBuffer::<u8>::zeroed(1 << 60).map(drop), ErrorKind::System, &["less memory"]);
        assert_fails(
            SharedBuffer::<u64>::zeroed(1 << 62).map(drop),
            ErrorKind::InvalidArgument,
            &["elements"],
        );
    };
    assert!(Child::fork(work).succeeds());
}

/// Rank 0 lends, aborts and overwrites its input before rank 1 comes to read it.
#[test]
fn a_reader_never_succeeds_with_what_was_written_after_an_abort() {
    let overwritten = std::sync::Barrier::new(2);
    threads(2, |world| {
        let mut buffer = SharedBuffer::<u32>::zeroed(1 << 20).unwrap();
        drop(world.window(&mut buffer).unwrap());
        if world.rank() == 0 {
            // SAFETY: the buffer is left alone until the call has failed.
            let request = unsafe { world.start_borrowed(Call::send(&buffer, 1)) }.unwrap();
            world.abort();
            assert!(request.wait().is_err());
            buffer.fill(1);
        }
        overwritten.wait();
        if world.rank() == 1 {
            assert_fails(world.recv(&mut buffer, 0), ErrorKind::Aborted, &["rank 0"]);
        }
        overwritten.wait();
    });
}

/// Rank 0 gives up at any moment, perhaps with rank 1 stopped in the middle of writing to it, and reuses its output.
#[test]
fn nothing_is_written_after_a_failure() {
    const OWN: u32 = 0xA5A5_A5A5;
    processes(2, |parent| {
        let mut pids = [std::process::id() as i32; 2];
        parent.allgather(&mut pids).unwrap();
        let mut random = Rng::with_seed(3);
        for round in 0..16 {
            let (world, stops) = (parent.split(Some(0), 0).unwrap().unwrap(), round % 2 == 0);
            let [mut input, mut output] = [(); 2].map(|()| SharedBuffer::<u32>::zeroed(1 << 19).unwrap());
            drop(world.window(&mut input).unwrap());
            let delay = Duration::from_micros(random.u64(2000..6000));
            let disturb = || {
                sleep(delay);
                if stops {
                    signal(pids[1], libc::SIGSTOP);
                    sleep(Duration::from_millis(2));
                }
                world.abort();
            };
            std::thread::scope(|scope| {
                let _disturber = (world.rank() == 0).then(|| scope.spawn(disturb));
                let outcome = std::iter::repeat(()).try_for_each(|()| match round % 4 / 2 {
                    0 => world.allreduce((&input, &mut output), Op::Sum),
                    _ => world.alltoall((&input, &mut output)),
                });
                assert_fails(outcome, ErrorKind::Aborted, &["rank 0"]);
                output.fill(OWN);
            });
            if world.rank() == 0 {
                signal(pids[1], libc::SIGCONT);
            }
            parent.barrier().unwrap();
            assert!(output.iter().all(|&element| element == OWN), "round {round}");
        }
    });
}

/// One reader replies and goes on while the root's worker naps, and the other is late.
#[test]
fn a_lender_waits_only_for_the_readers_that_are_left() {
    threads(3, |world| {
        for round in 0..60 {
            let mut buffer = SharedBuffer::<u8>::zeroed(100_000).unwrap();
            drop(world.window(&mut buffer).unwrap());
            if world.rank() == 0 {
                let request = world.start(buffer, |buffer| Call::broadcast(buffer, 0)).unwrap();
                sleep(Duration::from_millis(10));
                request.wait().unwrap();
            } else {
                sleep(Duration::from_micros(4000 * world.rank() as u64 - 20 * round));
                world.broadcast(&mut buffer, 0).unwrap();
            }
        }
    });
}

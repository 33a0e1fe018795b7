//! What the library takes from the process, and gives back.

use crate::support::case::Case;
use crate::support::{Child, processes, threads};
use ccl::{Collective, DataType, Op};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

struct Counting;

thread_local! {
    /// This thread's allocations: how many, and their bytes.
    static ALLOCATED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

fn count(layout: Layout) {
    ALLOCATED.set((ALLOCATED.get().0 + 1, ALLOCATED.get().1 + layout.size()));
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout);
        // SAFETY: likewise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(work: impl FnOnce()) -> (usize, usize) {
    ALLOCATED.set((0, 0));
    work();
    ALLOCATED.get()
}

fn every_collective(count: usize) -> impl Iterator<Item = Case> {
    let collectives = Collective::ALL.iter().filter(|collective| !collective.is_point_to_point());
    collectives.map(move |&collective| Case {
        collective,
        data_type: DataType::Bf16,
        op: Op::Avg,
        root: 1,
        count,
        seed: 1,
    })
}

#[test]
fn a_small_call_allocates_nothing() {
    for size in [2, 5, 10] {
        threads(size, |world| {
            for case in every_collective(3).chain(every_collective(1000)) {
                let mut trial = case.prepare(world);
                // The first call of a kind makes its plan.
                world.run(trial.call()).unwrap();
                for round in 0..20 {
                    world.barrier().unwrap();
                    if round == 10 && world.rank() == 1 {
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    assert_eq!(
                        allocations_in(|| world.run(trial.call()).unwrap()).0,
                        0,
                        "{case:?}, round {round}"
                    );
                }
            }
        });
    }
}

/// The bytes of this process's mappings of the library's shared memory: all that is mapped, and what is resident.
fn shared_memory() -> [usize; 2] {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    ["\nSize:", "\nRss:"].map(|field| {
        let value = |entry: &str| entry.split(field).nth(1)?.split_whitespace().next()?.parse::<usize>().ok();
        maps.split("memfd:ccl-rs").skip(1).map(|entry| value(entry).unwrap() << 10).sum()
    })
}

#[test]
fn memory_is_bounded_whatever_the_message() {
    processes(8, |world| {
        let mut heap = 0;
        for case in every_collective(1 << 20) {
            let mut trial = case.prepare(world);
            heap += allocations_in(|| world.run(trial.call()).unwrap()).1;
            trial.check(world);
        }
        let [mapped, resident] = shared_memory();
        assert!(
            resident > 0 && mapped / 8 + heap < 4 << 20 && resident + heap < 16 << 20,
            "{mapped} {resident} {heap}"
        );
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

#[test]
fn nothing_is_left_after_many_communicators() {
    let cycle = || {
        let open_files = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let before = (open_files(), shared_memory());
        (0..300).for_each(|_| drop(threads(2, |world| world.barrier().unwrap())));
        assert_eq!((open_files(), shared_memory()), before);
    };
    assert!(Child::fork(cycle).succeeds());
}

#[test]
fn a_waiting_rank_sleeps() {
    let cpu_time = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    threads(2, |world| {
        std::thread::sleep(Duration::from_secs(2 * world.rank() as u64));
        let before = cpu_time();
        world.barrier().unwrap();
        assert!(cpu_time() - before < Duration::from_millis(100));
    });
}

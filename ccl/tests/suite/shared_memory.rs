//! What only ranks that share memory do: lend buffers, allocate nothing, and use an id again.

use crate::conformance::run_random;
use crate::resources::shared_memory;
use crate::support::case::Case;
use crate::support::{
    Child, LENDING, assert_fails, deny_reading_other_processes, processes, processes_with, settings, spawn,
    threads, threads_with,
};
use ccl::{Collective, Communicator, DataType, ErrorKind, Op, UniqueId};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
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

#[test]
fn calls_that_lend_and_calls_that_do_not() {
    for size in [1, 2, 3, 9] {
        let id = UniqueId::new().unwrap();
        spawn(size, |rank| {
            // It is each sender's own choice, so ranks need not agree.
            let choice = if rank == 2 { ("CCL_SINGLE_COPY", "off") } else { LENDING };
            run_random(
                &Communicator::join_with(&id, rank, size, &settings(&[choice])).unwrap(),
                500 / size,
                4 << 20,
            );
        });
    }
}

/// Each collective that lends its buffers.
fn run_lending_calls(world: &Communicator) {
    use Collective::*;
    for (seed, collective) in
        (0..).zip([Alltoall, Allgather, Alltoallv, Gather, Scatter, Broadcast].repeat(3))
    {
        Case {
            collective,
            data_type: DataType::I16,
            op: Op::Sum,
            root: seed as usize % 2,
            count: 1_500_001,
            seed,
        }
        .run(world);
    }
}

#[test]
fn reading_other_processes_is_denied_after_joining() {
    for size in [2, 3] {
        processes_with(size, &settings(&[LENDING]), |world| {
            run_lending_calls(world);
            if world.rank() == 1 {
                deny_reading_other_processes();
            }
            run_lending_calls(world);
            // A loan would wait for its receiver, so this shows that rank 0 no longer offers any.
            let mut data = [0u8; 2000];
            if world.rank() == 0 {
                world.send(&data, 1).unwrap();
            }
            world.barrier().unwrap();
            if world.rank() == 1 {
                world.recv(&mut data, 0).unwrap();
            }
        });
    }
}

/// Each rank is process 1 there, so reading "the peer" by its number would read oneself.
#[test]
fn ranks_in_separate_pid_namespaces() {
    assert_eq!(in_pid_namespaces(run_lending_calls), [true; 2]);
}

#[test]
fn a_death_in_another_pid_namespace_is_seen() {
    let work = |world: &Communicator| {
        if world.rank() == 1 {
            // SAFETY: it touches no memory. The first process of a namespace ignores its own SIGKILL.
            unsafe { libc::_exit(1) };
        }
        assert_fails(world.barrier(), ErrorKind::PeerLost, &["rank 1 (pid 1 on", "died"]);
    };
    assert_eq!(in_pid_namespaces(work), [true, false]);
}

/// Returns whether each of two ranks succeeded.
fn in_pid_namespaces(work: impl Fn(&Communicator)) -> [bool; 2] {
    let id = UniqueId::new().unwrap();
    let start = |rank| {
        Child::fork(|| {
            // SAFETY: it touches no memory, and this child has one thread, as a user namespace requires.
            let entered = unsafe {
                libc::unshare(libc::CLONE_NEWPID) == 0
                    || libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWPID) == 0
            };
            assert!(entered, "this test needs root or user namespaces");
            let join = || Communicator::join_with(&id, rank, 2, &settings(&[LENDING])).unwrap();
            assert!(Child::fork(|| work(&join())).succeeds());
        })
    };
    [0, 1].map(start).map(Child::succeeds)
}

#[test]
fn a_buffer_is_not_read_once_its_owner_has_given_up() {
    let gave_up = std::sync::Barrier::new(2);
    threads_with(2, &settings(&[("CCL_TIMEOUT", "1"), LENDING]), |world| {
        let mut data = vec![1u8; 64 << 20];
        if world.rank() == 0 {
            assert_fails(world.send(&data, 1), ErrorKind::Timeout, &["rank 1"]);
            data.fill(2);
        }
        gave_up.wait();
        if world.rank() == 1 {
            assert_fails(world.recv(&mut data, 0), ErrorKind::Timeout, &["rank 1"]);
        }
        gave_up.wait();
    });
}

#[test]
fn two_jobs_at_once_that_each_reuse_their_id() {
    let ids = [(); 2].map(|()| UniqueId::new().unwrap());
    spawn(6, |thread| {
        let job = thread % 2;
        for round in 0..50 {
            let world = Communicator::join_with(&ids[job], thread / 2, 3, &settings(&[])).unwrap();
            let mut sum = [(1000 * job + round) as u32];
            world.allreduce(&mut sum, Op::Sum).unwrap();
            assert_eq!(sum, [3 * (1000 * job + round) as u32]);
        }
    });
}

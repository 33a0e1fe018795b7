//! The threads that asynchronous calls and long messages take.

use crate::resources::{assert_holdings_return_to, holdings};
use crate::support::{Child, assert_fails, cpu_time, processes, processes_with, settings, threads};
use ccl::{Call, Communicator, ErrorKind, Host, Op, UniqueId};
use std::fs;
use std::time::Duration;

/// For each worker of this process, the CPUs that it may run on.
fn workers() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let cpus =
        |status: String| Some(status.split("Cpus_allowed_list:").nth(1)?.split_whitespace().next()?.into());
    let mut workers: Vec<_> = tasks.filter(|status| status.contains("ccl-worker")).filter_map(cpus).collect();
    workers.sort();
    workers
}

fn start_and_wait(world: &Communicator) {
    let request = world.start(vec![1u32; 4 << 20], |data| Call::allreduce(data, Op::Sum)).unwrap();
    assert!(request.wait().unwrap().iter().all(|&sum| sum as usize == world.size()));
}

#[test]
fn each_rank_takes_its_own_cpus_from_the_list() {
    let cpus = Host::detect().cpus;
    let [first, last] = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| cpu.to_string());
    let list = format!("{first},{first},{first}, {last},{last},{last}");
    processes_with(2, &settings(&[("CCL_WORKER_COUNT", "3"), ("CCL_WORKER_AFFINITY", &list)]), |world| {
        // Between hosts each is the first of its own.
        let is_second = world.rank() == 1 && std::env::var("TEST_HOSTS").is_err();
        let expected = vec![if is_second { last.clone() } else { first.clone() }; 3];
        assert!(
            (0..200).any(|_| {
                start_and_wait(world);
                let mut are_bound = [u8::from(workers() == expected)];
                world.allreduce(&mut are_bound, Op::Min).unwrap();
                are_bound == [1]
            }),
            "{:?}",
            workers()
        );
        assert_eq!(Host::detect().cpus, cpus);
    });
}

#[test]
fn a_cpu_that_is_not_allowed_is_an_error_that_lists_those_that_are() {
    let joined = Communicator::join_with(
        &UniqueId::local().unwrap(),
        0,
        1,
        &settings(&[("CCL_WORKER_AFFINITY", "9999")]),
    );
    assert_fails(
        joined.map(drop),
        ErrorKind::InvalidArgument,
        &["CCL_WORKER_AFFINITY", "9999", "allowed CPUs"],
    );
}

#[test]
fn an_idle_worker_uses_no_cpu_and_then_ends() {
    processes(2, |world| {
        start_and_wait(world);
        let before = cpu_time();
        (0..100)
            .take_while(|_| !workers().is_empty())
            .for_each(|_| std::thread::sleep(Duration::from_millis(200)));
        assert!(workers().is_empty() && cpu_time() - before < Duration::from_millis(100));
    });
}

#[test]
fn workers_end_with_their_communicator() {
    let work = || {
        threads(2, start_and_wait);
        let before = holdings();
        (0..10).for_each(|_| drop(threads(2, start_and_wait)));
        assert_eq!(holdings().1, 0);
        assert_holdings_return_to(before);
    };
    assert!(Child::fork(work).succeeds());
}

#[test]
fn a_forked_child_neither_waits_nor_disturbs() {
    processes(2, |world| {
        if world.rank() == 0 {
            let mut request = Some(world.start([0u8], |data| Call::recv(data, 1)).unwrap());
            let in_child = || {
                assert_fails(request.take().unwrap().wait().map(drop), ErrorKind::InvalidUsage, &["forked"])
            };
            assert!(Child::fork(in_child).succeeds());
            world.barrier().unwrap();
            assert_eq!(request.unwrap().wait().unwrap(), [4]);
        } else {
            world.barrier().and_then(|()| world.send(&[4u8], 0)).unwrap();
        }
    });
}

#[test]
fn a_death_fails_a_call_that_is_only_ever_tested() {
    let work = |world: &Communicator| {
        world.barrier().unwrap();
        if world.rank() == 1 {
            crate::support::die();
        }
        let outcome = world.start([0u8], |data| Call::recv(data, ccl::ANY_RANK)).and_then(|request| {
            while !request.test()? {}
            Ok(())
        });
        assert_fails(outcome, ErrorKind::PeerLost, &["rank 1"]);
    };
    assert_eq!(crate::support::try_processes(2, &settings(&[]), work), [true, false]);
}

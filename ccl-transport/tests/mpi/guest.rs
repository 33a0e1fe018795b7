//! Living in a program that has initialised MPI itself.

use crate::support::*;
use ccl_core::ErrorKind::{InvalidArgument, InvalidUsage};
use ccl_transport::fabric::mpi::Mpi;
use std::thread;

fn running() -> &'static Mpi {
    Mpi::running().unwrap().unwrap()
}

fn only_the_main_thread_may_call(level: i32) {
    on_ranks(2, || {
        let program = Program::at_level(level);
        let refusal = "only the thread that initialised MPI";
        thread::spawn(move || expect_error(Mpi::running(), InvalidUsage, refusal)).join().unwrap();
        exchange(&running().duplicate_world().unwrap(), 0);

        let comm = running().duplicate_world().unwrap();
        let mut station = Station::new(&comm, 2);
        let mpi = running();
        let elsewhere = thread::spawn(move || {
            expect_error(mpi.duplicate_world(), InvalidUsage, refusal);
            expect_error(comm.broadcast(&mut [0], 0), InvalidUsage, refusal);
            expect_error(station.endpoint.poll(&mut Vec::new()), InvalidUsage, refusal);
            assert!(!station.endpoint.close());
        });
        elsewhere.join().unwrap();
        program.check("finalize");
    });
}

#[test]
fn thread_single() {
    only_the_main_thread_may_call(0);
}

#[test]
fn thread_funneled() {
    only_the_main_thread_may_call(1);
}

fn threads_exchange_at_once(level: i32) {
    on_ranks(2, || {
        let program = Program::at_level(level);
        let comms = [(); 3].map(|()| running().duplicate_world().unwrap());
        thread::scope(|scope| {
            for (salt, comm) in (0..).zip(comms) {
                scope.spawn(move || exchange(&comm, salt));
            }
        });
        program.check("finalize");
    });
}

#[test]
fn thread_serialized() {
    threads_exchange_at_once(2);
}

#[test]
fn thread_multiple() {
    threads_exchange_at_once(3);
}

#[test]
fn the_programs_messages_and_handlers_are_left_alone() {
    on_ranks(3, || {
        let program = Program::at_level(0);
        program.check("listen_to_all");
        let world = running().duplicate_world().unwrap();
        exchange(&world, 0);
        exchange(&running().subset(&[2, 0, 1], 77).unwrap(), 1);
        program.check("hears_only_its_own");
        program.check("errors_are_fatal");
        drop(world);
        program.check("finalize");
    });
}

#[test]
fn the_programs_communicators_are_duplicated() {
    on_ranks(3, || {
        let program = Program::at_level(0);
        // SAFETY: each is the address of a communicator.
        let duplicate = |name| unsafe { running().duplicate(program.communicator(name)) };
        let half = duplicate("half").unwrap();
        assert_eq!((half.rank(), half.size()), [(1, 2), (0, 1), (0, 2)][running().world().0]);
        exchange(&half, 0);
        expect_error(duplicate("null_communicator"), InvalidArgument, "MPI_COMM_NULL");
        expect_error(duplicate("intercommunicator"), InvalidArgument, "intercommunicator");
        // SAFETY: null is refused.
        expect_error(unsafe { running().duplicate(std::ptr::null()) }, InvalidArgument, "NULL");
        program.check("finalize");
    });
}

#[test]
fn use_after_finalize_is_an_error() {
    on_ranks(2, || {
        let program = Program::load();
        assert!(Mpi::is_loaded() && Mpi::running().unwrap().is_none());
        Program::at_level(3);
        let mpi = Mpi::start().unwrap();
        let comm = mpi.duplicate_world().unwrap();
        let mut station = Station::new(&comm, 1);
        (0..3).for_each(|_| station.send(1 - comm.rank(), vec![1; ROOM]));
        program.check("finalize");

        let refusal = "after MPI_Finalize";
        assert!(Mpi::running().unwrap().is_none());
        expect_error(Mpi::start(), InvalidUsage, refusal);
        expect_error(mpi.duplicate_world(), InvalidUsage, refusal);
        expect_error(comm.broadcast(&mut [0], 0), InvalidUsage, refusal);
        expect_error(station.endpoint.poll(&mut Vec::new()), InvalidUsage, refusal);
        assert!(station.endpoint.close());
    });
}

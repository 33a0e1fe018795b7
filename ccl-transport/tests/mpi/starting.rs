//! Finding, starting and ending MPI.

use crate::support::*;
use ccl_core::ErrorKind::{InvalidArgument, InvalidUsage, System};
use ccl_transport::fabric::mpi::Mpi;

#[test]
fn the_launchers_mpi_is_started_and_finalized() {
    on_ranks(3, || {
        assert!(!Mpi::is_loaded() && Mpi::running().unwrap().is_none());
        let mpi = Mpi::start().unwrap();
        assert!(std::ptr::eq(mpi, Mpi::running().unwrap().unwrap()));
        assert!(mpi.version().contains("MPI") && !mpi.version().contains('\n'));
        let comm = mpi.duplicate_world().unwrap();
        assert_eq!([mpi.world(), (comm.rank(), comm.size())], [(comm.rank(), 3); 2]);
        let mut bytes = [comm.rank() as u8; 5];
        comm.broadcast(&mut bytes, 2).unwrap();
        assert_eq!(bytes, [2; 5]);
        // A launcher fails a job that ends without `MPI_Finalize`, which must cope with what is still open.
        std::mem::forget((Station::new(&comm, 8), comm));
    });
}

#[test]
fn a_subset_involves_only_its_ranks() {
    on_ranks(3, || {
        let mpi = Mpi::start().unwrap();
        let (rank, _) = mpi.world();
        expect_error(mpi.subset(&[rank, 3], 0), InvalidArgument, "has rank 3");
        expect_error(mpi.subset(&[rank, rank], 0), InvalidArgument, "twice");
        expect_error(mpi.subset(&[], 0), InvalidArgument, "lacks the caller");
        if rank == 1 {
            return until(|| has_happened("done"));
        }
        let comm = mpi.subset(&[2, 0], u32::MAX).unwrap();
        assert_eq!((comm.rank(), comm.size()), (1 - rank / 2, 2));
        exchange(&comm, 0);
        announce("done");
    });
}

#[test]
fn a_failing_rank_ends_the_job() {
    let output = launch("MPI_TEST_LAUNCHER", 2, &[], || {
        let comm = Mpi::start().unwrap().duplicate_world().unwrap();
        match comm.rank() {
            0 => std::process::exit(3),
            _ => _ = comm.broadcast(&mut [0], 0),
        }
    });
    // `timeout` gives 124.
    assert!(output.is_none_or(|output| !matches!(output.status.code(), Some(0 | 124) | None)));
}

#[test]
fn a_forked_child_leaves_mpi_alone() {
    on_ranks(2, || {
        let comm = Mpi::start().unwrap().duplicate_world().unwrap();
        let mut status = -1;
        // SAFETY: the child only makes one call, and exits.
        unsafe {
            match libc::fork() {
                0 => libc::exit(comm.broadcast(&mut [0], 0).is_ok().into()),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
        exchange(&comm, 0);
    });
}

#[test]
fn another_mpis_launcher_is_noticed() {
    let output = launch("MPI_TEST_OTHER_LAUNCHER", 2, &[], || {
        Program::load();
        expect_error(Mpi::start(), InvalidUsage, "the launcher started 2 ranks");
        // MPICH ends the process here. The others make a world of one rank.
        if !setting("MPI_TEST_PREFIX").ends_with("mpich") {
            let program = Program::at_level(0);
            expect_error(Mpi::running(), InvalidUsage, "the launcher started 2 ranks");
            program.check("finalize");
        }
    });
    expect_success(2, output);
}

#[test]
fn a_missing_plug_in_is_named() {
    let output = launch("MPI_TEST_LAUNCHER", 1, &[("CCL_ROOT", "/nowhere")], || {
        let program = Program::at_level(0);
        expect_error(Mpi::running(), System, "there is no /nowhere/lib/ccl/libccl-");
        program.check("finalize");
    });
    expect_success(1, output);
}

#[test]
fn a_bad_library_path_is_named() {
    let output = launch("MPI_TEST_LAUNCHER", 1, &[("CCL_MPI_LIBRARY_PATH", "/nowhere/libmpi.so")], || {
        expect_error(Mpi::start(), InvalidArgument, "CCL_MPI_LIBRARY_PATH: /nowhere/libmpi.so");
    });
    expect_success(1, output);
}

#[test]
fn plug_ins_are_found_beside_an_installed_program() {
    let body = || assert_eq!(Mpi::start().unwrap().world().1, 2);
    if std::env::var_os("CCL_ROOT").is_some_and(|root| root.is_empty()) {
        return body();
    }
    let prefix = tempfile::tempdir().unwrap();
    let program = prefix.path().join("bin/ccl");
    std::fs::create_dir(prefix.path().join("bin")).unwrap();
    std::os::unix::fs::symlink(setting("CCL_ROOT") + "/lib", prefix.path().join("lib")).unwrap();
    // A copy made by this process could still be open in another test's child, and so be busy.
    let copy = std::process::Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&program).status();
    assert!(copy.unwrap().success());
    expect_success(2, Some(run_ranks("MPI_TEST_LAUNCHER", 2, &program, &[("CCL_ROOT", "")])));
}

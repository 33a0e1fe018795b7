use crate::harness::{Running, script, state, wait_until};
use nix::pty::openpty;
use nix::sys::signal::Signal::*;
use nix::sys::signal::{SigHandler, killpg, signal};
use nix::unistd::setsid;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

nix::ioctl_write_int_bad!(take_controlling_terminal, nix::libc::TIOCSCTTY);

/// Two ranks that run `first`, then print the name of each signal that they get, and end on SIGUSR2.
fn listeners(first: &str) -> Command {
    let traps = "for name in INT TERM HUP QUIT USR1; do trap \"echo SIG$name\" $name; done";
    let idle = "exec 3<> <(:); echo ready; while :; do read -t 0.02 -u 3; done";
    let mut command = script("-n 2", &format!("{traps}; trap 'echo SIGUSR2; exit 0' USR2; {first} {idle}"));
    // A shell cannot trap what it inherits as ignored, as it does if the tests run in the background.
    // SAFETY: the default action runs no handler, and setting it is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            Ok([SIGINT, SIGHUP, SIGQUIT]
                .into_iter()
                .try_for_each(|name| signal(name, SigHandler::SigDfl).map(drop))?)
        })
    };
    command
}

/// Any signal that came twice shows here.
fn assert_no_more_signals(job: Running) {
    job.signal(SIGUSR2);
    assert_eq!(job.finish().success(), ["SIGUSR2"; 2]);
}

#[test]
fn signals_to_the_launcher_or_its_group_reach_each_rank_once() {
    let job = Running::start(listeners("").process_group(0));
    assert_eq!(job.lines(2), ["ready"; 2]);
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1] {
        job.signal(signal);
        assert_eq!(job.lines(2), [signal.as_str(); 2]);
        killpg(job.pid(), signal).unwrap();
        assert_eq!(job.lines(2), [signal.as_str(); 2]);
    }
    assert_no_more_signals(job);
}

#[test]
fn rank_0_reads_a_terminal_whose_ctrl_c_reaches_each_rank_once() {
    let terminal = openpty(None, None).unwrap();
    let mut command = listeners("read line; echo $RANK:$line;");
    // SAFETY: both are system calls, which are safe between fork and exec, and descriptor 0 is the terminal.
    unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| take_controlling_terminal(0, 0)).map(drop)?)) };
    let (job, mut keyboard) = (Running::start(command.stdin(terminal.slave)), File::from(terminal.master));
    keyboard.write_all(b"typed\n").unwrap();
    assert_eq!(job.lines(4), ["0:typed", "1:", "ready", "ready"]);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(job.lines(2), ["SIGINT"; 2]);
    assert_no_more_signals(job);
}

#[test]
fn a_rank_that_is_cleaning_up_is_not_asked_again() {
    let job = Running::start(&mut listeners("[ $RANK = 1 ] && trap - TERM;"));
    assert_eq!(job.lines(2), ["ready"; 2]);
    job.signal(SIGTERM);
    let ended = job.finish();
    ended.assert_failure(143, &["rank 1", "SIGTERM"]);
    assert_eq!(ended.stdout, ["SIGTERM"]);
}

#[test]
fn the_whole_job_is_suspended_and_resumed() {
    let job = Running::start(&mut script("-n 2", "echo $$; exec sleep 100"));
    let pids = [job.lines(2), vec![job.pid().to_string()]].concat();
    for (signal, wanted) in [(SIGTSTP, 'T'), (SIGCONT, 'S')] {
        job.signal(signal);
        wait_until("all have changed state", || pids.iter().all(|pid| state(pid) == Some(wanted)));
    }
    job.signal(SIGTERM);
    job.finish().assert_failure(143, &["SIGTERM"]);
}

#[test]
fn ranks_do_not_outlive_a_killed_launcher() {
    let job = Running::start(&mut script("-n 3", "trap '' TERM HUP; echo $$; exec sleep 100"));
    let ranks = job.lines(3);
    assert!(ranks.iter().all(|rank| state(rank).is_some()));
    job.signal(SIGKILL);
    wait_until("the ranks end", || ranks.iter().all(|rank| state(rank).is_none()));
}

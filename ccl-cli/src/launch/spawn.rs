//! Starting one rank.
//!
//! Each rank leads a process group of its own. So a signal to the launcher's group, such as a terminal's Ctrl-C,
//! reaches it only once, through the launcher, and its children can be stopped with it.

use ccl::Rank;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpid, getppid};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

nix::ioctl_none_bad!(give_up_controlling_terminal, nix::libc::TIOCNOTTY);

/// The caller must reap the process.
pub fn rank(
    command: &[OsString],
    rank: Rank,
    variables: Vec<(&str, String)>,
    cpus: Option<&[usize]>,
    signal_mask: SigSet,
) -> io::Result<Pid> {
    let (launcher, affinity, terminal) = (getpid(), cpus.and_then(cpu_set), File::open("/dev/tty").ok());
    let prepare = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != launcher {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if let Some(terminal) = &terminal {
            // The kernel would stop a rank that read its controlling terminal from outside the foreground group.
            // A new session would also avoid that, but may be scheduled as a separate group.
            // SAFETY: the descriptor is open, and the request takes no argument.
            _ = unsafe { give_up_controlling_terminal(terminal.as_raw_fd()) };
        }
        if let Some(affinity) = &affinity {
            // Binding only adds speed, so a sandbox that forbids it must not fail the job.
            _ = sched_setaffinity(Pid::from_raw(0), affinity);
        }
        Ok(signal_mask.thread_set_mask()?)
    };
    let mut process = Command::new(&command[0]);
    process.args(&command[1..]).envs(variables).process_group(0);
    process.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    // SAFETY: `prepare` makes only system calls, which are safe between fork and exec.
    unsafe { process.pre_exec(prepare) };
    Ok(Pid::from_raw(process.spawn()?.id() as i32))
}

fn cpu_set(cpus: &[usize]) -> Option<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu)).ok().map(|()| set)
}

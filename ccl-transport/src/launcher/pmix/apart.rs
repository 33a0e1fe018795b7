//! Two ways to run libpmix's calls, which block, under a deadline. Servers may ignore PMIx's own timeouts.

use crate::launcher::deadline::Deadline;
use crate::launcher::wire::Wire;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::{io, panic, thread};

/// At the deadline the thread is left behind.
pub fn on_thread<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().name("ccl-pmix".into()).spawn(move || _ = sender.send(work()))?;
    receiver.recv_timeout(deadline.time_left()?).map_err(io::Error::other)?
}

/// Leaves no trace of the work in this process. At the deadline the child is killed.
pub fn in_child(deadline: Deadline, work: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
    let (near, far) = UnixStream::pair().map(|(near, far)| (Wire(near.into()), Wire(far.into())))?;
    // SAFETY: the child runs only `work`, and then ends without unwinding or exit handlers. The C library keeps
    // its allocator and loader usable there. Any other lock that was held at the fork ends in the deadline.
    let child = match unsafe { libc::fork() } {
        0 => {
            _ = panic::catch_unwind(panic::AssertUnwindSafe(|| report(&far, work(), deadline)));
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(0) }
        }
        child => Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?,
    };
    drop(far);
    let outcome = read_report(&near, deadline);
    if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
        _ = kill_process(child, Signal::KILL);
    }
    // The program may have reaped it.
    _ = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    outcome
}

fn report(wire: &Wire, outcome: io::Result<String>, deadline: Deadline) -> io::Result<()> {
    let is_ok = u8::from(outcome.is_ok());
    let text = outcome.unwrap_or_else(|error| error.to_string());
    let length = u16::try_from(text.len()).map_err(io::Error::other)?;
    wire.send(&[&[is_ok][..], &length.to_ne_bytes(), text.as_bytes()].concat(), deadline)
}

fn read_report(wire: &Wire, deadline: Deadline) -> io::Result<String> {
    let [is_ok] = wire.receive(deadline)?;
    let text = wire.receive_text(u16::from_ne_bytes(wire.receive(deadline)?).into(), deadline)?;
    if is_ok == 1 { Ok(text) } else { Err(io::Error::other(text)) }
}

//! A child process that holds a PMIx session for its parent, and so leaves the parent's libpmix untouched.
//!
//! The session lasts until the parent exits, because servers leave a rank out of fences once a session of that
//! rank has ended.

use crate::launcher::deadline::Deadline;
use crate::launcher::wire::Wire;
use rustix::process::{Pid, WaitOptions, waitpid};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, io, panic};

const TIME_TO_END: Duration = Duration::from_secs(5);

pub struct Deputy {
    wire: Wire,
    process: Pid,
}

impl Deputy {
    /// The child calls `answer` with each request, and `finish` once the parent has dismissed it or is gone.
    pub fn start(
        answer: impl FnMut(String) -> io::Result<String>,
        finish: impl FnOnce(),
    ) -> io::Result<Self> {
        let (wire, far) = UnixStream::pair().map(|(near, far)| (Wire(near.into()), Wire(far.into())))?;
        // SAFETY: the child runs only the lines below, and then ends without unwinding or exit handlers. The C
        // library keeps its allocator and loader usable there. Any other lock that was held ends in a deadline.
        match unsafe { libc::fork() } {
            0 => {
                _ = panic::catch_unwind(panic::AssertUnwindSafe(|| {
                    // SAFETY: nothing that owns another descriptor runs in this process again.
                    unsafe { close_all_but(&far) };
                    _ = serve(&far, answer);
                    finish();
                }));
                // SAFETY: it has no preconditions.
                unsafe { libc::_exit(0) }
            }
            child => {
                Ok(Self { process: Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?, wire })
            }
        }
    }

    pub fn ask(&self, request: String, deadline: Deadline) -> io::Result<String> {
        send(&self.wire, Ok(request), deadline)?;
        receive(&self.wire, deadline)
    }

    /// Waits for the child to end.
    pub fn dismiss(&self) {
        let deadline = Deadline::after(TIME_TO_END);
        _ = rustix::net::shutdown(&self.wire.0, rustix::net::Shutdown::Write);
        _ = receive(&self.wire, deadline);
        if deadline.time_left().is_ok() {
            _ = waitpid(Some(self.process), WaitOptions::empty());
        }
    }
}

/// Copies here would keep the program's pipes and connections open. The standard streams stay.
///
/// # Safety
/// Their owners must never use them again.
unsafe fn close_all_but(kept: &Wire) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|&number| number > 2 && number != kept.0.as_raw_fd()) {
        // SAFETY: as the caller promises.
        unsafe { libc::close(number) };
    }
}

fn serve(wire: &Wire, mut answer: impl FnMut(String) -> io::Result<String>) -> io::Result<()> {
    let never = Deadline::after(Duration::MAX);
    loop {
        send(wire, answer(receive(wire, never)?), never)?;
    }
}

fn send(wire: &Wire, outcome: io::Result<String>, deadline: Deadline) -> io::Result<()> {
    let is_ok = u8::from(outcome.is_ok());
    let text = outcome.unwrap_or_else(|error| error.to_string());
    let length = u16::try_from(text.len()).map_err(io::Error::other)?;
    wire.send(&[&[is_ok][..], &length.to_ne_bytes(), text.as_bytes()].concat(), deadline)
}

fn receive(wire: &Wire, deadline: Deadline) -> io::Result<String> {
    let [is_ok] = wire.receive(deadline)?;
    let text = wire.receive_text(u16::from_ne_bytes(wire.receive(deadline)?).into(), deadline)?;
    if is_ok == 1 { Ok(text) } else { Err(io::Error::other(text)) }
}

//! The launcher's signals, read as events.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::os::fd::AsFd;
use std::time::Instant;

const INTERCEPTED: [Signal; 10] =
    [SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH];

/// Signals are blocked and not handled, so that ranks inherit what the launcher's parent ignores, as under `nohup`.
pub struct Signals {
    queue: SignalFd,
    original_mask: SigSet,
}

impl Signals {
    /// Any other thread of the process must block all signals.
    pub fn intercept() -> nix::Result<Self> {
        // SAFETY: the default action runs no handler. An inherited "ignore" would discard the ranks' exit codes.
        unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
        let intercepted = SigSet::from_iter(INTERCEPTED);
        let original_mask = intercepted.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let queue = SignalFd::with_flags(&intercepted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { queue, original_mask })
    }

    pub fn original_mask(&self) -> SigSet {
        self.original_mask
    }

    /// The next signal and its sender, or `None` once the deadline has passed.
    pub fn next(&self, deadline: Option<Instant>) -> nix::Result<Option<(Signal, Pid)>> {
        loop {
            if let Some(event) = self.queue.read_signal()? {
                return Ok(Some((
                    Signal::try_from(event.ssi_signo as i32)?,
                    Pid::from_raw(event.ssi_pid as i32),
                )));
            }
            let timeout = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                None => PollTimeout::NONE,
                Some(left) if left.as_millis() == 0 => return Ok(None),
                Some(left) => left.try_into().unwrap_or(PollTimeout::MAX),
            };
            match poll(&mut [PollFd::new(self.queue.as_fd(), PollFlags::POLLIN)], timeout) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

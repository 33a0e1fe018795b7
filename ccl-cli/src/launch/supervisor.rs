//! Watching the ranks: passing signals on, finding the first failure, and stopping the rest.

use super::failure::Failure;
use super::signals::Signals;
use ccl::Rank;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{kill, killpg, raise};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// A crashed rank's sockets close before its parent is told, so a rank that it brings down can be reported up to
/// this much sooner.
const CRASH_DELAY: Duration = Duration::from_millis(50);
/// How long to wait for killed processes, which may be stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(5);

pub struct Supervisor {
    running: HashMap<Pid, Rank>,
    /// The ranks' process groups that still have members. An empty group's id may be reused.
    groups: Vec<Pid>,
    /// In the order that they were seen.
    failures: Vec<Failure>,
    /// When a signal that asks a program to end was last passed on.
    asked_to_end: Option<Instant>,
    grace: Duration,
}

impl Supervisor {
    pub fn new(grace: Duration) -> Self {
        // Adopting the ranks' orphans tells us when a group empties. Without it, `stop` waits out its deadlines.
        _ = prctl::set_child_subreaper(true);
        Self { running: HashMap::new(), groups: Vec::new(), failures: Vec::new(), asked_to_end: None, grace }
    }

    pub fn add(&mut self, rank: Rank, pid: Pid) {
        self.running.insert(pid, rank);
        self.groups.push(pid);
    }

    /// Waits until every rank has succeeded, or one has failed.
    pub fn wait(&mut self, signals: &Signals) -> nix::Result<Option<Failure>> {
        self.serve(signals, None, |job| job.running.is_empty() || !job.failures.is_empty())?;
        let crash = |job: &Self| job.failures.iter().copied().find(Failure::is_crash);
        self.serve(signals, Some(CRASH_DELAY), |job| job.running.is_empty() || crash(job).is_some())?;
        Ok(crash(self).or(self.failures.first().copied()))
    }

    /// Waits until every rank has ended, and reports each failure as it comes. Ranks that signals killed don't fail
    /// the job if all others succeeded, and there are some.
    pub fn wait_for_all(
        &mut self,
        signals: &Signals,
        report: impl Fn(Failure),
    ) -> nix::Result<Option<Failure>> {
        let ranks = self.running.len();
        while !self.running.is_empty() {
            let reported = self.failures.len();
            self.serve(signals, None, |job| job.running.is_empty() || job.failures.len() > reported)?;
            self.failures[reported..].iter().copied().for_each(&report);
        }
        let exit = self.failures.iter().find(|failure| failure.status.signal().is_none());
        Ok(exit.or(self.failures.first().filter(|_| self.failures.len() == ranks)).copied())
    }

    /// Ends the ranks and their children.
    pub fn stop(&mut self, signals: &Signals) -> nix::Result<()> {
        // A second request would cut short the clean-up that the first began.
        if self.asked_to_end.is_none_or(|asked| asked.elapsed() > self.grace) {
            self.signal_groups(SIGTERM);
        }
        self.signal_groups(SIGCONT);
        self.serve(signals, Some(self.grace), |job| job.groups.is_empty())?;
        self.signal_groups(SIGKILL);
        self.serve(signals, Some(KILL_WAIT), |job| job.groups.is_empty())
    }

    /// Handles signals until `done`, or for at most `limit`.
    fn serve(
        &mut self,
        signals: &Signals,
        limit: Option<Duration>,
        done: impl Fn(&Self) -> bool,
    ) -> nix::Result<()> {
        let deadline = limit.map(|limit| Instant::now() + limit);
        while !done(self) {
            match signals.next(deadline)? {
                Some((SIGCHLD, child)) => self.reap(child),
                Some((signal, _)) => self.forward(signal)?,
                None => break,
            }
        }
        Ok(())
    }

    fn forward(&mut self, signal: Signal) -> nix::Result<()> {
        match signal {
            // These mean something to the program alone, and would kill its helpers.
            SIGUSR1 | SIGUSR2 => self.running.keys().for_each(|&pid| _ = kill(pid, signal)),
            _ => self.signal_groups(signal),
        }
        match signal {
            SIGINT | SIGTERM | SIGHUP | SIGQUIT => self.asked_to_end = Some(Instant::now()),
            SIGTSTP => raise(SIGSTOP)?,
            _ => {}
        }
        Ok(())
    }

    fn signal_groups(&self, signal: Signal) {
        self.groups.iter().for_each(|&group| _ = killpg(group, signal));
    }

    /// Several children's SIGCHLDs merge into the one from `first`, so that child ended before the others.
    fn reap(&mut self, first: Pid) {
        let others = std::iter::from_fn(|| try_wait(Pid::from_raw(-1)));
        for (pid, status) in try_wait(first).into_iter().chain(others) {
            if let Some(rank) = self.running.remove(&pid).filter(|_| !status.success()) {
                self.failures.push(Failure { rank, pid, status });
            }
        }
        self.groups.retain(|&group| self.running.contains_key(&group) || killpg(group, None).is_ok());
    }
}

/// `nix`'s own `waitpid` loses a child that a real-time signal killed.
fn try_wait(child: Pid) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is valid for writing.
    let pid = unsafe { libc::waitpid(child.as_raw(), &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

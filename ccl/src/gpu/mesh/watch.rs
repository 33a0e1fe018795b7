//! Releasing kernels that wait for what will never come, and turning their reports into errors.
//!
//! The host doesn't see a graph being replayed, so a thread looks at the kernels' status ten times a second.

use super::background::Background;
use crate::executor::{Executor, faults};
use crate::gpu::{destroyed_during, overlapped};
use ccl_core::{Error, ErrorKind, LogLevel, RankList, Result};
use ccl_device::gpu::{Cause, Monitor, Report};
use ccl_transport::{PeerState, TICK, WARN_AFTER};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

pub struct Watchdog {
    watched: Watched,
    _thread: Background,
}

#[derive(Clone)]
struct Watched {
    executor: Arc<Executor>,
    monitor: Arc<Monitor>,
}

impl Watchdog {
    pub fn start(executor: Arc<Executor>, monitor: Arc<Monitor>) -> Result<Self> {
        let watched = Watched { executor, monitor };
        let for_thread = watched.clone();
        let thread = Background::start("ccl-gpu-watch", move |shift| for_thread.watch(|| shift.pause(TICK)))?;
        Ok(Self { watched, _thread: thread })
    }

    pub fn monitor(&self) -> &Monitor {
        &self.watched.monitor
    }

    pub fn collect_report(&self) {
        self.watched.collect_report();
    }
}

impl Watched {
    fn watch(&self, mut tick: impl FnMut() -> bool) {
        let Self { executor, monitor } = self;
        let (mut waits, mut since, mut has_warned) = (BTreeSet::new(), Instant::now(), false);
        while tick() {
            self.collect_report();
            if executor.has_failed() {
                return monitor.stop();
            }
            let now: BTreeSet<_> = monitor.waiting().collect();
            if now.is_empty() || now != waits {
                (waits, since, has_warned) = (now, Instant::now(), false);
            }
            let mut awaited: Vec<_> = waits.iter().map(|&(peer, _)| peer).collect();
            awaited.dedup();
            if !awaited.is_empty() {
                executor.roster.call_roll(TICK / 2);
            }
            for &peer in &awaited {
                if !matches!(executor.roster.state(peer, true), PeerState::Present(_)) {
                    monitor.mark_gone(peer);
                }
            }
            let (waited, rank) = (since.elapsed(), executor.rank);
            let report =
                || format!("rank {rank}'s GPU has waited {waited:.1?} for {}", RankList(awaited.clone()));
            if !awaited.is_empty() && executor.timeout().is_some_and(|timeout| waited >= timeout) {
                executor.fail(Error::new(ErrorKind::Timeout, report()));
            } else if waited >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) {
                executor.log.write(LogLevel::Warn, report());
            }
        }
    }

    fn collect_report(&self) {
        if let Some(report) = self.monitor.report().filter(|_| !self.executor.has_failed()) {
            self.executor.fail(self.explain(report));
        }
    }

    fn explain(&self, Report { cause, peer, call, signature }: Report) -> Error {
        let rank = self.executor.rank;
        let call = if call == 0 { "a GPU call".into() } else { format!("GPU call {call}") };
        let lost = |how| faults::lost(how, rank, &call);
        match cause {
            Cause::Mismatch(theirs) if theirs == signature => Error::new(
                ErrorKind::Mismatch,
                format!("rank {rank} and rank {peer} differed before {call}, {signature}"),
            ),
            Cause::Mismatch(theirs) => Error::new(
                ErrorKind::Mismatch,
                format!("{call} differs: rank {rank} called {signature}, but rank {peer} called {theirs}"),
            ),
            Cause::Overlap => overlapped(&self.executor),
            Cause::Stopped => destroyed_during(&self.executor, &call),
            Cause::PeerGone | Cause::PeerFailed => {
                // A peer's kernel tells this one before the peer's host has said why.
                let started = Instant::now();
                loop {
                    self.executor.roster.call_roll(TICK / 10);
                    match self.executor.roster.state(peer, true) {
                        PeerState::Failed(error) => return error,
                        PeerState::Gone(how) => return lost(how),
                        PeerState::Present(_) if started.elapsed() > 5 * TICK => {
                            return lost(format!("rank {peer} gave up"));
                        }
                        PeerState::Present(_) => thread::sleep(Duration::from_millis(1)),
                    }
                }
            }
        }
    }
}

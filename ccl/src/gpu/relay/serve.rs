//! The thread that waits for letters, and carries them out.

use super::lane::Lane;
use super::staging::Staging;
use super::{Shared, letter};
use crate::executor::{Until, drive};
use crate::gpu::destroyed_during;
use ccl_core::{Error, ErrorKind, Result};
use ccl_device::gpu::{Porter, Queue};
use ccl_transport::{Backoff, TICK};
use std::collections::{BTreeMap, VecDeque};
use std::iter::once;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

/// Nothing wakes the thread when a stream comes to a letter. It looks this often for one that is expected.
const NAP: Duration = Duration::from_micros(20);
/// Otherwise a sleep takes this share of the wait so far, up to a limit.
const SLEEP_DIVISOR: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Runs until the kernels are stopped or the communicator fails.
pub fn run(shared: &Shared, mut porter: Porter, staging: &Staging) -> Porter {
    let Shared { owner, carrier, switch, .. } = shared;
    // These outlive a failure, which is what ends their calls.
    let mut lanes = Vec::new();
    let serve_all = AssertUnwindSafe(|| {
        while let Some(letter) = shared.await_letter(&mut porter)? {
            lanes = shared.lanes(&letter, staging, porter.staging().addr());
            shared.carry_out(&mut lanes, &mut porter, staging)?;
            porter.let_go();
        }
        Ok(())
    });
    let panicked =
        |_| Err(Error::new(ErrorKind::PeerLost, format_args!("rank {} panicked in a call", owner.rank)));
    // A stream must not go on before the communicator can say why.
    if let Err(error) = catch_unwind(serve_all).unwrap_or_else(panicked) {
        owner.fail(carrier.executor.fail(error));
    }
    switch.stop();
    porter
}

impl Shared {
    /// Returns whether the kernels have been stopped with no failure, as when the communicator is dropped.
    fn check(&self) -> Result<bool> {
        // A failure comes before its stop, so it is looked for afterwards.
        let is_stopped = self.switch.is_stopped();
        self.check_overlap().and(self.owner.check_failure()).map(|()| is_stopped)
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(self.owner.topology.is_crowded())
    }

    fn await_letter(&self, porter: &mut Porter) -> Result<Option<Vec<u64>>> {
        let mut backoff = self.backoff();
        loop {
            if let Some(letter) = porter.take_letter() {
                self.expect_one_less();
                return self.check().map(|_| Some(letter));
            }
            if !backoff.pause() {
                if self.check()? {
                    return Ok(None);
                }
                thread::park_timeout(match self.expected.load(Relaxed) {
                    1.. => NAP,
                    0 if self.is_captured.load(Relaxed) => {
                        (backoff.waited() / SLEEP_DIVISOR).min(LONGEST_SLEEP)
                    }
                    0 => TICK,
                });
            }
        }
    }

    fn lanes(&self, letter: &[u64], staging: &Staging, base: usize) -> Vec<Lane> {
        let mut queues = BTreeMap::<_, VecDeque<_>>::new();
        for errand in letter::read(letter, self.carrier.rank(), self.carrier.size()) {
            queues.entry(errand.queue()).or_default().push_back(Rc::new(errand));
        }
        let collectives =
            queues.remove(&Queue::Collectives).map(|it| Lane::new(it, staging.for_collectives(base)));
        let count = queues.len();
        let messages = |(index, errands)| Lane::new(errands, staging.for_messages(base, index, count));
        collectives.into_iter().chain(queues.into_values().enumerate().map(messages)).collect()
    }

    fn carry_out(&self, lanes: &mut Vec<Lane>, porter: &mut Porter, staging: &Staging) -> Result<()> {
        let (executor, mut backoff) = (&*self.carrier.executor, self.backoff());
        while !lanes.is_empty() {
            let mut has_moved = false;
            for lane in lanes.iter_mut() {
                // SAFETY: the letter's kernel waits until it is let go, and each lane has slots of its own.
                has_moved |= unsafe { lane.advance(executor, porter, staging) }?;
            }
            lanes.retain(|lane| !lane.is_finished());
            if has_moved {
                backoff = self.backoff();
            } else if !backoff.pause() {
                if self.check()? {
                    return Err(destroyed_during(&self.owner, "a GPU call"));
                }
                // Waiting for one call advances them all, but the other lanes go on only afterwards.
                let is_alone = matches!(&lanes[..], [lane] if !lane.is_copying());
                let time =
                    if is_alone { TICK } else { (backoff.waited() / SLEEP_DIVISOR).clamp(NAP, TICK / 10) };
                match lanes.iter().find_map(Lane::awaited) {
                    Some(ticket) => _ = drive(once((executor, Some(ticket))), Until::Waited(time))?,
                    None => thread::park_timeout(time.min(LONGEST_SLEEP)),
                }
            }
        }
        Ok(())
    }
}

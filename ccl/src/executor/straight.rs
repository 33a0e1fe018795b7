//! The path of a short call: each task in turn, whole, with no record of progress.
//!
//! It gives up at the first thing that is out of the ordinary, between two tasks, and the pipeline carries on
//! from there. So it needs to know nothing of long waits, mismatches or flow control.

use super::operation::{Operation, PerSource, Piece};
use ccl_core::plan::{Plan, Task};
use ccl_core::schedule::Place;
use ccl_core::{Rank, Stage};
use ccl_transport::{Arrival, Channel, Links};
use std::ptr::null_mut;

/// Polls for a peer that called at the same moment. No pause comes between them: it would be a tenth of the call.
const EAGER_POLLS: u32 = 256;
/// Further polls, a few microseconds' worth.
const PATIENT_POLLS: u32 = 256;

/// Returns how many of the plan's tasks it finished.
#[inline(always)]
pub fn run(plan: &Plan, operation: Operation, links: &mut Links, may_spin: bool) -> usize {
    for (finished, task) in plan.tasks.iter().enumerate() {
        if run_task(plan, task, operation, links, may_spin).is_none() {
            return finished;
        }
    }
    plan.tasks.len()
}

#[inline(always)]
fn run_task(plan: &Plan, task: &Task, operation: Operation, links: &mut Links, may_spin: bool) -> Option<()> {
    let count = operation.block(task.extent).1;
    let (bytes, label) = (count * operation.job.data_type.size(), operation.label(count));
    // Accumulators are wider than elements, and need scratch.
    if bytes > operation.terms.protocol.fragment || !matches!(task.fold, None | Some(Stage::Whole)) {
        return None;
    }
    // All that can be worked out before the peers' messages are here is off the critical path.
    let (fold, target) =
        (operation.kernel(task), task.target.map_or(null_mut(), |place| operation.block(place).0));
    let (mut sources, mut arrivals) = (PerSource::new(), PerSource::new());
    for &source in &task.sources {
        sources.push(if let Place::Peer(peer) = source {
            let channel = label.channel.lane(plan.receives[task.receives.start + arrivals.len()].lane);
            let arrival = receive(links, peer, channel, bytes, may_spin)?;
            if arrival.signature() != label.signature || arrival.bytes() != bytes {
                return None;
            }
            arrivals.push(arrival);
            arrival.data()
        } else {
            operation.block(source).0.cast_const()
        });
    }
    let outgoing = match &plan.sends[task.sends.clone()] {
        [] => None,
        ports => Some((ports, Operation::reserve(links, task, ports, &mut arrivals, bytes)?)),
    };
    // SAFETY: a task's blocks are equally long, and the arrivals and the space have that length too.
    unsafe {
        operation.carry(task, Piece { count, fold, sources: &sources, target, outgoing }, label, links)
    };
    arrivals.iter().for_each(|&arrival| links.consume(arrival));
    Some(())
}

#[inline(always)]
fn receive(links: &mut Links, peer: Rank, channel: Channel, bytes: usize, may_spin: bool) -> Option<Arrival> {
    let polls = if may_spin { EAGER_POLLS + PATIENT_POLLS } else { 1 };
    for poll in 0..polls {
        links.prefetch(peer, bytes);
        if let Some(arrival) = links.peek(peer, channel) {
            return Some(arrival);
        }
        if poll >= EAGER_POLLS {
            links.wake_peers();
            std::hint::spin_loop();
        }
    }
    None
}

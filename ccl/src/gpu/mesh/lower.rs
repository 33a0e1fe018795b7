//! From a plan to the list of steps that a kernel runs.

use crate::executor::Executor;
use crate::job::Job;
use ccl_core::plan::{Plan, Task};
use ccl_core::schedule::Place;
use ccl_core::{Algorithm, Collective, Stage};
use ccl_device::gpu::{Call, Queue, Source, Step};

/// `None` if there is nothing to do.
pub fn lower(job: &Job, plan: &Plan, algorithm: Algorithm, executor: &Executor) -> Option<(Queue, Call)> {
    let step = |(index, task): (usize, &Task)| {
        assert!(matches!(task.fold, None | Some(Stage::Whole)), "ranks on GPUs form one group");
        let count = job.block(task.extent).1;
        let source = |&place| match place {
            Place::Peer(peer) => Source::Peer(peer),
            place => Source::Local(job.address(place)),
        };
        let is_overwritten = plan.tasks.iter().any(|later| later.follows.contains(&index));
        Step {
            bytes: count * job.data_type.size(),
            signature: job.signature_of(job.signature(algorithm), count),
            folds: task.fold.is_some(),
            sources: task.sources.iter().map(source).collect(),
            target: task.target.map(|place| job.address(place)),
            sends: plan.sends[task.sends.clone()]
                .iter()
                .fold(0, |peers, port| peers | 1 << executor.peer_of(port.peer)),
            may_lend: !is_overwritten && (task.fold.is_none() || task.target.is_some()),
        }
    };
    let steps: Vec<_> = plan.tasks.iter().enumerate().map(step).collect();
    let (is_even, may_lend_all) =
        (!job.collective.is_uneven(), executor.topology.size() == 1 || lends_all(job.collective, algorithm));
    assert!(!may_lend_all || steps.iter().all(|step| step.sends == 0 || step.may_lend));
    let call = Call {
        data_type: job.data_type,
        op: job.op,
        scalar: job.scalar(),
        is_even,
        may_lend_all,
        label: 0,
        steps,
    };
    (!call.steps.is_empty()).then_some((Queue::of(job.collective, job.root), call))
}

/// Whether all that any rank sends stays in its buffers until it has been read, in place or not.
fn lends_all(collective: Collective, algorithm: Algorithm) -> bool {
    use Collective::*;
    match collective {
        Allreduce => algorithm == Algorithm::Blockwise,
        ReduceScatter | Allgather | Gather | Scatter | Send | Recv => true,
        Broadcast => algorithm == Algorithm::Flat,
        _ => false,
    }
}

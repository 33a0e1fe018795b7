//! A started call: how long its tasks are, and what its messages say.

use super::Executor;
use crate::job::Job;
use crate::tuning::Protocol;
use arrayvec::ArrayVec;
use ccl_core::plan::Task;
use ccl_core::schedule::Place;
use ccl_core::{Algorithm, Signature, Stage, Topology};
use ccl_transport::{Channel, Label};

/// One value for each source of a task.
pub type PerSource<T> = ArrayVec<T, { Topology::MAX_GROUP }>;

/// What is settled about a job when it starts.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Counted from 0, among the collectives or among the messages between two ranks.
    pub number: u64,
    pub channel: Channel,
    pub signature: Signature,
    pub protocol: Protocol,
}

/// A job that has started.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub job: &'a Job,
    pub terms: &'a Terms,
}

impl Terms {
    #[inline]
    pub fn new(
        executor: &Executor,
        job: &Job,
        algorithm: Algorithm,
        (number, channel): (u64, Channel),
    ) -> Self {
        Self {
            number,
            channel,
            signature: Signature::new(job.collective, job.data_type, job.op, algorithm, job.root)
                .with_count(job.count),
            protocol: executor.tuning.protocol(job, algorithm),
        }
    }
}

impl Operation<'_> {
    /// Where a block starts in the input or output, in bytes, and its length in elements.
    #[inline]
    pub fn block(&self, place: Place) -> (usize, usize) {
        let (region, block) = match place {
            Place::Input(block) => (&self.job.input, block),
            Place::Output(block) => (&self.job.output, block),
            _ => unreachable!("scratch and peers are not the caller's blocks"),
        };
        let (start, length) = region.span(block);
        (start * self.job.data_type.size(), length)
    }

    /// The address of a block of input or output.
    #[inline]
    pub fn address(&self, place: Place) -> *mut u8 {
        self.job.bases()[usize::from(matches!(place, Place::Output(_)))].wrapping_add(self.block(place).0)
    }

    /// The bytes in one element of a task's sources, and of its destinations.
    #[inline]
    pub fn widths(&self, task: &Task) -> (usize, usize) {
        let Job { data_type, op, .. } = *self.job;
        let width = |is_partial| if is_partial { data_type.accumulator_size(op) } else { data_type.size() };
        (
            width(task.fold.is_some_and(Stage::reads_accumulators)),
            width(task.fold.is_some_and(Stage::writes_accumulators)),
        )
    }

    /// What the messages of a task with `length` elements carry.
    #[inline]
    pub fn label(&self, length: usize) -> Label {
        let is_uneven = self.job.collective.is_uneven();
        Label {
            channel: self.terms.channel,
            signature: if is_uneven { self.terms.signature.with_count(length) } else { self.terms.signature },
        }
    }
}

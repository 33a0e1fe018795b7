//! A started call: how long its tasks are, and what its messages say.

use super::Executor;
use crate::job::Job;
use crate::tuning::Protocol;
use arrayvec::ArrayVec;
use ccl_core::plan::Task;
use ccl_core::{Algorithm, Collective, Rank, Signature, Stage, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::{Channel, Label, Links, Share};

/// One value for each source of a task.
pub type PerSource<T> = ArrayVec<T, { Topology::MAX_GROUP }>;

/// What is settled about a job when it starts.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Counted from 0, among the collectives or among the messages between two ranks.
    pub number: u64,
    pub channel: Channel,
    pub algorithm: Algorithm,
    share: Share,
    /// What its messages carry, and what the roster says. They differ for a bundle, which posts its first call.
    pub signature: Signature,
    pub posted: Signature,
    pub kernels: Kernels,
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
        let (signature, protocol) = (job.signature(algorithm), executor.tuning.protocol(job, algorithm));
        let kernels = executor.kernels_for(job.data_type);
        let share = match job.collective {
            Collective::Send => Share::DataTo(executor.roster.link_rank(job.root)),
            Collective::Recv => Share::RepliesTo(executor.roster.link_rank(job.root)),
            _ => Share::All,
        };
        Self { number, channel, algorithm, share, signature, posted: signature, kernels, protocol }
    }
}

impl Operation<'_> {
    /// The bytes in one element of a task's sources, and of its destinations.
    #[inline]
    pub fn widths(&self, task: &Task) -> (usize, usize) {
        let width =
            |is_partial| if is_partial { self.job.accumulator_width() } else { self.job.wire_width() };
        (
            width(task.fold.is_some_and(Stage::reads_accumulators)),
            width(task.fold.is_some_and(Stage::writes_accumulators)),
        )
    }

    /// Passes each peer for which the links still hold a message of this call. It must not return before they are sent.
    #[inline]
    pub fn unsent(&self, links: &Links, each: impl FnMut(Rank)) {
        links.unsent(self.terms.channel, self.terms.share, each);
    }

    /// The other rank of a send or receive.
    #[inline]
    pub fn peer(&self) -> Option<Rank> {
        self.job.collective.is_point_to_point().then_some(self.job.root)
    }

    /// What the messages of a task with `length` elements carry.
    #[inline]
    pub fn label(&self, length: usize) -> Label {
        Label { channel: self.terms.channel, signature: self.job.signature_of(self.terms.signature, length) }
    }
}

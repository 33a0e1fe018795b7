//! A started call, and the one place where its bytes are moved.

use super::Executor;
use crate::job::Job;
use crate::tuning::Protocol;
use arrayvec::ArrayVec;
use ccl_core::plan::{Port, Task};
use ccl_core::schedule::Place;
use ccl_core::{Algorithm, Signature, Stage, Topology};
use ccl_device::cpu::{Fold, Kernels, Targets};
use ccl_transport::{Arrival, Channel, Label, Links, Space};
use std::ptr::null_mut;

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
    kernels: Kernels,
    ranks: usize,
}

/// A job that has started.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub job: &'a Job,
    pub terms: &'a Terms,
}

/// A run of elements that one task can move now.
pub struct Piece<'a> {
    pub count: usize,
    /// From [`Operation::kernel`].
    pub fold: Option<Fold>,
    pub sources: &'a [*const u8],
    /// The local destination, or null.
    pub target: *mut u8,
    /// The peers that get the result, and the room reserved for them.
    pub outgoing: Option<(&'a [Port], Space)>,
}

impl Terms {
    #[inline(always)]
    pub fn new(executor: &Executor, job: &Job, algorithm: Algorithm, number: u64) -> Self {
        let is_message = job.collective.is_point_to_point();
        Self {
            number,
            channel: if is_message { Channel::point_to_point(number) } else { Channel::collective(number) },
            signature: Signature::new(job.collective, job.data_type, job.op, algorithm, job.root)
                .with_count(job.count),
            protocol: executor.tuning.protocol(job, algorithm),
            kernels: executor.kernels,
            ranks: executor.topology.size(),
        }
    }
}

impl Operation<'_> {
    /// The address of a block of input or output, and its length in elements.
    #[inline(always)]
    pub fn block(&self, place: Place) -> (*mut u8, usize) {
        let (region, block) = match place {
            Place::Input(block) => (&self.job.input, block),
            Place::Output(block) => (&self.job.output, block),
            _ => unreachable!("scratch and peers are not the caller's blocks"),
        };
        let (start, length) = region.span(block);
        (region.base.wrapping_add(start * self.job.data_type.size()), length)
    }

    /// The bytes in one element of a task's sources, and of its destinations.
    #[inline(always)]
    pub fn widths(&self, task: &Task) -> (usize, usize) {
        let Job { data_type, op, .. } = *self.job;
        let width = |is_partial| if is_partial { data_type.accumulator_size(op) } else { data_type.size() };
        (
            width(task.fold.is_some_and(Stage::reads_accumulators)),
            width(task.fold.is_some_and(Stage::writes_accumulators)),
        )
    }

    /// What the messages of a task with `length` elements carry.
    #[inline(always)]
    pub fn label(&self, length: usize) -> Label {
        let is_uneven = self.job.collective.is_uneven();
        Label {
            channel: self.terms.channel,
            signature: if is_uneven { self.terms.signature.with_count(length) } else { self.terms.signature },
        }
    }

    /// The kernel of a task that folds.
    #[inline(always)]
    pub fn kernel(&self, task: &Task) -> Option<Fold> {
        task.fold.map(|stage| self.terms.kernels.fold(self.job.data_type, self.job.op, stage))
    }

    /// Room for `bytes` of a task's result. Where the result goes only to the peer that a source came from, it
    /// takes that source's place, which is already in this core's cache.
    #[inline(always)]
    pub fn reserve(
        links: &mut Links,
        task: &Task,
        ports: &[Port],
        arrivals: &mut [Arrival],
        bytes: usize,
    ) -> Option<Space> {
        if let ([arrival], Some(Stage::Whole)) = (arrivals, task.fold)
            && arrival.bytes() == bytes
            && let Some(space) = links.reserve_over(ports, arrival)
        {
            return Some(space);
        }
        links.reserve(ports, bytes)
    }

    /// Copies or folds a piece, and sends it on.
    ///
    /// # Safety
    /// The sources, the target and the space must each hold `piece.count` elements of the task's widths.
    #[inline(always)]
    pub unsafe fn carry(&self, task: &Task, piece: Piece, label: Label, links: &mut Links) {
        let Piece { count, fold, sources, target, outgoing } = piece;
        let staged = outgoing.as_ref().map_or(null_mut(), |(_, space)| space.data());
        let stream = self.terms.protocol.streams && matches!(task.target, Some(Place::Output(_)));
        let only = |main, stream| Targets { main, mirror: null_mut(), stream };
        let bytes = count * self.job.data_type.size();
        if let Some(fold) = &fold {
            let to = if target.is_null() {
                only(staged, false)
            } else {
                Targets { main: target, mirror: staged, stream }
            };
            // SAFETY: the caller vouches for the lengths. A destination is apart from each source or equal to it.
            unsafe { fold.run(sources, to, count, self.terms.ranks) };
        } else if !staged.is_null() {
            // SAFETY: likewise, and a plan has no copy onto its own source.
            unsafe { self.terms.kernels.copy(sources[0], only(staged, false), bytes) };
        }
        if let Some((ports, space)) = outgoing {
            links.publish(ports, label, space);
        }
        // The local copy comes last, because no peer waits for it.
        if task.fold.is_none() && !target.is_null() {
            // SAFETY: as above.
            unsafe { self.terms.kernels.copy(sources[0], only(target, stream), bytes) };
        }
    }
}

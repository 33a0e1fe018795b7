//! Handing a call to MPI's own collective, which is how a site's in-switch reduction is reached.
//!
//! MPI checks nothing, and can't be called off. So the ranks first pass a barrier that carries the call's
//! signature, in which a mismatched, late or dead rank is found as in any other call.

use super::Executor;
use crate::job::{Job, Region};
use ccl_algo::Selection;
use ccl_core::{Algorithm, Collective, DataType, Error, ErrorKind, LogLevel, Op, Rank, Result};
use ccl_transport::fabric::mpi::{self, Comm, Mpi};
use std::collections::HashSet;

/// What a communicator has if the user chose `direct` for any call.
pub struct Direct {
    comm: Comm,
    selection: Selection,
}

impl Direct {
    /// All ranks call it together. `None` if it is not wanted, or if not all ranks are processes of a running MPI.
    pub fn attach(executor: &Executor) -> Result<Option<Self>> {
        let overrides = &executor.settings.overrides;
        if !overrides.iter().any(|it| it.algorithm == Algorithm::Direct) {
            return Ok(None);
        }
        let mpi = Mpi::running().unwrap_or_else(|error| {
            executor.log.write(LogLevel::Warn, error);
            None
        });
        let world_ranks = executor.gather_all(mpi.map_or(Rank::MAX, |mpi| mpi.world().0))?;
        let distinct: HashSet<_> = world_ranks.iter().filter(|&&rank| rank != Rank::MAX).collect();
        let Some(mpi) = mpi.filter(|_| distinct.len() == world_ranks.len()) else {
            let line = "`direct` runs this library's own algorithms, because not every rank is a process of a running MPI";
            executor.log.write(LogLevel::Info, line);
            return Ok(None);
        };
        // Threads that make communicators at once need tags of their own.
        let tag = executor.gather_all(fastrand::u32(..))?[0];
        Ok(Some(Self {
            comm: mpi.subset(&world_ranks, tag)?,
            selection: Selection::with_direct(&executor.topology, overrides),
        }))
    }

    /// The same on all ranks.
    pub fn takes(&self, job: &Job) -> bool {
        job.custom.is_none()
            && self.selection.choose(job.collective, job.count * job.data_type.size()) == Algorithm::Direct
            && self.comm.offers(job.collective, job.data_type, job.op, job.count)
    }

    /// # Safety
    /// All ranks must have passed the barrier of this job.
    pub unsafe fn run(&self, job: &Job) -> Result<()> {
        let Job { collective, data_type, op, root, in_place, ref input, ref output, .. } = *job;
        let mut count = job.count;
        if collective.is_uneven() {
            self.compare_counts(job)?;
            count = [input, output].iter().filter(|it| it.starts.is_empty()).map(|it| it.total).sum();
        }
        let (input_starts, output_starts) = (&input.starts[..], &output.starts[..]);
        let (input, output) = (input.base.cast_const(), output.base);
        let call = mpi::Direct {
            collective,
            data_type,
            op,
            root,
            input,
            output,
            in_place,
            count,
            input_starts,
            output_starts,
        };
        // SAFETY: the job was checked against its buffers, and the barrier compared it with the others'.
        unsafe { self.comm.run(call) }
    }

    /// The barrier doesn't carry each pair's counts. If all agree, what is sent and what is expected cancel out.
    fn compare_counts(&self, job: &Job) -> Result<()> {
        let weight = |from: Rank, to: Rank| fastrand::Rng::with_seed((from << 32 | to) as u64).u64(..) | 1;
        let length = |region: &Region, peer| match region.starts.is_empty() {
            true if job.collective.is_rooted() && peer != job.root => 0,
            true => region.total as u64,
            false => region.span(peer).1 as u64,
        };
        let rank = self.comm.rank();
        let mut balance = (0..self.comm.size()).fold(0u64, |sum, peer| {
            let sent = length(&job.input, peer).wrapping_mul(weight(rank, peer));
            sum.wrapping_add(sent).wrapping_sub(length(&job.output, peer).wrapping_mul(weight(peer, rank)))
        });
        let (collective, data_type, output) =
            (Collective::Allreduce, DataType::U64, (&raw mut balance).cast());
        let (input_starts, output_starts) = Default::default();
        let sum = mpi::Direct {
            collective,
            data_type,
            op: Op::Sum,
            root: 0,
            input: output,
            output,
            in_place: true,
            count: 1,
            input_starts,
            output_starts,
        };
        // SAFETY: the buffer is the one word, and all ranks come here.
        unsafe { self.comm.run(sum) }?;
        if balance != 0 {
            let message = format_args!(
                "the ranks' counts differ in {}: without `direct` the error names them",
                job.collective
            );
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        Ok(())
    }
}

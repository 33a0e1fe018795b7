//! Calls that advance together.

use crate::executor::{self, Executor, Strand};
use crate::gpu::{Attachment, Batch, StreamHandle};
use crate::{Call, Communicator};
use ccl_core::{Collective, Rank, Result};
use std::collections::HashMap;
use std::marker::PhantomData;

/// Calls that advance together, so that none waits for another: on one communicator or on several.
///
/// Nothing is sent before [`run`](Self::run). A communicator's collectives, and its messages to or from one
/// peer, keep the order in which they were added.
///
/// ```
/// use ccl::{Call, Group};
///
/// # ccl::Communicator::run_threads(3, |world| {
/// let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
/// let (mine, mut theirs) = (vec![world.rank() as u32; 1 << 20], vec![0u32; 1 << 20]);
/// let mut group = Group::new();
/// group.add(world, Call::recv(&mut theirs, previous))?;
/// group.add(world, Call::send(&mine, next))?;
/// group.run()?;
/// assert_eq!(theirs[0], previous as u32);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Default)]
#[must_use = "a group does nothing until it is run"]
pub struct Group<'a> {
    strands: Vec<Strand<'a>>,
    index: HashMap<(*const Executor, Queue), usize>,
    batches: Vec<(&'a Attachment, Batch)>,
    buffers: PhantomData<Call<'a>>,
}

/// Calls on a communicator that keep their order: its sends or receives with one peer, or else its collectives.
type Queue = Option<(Collective, Rank)>;

impl<'a> Group<'a> {
    /// A group with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks a call's arguments and adds it. The call's lists of counts are copied.
    pub fn add(&mut self, communicator: &'a Communicator, call: Call<'a>) -> Result<()> {
        let executor = &*communicator.executor;
        let job = executor.check(&call)?;
        let queue = job.collective.is_point_to_point().then_some((job.collective, job.root));
        let strand = *self.index.entry((executor, queue)).or_insert(self.strands.len());
        if strand == self.strands.len() {
            self.strands.push(Strand::new(executor));
        }
        self.strands[strand].push(job);
        Ok(())
    }

    /// Checks a call on GPU memory and adds it. All such calls of a communicator are launched together, after
    /// the earlier work of all their streams.
    ///
    /// # Safety
    /// As for [`Communicator::enqueue`].
    pub unsafe fn enqueue(
        &mut self,
        communicator: &'a Communicator,
        call: Call,
        stream: StreamHandle,
    ) -> Result<()> {
        let gpu = communicator.attachment()?;
        let known = self.batches.iter().position(|(other, _)| std::ptr::eq(*other, gpu));
        let index = known.unwrap_or_else(|| {
            self.batches.push((gpu, Batch::default()));
            self.batches.len() - 1
        });
        gpu.add(&mut self.batches[index].1, &call, stream)
    }

    /// Launches the calls on GPUs, runs every other until it has finished or failed, and returns the first error.
    pub fn run(mut self) -> Result<()> {
        // SAFETY: the callers of `enqueue` vouched for each call.
        let launched = self
            .batches
            .into_iter()
            .map(|(gpu, batch)| unsafe { gpu.launch(batch) })
            .fold(Ok(()), Result::and);
        launched.and(executor::drive(&mut self.strands))
    }
}

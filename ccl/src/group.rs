//! Calls that advance together.

use crate::executor::{self, Batch, Executor, Ticket, Until};
use crate::gpu::{self, Attachment, StreamHandle};
use crate::request::Calls;
use crate::{Call, Communicator, Request};
use ccl_core::Result;
use std::collections::HashMap;
use std::marker::PhantomData;

/// Calls that advance together, so that none waits for another: on one communicator or on several.
///
/// Nothing is sent before [`run`](Self::run). A communicator's collectives, and its messages to or from one
/// peer, keep the order in which they were added. Small allreduces that follow each other travel as one, with the
/// same results, whether or not the other ranks group theirs.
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
    batches: Vec<(&'a Communicator, Batch)>,
    /// The places of all batches but the first.
    index: HashMap<*const Communicator, usize>,
    gpu_batches: Vec<(&'a Attachment, gpu::Batch)>,
    buffers: PhantomData<Call<'a>>,
}

impl<'a> Group<'a> {
    /// A group with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks a call's arguments and adds it. The call's lists of counts are copied.
    #[inline]
    pub fn add(&mut self, communicator: &'a Communicator, call: Call<'a>) -> Result<()> {
        let batch = match self.batches.first_mut() {
            Some((first, batch)) if std::ptr::eq(*first, communicator) => batch,
            _ => self.batch_of(communicator),
        };
        batch.add(&communicator.executor, &call)
    }

    #[inline(never)]
    fn batch_of(&mut self, communicator: &'a Communicator) -> &mut Batch {
        let next = self.batches.len();
        let index = if next == 0 { 0 } else { *self.index.entry(communicator).or_insert(next) };
        if index == next {
            self.batches.push((communicator, Batch::default()));
        }
        &mut self.batches[index].1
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
        let known = self.gpu_batches.iter().position(|(other, _)| std::ptr::eq(*other, gpu));
        let index = known.unwrap_or_else(|| {
            self.gpu_batches.push((gpu, gpu::Batch::default()));
            self.gpu_batches.len() - 1
        });
        gpu.add(&mut self.gpu_batches[index].1, &call, stream)
    }

    /// Launches the calls on GPUs, runs every other until it has finished or failed, and returns the first error.
    pub fn run(self) -> Result<()> {
        let (tickets, submitted) = self.submit();
        let outcome = executor::drive(awaited(&tickets), Until::Finished);
        tickets.iter().for_each(|(communicator, ticket)| communicator.executor.release(*ticket));
        submitted.and(outcome.map(drop))
    }

    /// [`run`](Self::run) without waiting. If it fails at once, it first waits for the calls that could start.
    ///
    /// # Safety
    /// As for [`Communicator::start_borrowed`], for each call.
    pub unsafe fn start(self) -> Result<Request> {
        let (tickets, submitted) = self.submit();
        tickets.iter().for_each(|(communicator, _)| communicator.executor.begin());
        let calls = Calls::new(
            tickets.iter().map(|(communicator, ticket)| (communicator.lease.clone(), *ticket)).collect(),
        );
        submitted.and(calls.map(Request::from))
    }

    /// Launches or queues all that it can, and gives the first error.
    fn submit(self) -> (Vec<(&'a Communicator, Ticket)>, Result<()>) {
        // SAFETY: the callers of `enqueue` vouched for each call.
        let launched = self.gpu_batches.into_iter().map(|(gpu, batch)| unsafe { gpu.launch(batch) });
        let (mut tickets, mut outcome) = (Vec::new(), launched.fold(Ok(()), Result::and));
        for (communicator, batch) in self.batches {
            let ticket = communicator.executor.submit_batch(batch);
            outcome = outcome.and(ticket.map(|ticket| tickets.push((communicator, ticket))));
        }
        (tickets, outcome)
    }
}

fn awaited<'a>(
    tickets: &'a [(&Communicator, Ticket)],
) -> impl Iterator<Item = (&'a Executor, Option<Ticket>)> + Clone {
    tickets.iter().map(|(communicator, ticket)| (&*communicator.executor, Some(*ticket)))
}

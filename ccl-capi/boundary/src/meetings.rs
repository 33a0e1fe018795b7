//! A group's steps that wait for other ranks, which may be in the same group.

use crate::{Handle, Result, spawn};
use std::panic::resume_unwind;

type Work = Box<dyn FnOnce() -> Result + Send>;

/// Those of each communicator, in order.
#[derive(Default)]
pub struct Meetings(Vec<(Handle, Vec<Work>)>);

impl Meetings {
    pub fn add(&mut self, comm: Handle, work: Work) {
        match self.0.iter_mut().find(|(known, _)| *known == comm) {
            Some((_, works)) => works.push(work),
            None => self.0.push((comm, vec![work])),
        }
    }

    /// Gives each communicator a thread, waits for all, and returns the first failure.
    pub fn run(self) -> Result {
        let start = |(_, works): (_, Vec<Work>)| {
            spawn("ccl-meeting", || works.into_iter().try_for_each(|work| work()))
        };
        let threads = self.0.into_iter().map(start).collect::<Result<Vec<_>>>()?;
        let outcomes =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| resume_unwind(cause)));
        outcomes.fold(Ok(()), Result::and)
    }
}

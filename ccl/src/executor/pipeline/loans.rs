//! A task's part in lending its source to peers, and in reading what they lend.

use super::turn::{Outcome, Turn};
use crate::executor::faults;
use ccl_core::Result;
use ccl_core::plan::Task;
use ccl_transport::{Arrival, Label, Outflow};

impl Turn<'_> {
    /// Lends the `bytes` of a task's source if that is worth it, and returns whether they are lent.
    pub fn lend(&mut self, task: &Task, bytes: usize, label: Label) -> bool {
        let (job, protocol) = (self.operation.job, &self.operation.terms.protocol);
        if !task.lendable || bytes < protocol.map_from.min(protocol.lend_from) {
            return false;
        }
        let flows = &mut self.progress.outflows[task.sends.clone()];
        let location = protocol.input_location.filter(|_| bytes >= protocol.map_from);
        let location = location.map(|it| it.after(job.block(task.sources[0]).0));
        flows[0].is_lent()
            || location.is_some_and(|it| Outflow::lend_mapped(flows, self.links, label.signature, &it))
            || flows.len() == 1
                && bytes >= protocol.lend_from
                && flows[0].lend(self.links, label.signature, job.address(task.sources[0]))
    }

    /// Reads the next `bytes` of a loan of ordinary memory to `target`. Only collectives that just copy make those.
    pub fn borrow(&mut self, task: &Task, loan: Arrival, target: *mut u8, bytes: usize) -> bool {
        assert!(task.fold.is_none() && task.sends.is_empty());
        // SAFETY: the bytes are within the target's block.
        unsafe { self.progress.inflows[task.receives.start].borrow(self.links, loan, target, bytes) }
    }

    /// Fails if what was just read of the `arrivals` may have changed meanwhile.
    pub fn check_lenders(&self, task: &Task, arrivals: &[Arrival]) -> Result<()> {
        let lenders =
            self.plan.receives[task.receives.clone()].iter().zip(arrivals).filter(|(_, it)| it.is_mapped());
        let quitter = lenders.map(|(port, _)| port.peer).find(|&peer| self.links.has_given_up(peer));
        quitter.map_or(Ok(()), |peer| {
            Err(faults::given_up(self.executor, self.operation, self.executor.peer_of(peer)))
        })
    }

    /// Waits for a task's loans and receipts, and reopens the task if its receiver could not read all.
    pub fn close(&mut self, index: usize, task: &Task) -> Outcome {
        let (job, flows) = (self.operation.job, &mut self.progress.outflows[task.sends.clone()]);
        let mut has_moved = false;
        for outflow in flows.iter_mut().filter(|outflow| !outflow.is_concluded()) {
            let read =
                outflow.is_lent().then(|| outflow.settle(self.links)).flatten().map(|it| it / job.width);
            if let Some(read) = read.filter(|&read| read < job.block(task.extent).1) {
                self.progress.positions[index] = read;
                return Outcome::Moved;
            }
            has_moved |= outflow.conclude(self.links);
        }
        match flows.iter().all(Outflow::is_concluded) {
            true => Outcome::Closed,
            false if has_moved => Outcome::Moved,
            false => Outcome::Blocked,
        }
    }
}

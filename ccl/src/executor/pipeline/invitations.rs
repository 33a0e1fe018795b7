//! A task's part in having its peers write straight into its output, and in writing into theirs.
//!
//! An invitation travels ahead of a rank's first transfer to a peer, and is for that peer's last transfer back. The
//! peer may ignore it. In a reduction it has come by the time that there is a result. In an exchange a rank that has
//! invited waits to see whether its peers have too: each has sent either an invitation or data, so none waits for ever.

use super::turn::Turn;
use crate::executor::faults;
use ccl_core::Result;
use ccl_core::plan::Task;
use ccl_transport::{Label, Outflow};

/// How a task's result gets to its peers.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Sent,
    Written,
    /// It depends on a message that has not come.
    Undecided,
}

impl Turn<'_> {
    /// Decides, before a task's first piece, how its result travels.
    pub fn delivery(&mut self, task: &Task, label: Label) -> Delivery {
        match self.progress.outflows[task.sends.clone()].first() {
            Some(flow) if flow.is_writing() => return Delivery::Written,
            Some(flow) if flow.is_untouched() && (task.fold.is_none() || task.target.is_some()) => {}
            _ => return Delivery::Sent,
        }
        let waits = self.invite(task) && !self.operation.job.collective.reduces();
        let mut delivery = Delivery::Written;
        for port in task.sends.clone() {
            let Some(first) = self.plan.returns[port].invited_on else { return Delivery::Sent };
            let inflow = &mut self.progress.inflows[first];
            if waits && !inflow.has_begun(self.links) {
                delivery = Delivery::Undecided;
            } else if inflow.invitation(label.signature).is_none() {
                return Delivery::Sent;
            }
        }
        for port in task.sends.clone().filter(|_| delivery == Delivery::Written) {
            let invitation = self.plan.returns[port]
                .invited_on
                .and_then(|it| self.progress.inflows[it].invitation(label.signature));
            self.progress.outflows[port].accept(invitation.expect("each peer has invited"), label.signature);
        }
        delivery
    }

    /// Invites all of a task's peers or none, and returns whether it has.
    fn invite(&mut self, task: &Task) -> bool {
        let (operation, protocol) = (self.operation, &self.operation.terms.protocol);
        let Some(output) = protocol.output_location else { return false };
        let (flows, job) = (&mut self.progress.outflows[task.sends.clone()], operation.job);
        let long_block =
            |place| Some(job.block(place)).filter(|(_, length)| length * job.width >= protocol.map_from);
        let wish = |port: usize| {
            let (start, length) = long_block(self.plan.returns[port].invites?)?;
            Some((operation.label(length).signature, output.after(start), length * job.width))
        };
        // A recipe could take an invitation for a message with no payload.
        flows[0].has_invited()
            || long_block(task.extent).is_some()
                && Outflow::invite(flows, task.sends.clone().map(wish), self.links)
    }

    /// Runs `write` on the places in the peers' buffers where a task's element `at` belongs.
    pub fn write_to_peers(&mut self, task: &Task, at: usize, write: impl FnOnce(&[usize])) -> Result<()> {
        let (flows, places) = (&self.progress.outflows[task.sends.clone()], &mut self.progress.places);
        let outcome = Outflow::write(flows, at * self.operation.job.width, places, self.links, write);
        outcome.map_err(|peer| faults::given_up(self.executor, self.operation, self.executor.peer_of(peer)))
    }
}

//! Telling the tracer of the calls that are running.

use super::{Queue, Running};
use crate::executor::Executor;
use crate::trace::{Entry, now};
use ccl_transport::Links;

impl Queue {
    /// Called when the calls have stood still for a while, and now and then while they are long.
    #[cold]
    pub fn trace_look(&mut self, executor: &Executor, links: &Links) {
        let (time, spans_hosts) = (now(), executor.topology.hosts().len() > 1);
        for running in &mut self.running {
            let holdup = spans_hosts.then(|| running.pipeline.holdup(links, executor)).flatten();
            running.entries().for_each(|entry| executor.tracer.look(entry, holdup, time));
        }
    }

    pub fn trace_failure(&mut self, executor: &Executor) {
        self.running.iter_mut().flat_map(Running::entries).for_each(|entry| executor.tracer.fail(entry));
    }
}

impl Running {
    fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        let fused = self.bundle.iter_mut().flat_map(|bundle| bundle.entries.iter_mut().flatten());
        self.pipeline.trace().as_deref_mut().into_iter().chain(fused)
    }
}

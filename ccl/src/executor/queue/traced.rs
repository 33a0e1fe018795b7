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

    /// Each call is recorded once, however often this is called.
    pub fn trace_failure(&mut self, executor: &Executor) {
        for Running { pipeline, bundle, .. } in &mut self.running {
            let fused = bundle.iter_mut().flat_map(|bundle| bundle.entries.drain(..).flatten());
            let entries = pipeline.trace().take().map(|entry| *entry).into_iter().chain(fused);
            entries.for_each(|mut entry| executor.tracer.fail(&mut entry));
        }
    }
}

impl Running {
    fn entries(&mut self) -> impl Iterator<Item = &mut Entry> {
        let fused = self.bundle.iter_mut().flat_map(|bundle| bundle.entries.iter_mut().flatten());
        self.pipeline.trace().as_deref_mut().into_iter().chain(fused)
    }
}

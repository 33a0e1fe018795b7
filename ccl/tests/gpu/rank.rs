//! A rank with a GPU, a stream and some memory.

use crate::support::case::{Case, Trial};
use crate::support::{Child, move_to_host, settings, spawn};
use ccl::gpu::{Device, Memory, Stream};
use ccl::{Call, Collective, Communicator, DataType, Result, Shape, UniqueId};
use std::sync::Arc;

pub const MEMORY_BYTES: usize = 80 << 20;

/// Makes each rank a host of its own.
pub const APART: &[(&str, &str)] = &[("CCL_ATL_SHM", "0")];

pub struct GpuRank {
    pub world: Communicator,
    pub stream: Stream,
    /// Allocated once, because freeing would wait for the kernels of ranks that share the GPU.
    pub memory: Arc<Memory>,
}

#[derive(Clone, Copy)]
pub enum Ranks {
    Threads(usize),
    Processes(usize),
}

impl Ranks {
    /// Spreads the ranks over all GPUs. Returns whether each succeeded.
    pub fn try_run(self, variables: &[(&str, &str)], work: impl Fn(&mut GpuRank) + Sync) -> Vec<bool> {
        let (id, settings) = (UniqueId::new().unwrap(), settings(variables));
        let run = |rank, size| {
            let device = Device::open(rank % Device::count().unwrap()).unwrap();
            let (stream, memory) =
                (device.stream().unwrap(), device.allocate_shareable(MEMORY_BYTES).unwrap().into());
            let world = Communicator::join_on(&device, &id, rank, size, &settings).unwrap();
            work(&mut GpuRank { world, stream, memory });
        };
        let children: Vec<_> = match self {
            Self::Threads(size) => vec![Child::fork(|| drop(spawn(size, |rank| run(rank, size))))],
            Self::Processes(size) => {
                (0..size).map(|rank| Child::fork(|| _ = (move_to_host(rank), run(rank, size)))).collect()
            }
        };
        children.into_iter().map(Child::succeeds).collect()
    }

    pub fn run_with(self, variables: &[(&str, &str)], work: impl Fn(&mut GpuRank) + Sync) {
        assert!(!self.try_run(variables, work).contains(&false));
    }

    pub fn run(self, work: impl Fn(&mut GpuRank) + Sync) {
        self.run_with(&[], work);
    }

    /// As one host, and as several.
    pub fn run_both_ways(self, work: impl Fn(&mut GpuRank) + Sync) {
        self.run(&work);
        self.run_with(APART, &work);
    }
}

impl GpuRank {
    /// Copies the cases' memory to the GPU, one after another. Returns each trial with its offset.
    pub fn load(&mut self, cases: &[Case]) -> Vec<(Trial, usize)> {
        let mut end = 0;
        let load = |case: &Case| {
            let (trial, offset) = (case.prepare(&self.world), end);
            self.memory.write(offset, &trial.memory, &self.stream).unwrap();
            end += trial.memory.len().next_multiple_of(256);
            (trial, offset)
        };
        cases.iter().map(load).collect()
    }

    pub fn call<'a>(&self, (trial, offset): &'a (Trial, usize)) -> Call<'a> {
        // SAFETY: `load` put the trial's memory there.
        unsafe { trial.call_at(self.memory.address().wrapping_add(*offset)) }
    }

    pub fn enqueue(&self, call: Call) -> Result<()> {
        // SAFETY: tests wait for the stream before they touch or free the memory.
        unsafe { self.world.enqueue(call, self.stream.handle()) }
    }

    pub fn check(&self, trials: &mut [(Trial, usize)]) {
        for (trial, offset) in trials {
            self.memory.read(*offset, &mut trial.memory, &self.stream).unwrap();
            self.world.status().unwrap();
            trial.check(&self.world);
        }
    }

    /// Enqueues the cases back to back, and checks them all.
    pub fn run(&mut self, cases: &[Case]) {
        let mut trials = self.load(cases);
        trials.iter().for_each(|trial| self.enqueue(self.call(trial)).unwrap());
        self.check(&mut trials);
    }

    /// A call in place on `count` floats at `offset`.
    pub fn simple(&self, collective: Collective, offset: usize, count: usize, root: usize) -> Call<'static> {
        assert!(offset + 4 * count <= MEMORY_BYTES);
        let (shape, start) = (
            Shape { root, ..Shape::new(collective, DataType::F32, count) },
            self.memory.address().wrapping_add(offset),
        );
        // SAFETY: it is within the memory.
        unsafe { Call::from_raw(shape, start, start) }
    }

    /// Runs one call to its end.
    pub fn outcome(&self, call: Call) -> Result<()> {
        self.enqueue(call).and_then(|()| self.world.finish())
    }
}

//! Calls that are ready for a GPU. Python chooses their stream, and keeps their memory until it has run them.

use crate::array::Place;
use crate::call::{Prepared, common_place};
use crate::communicator::Communicator;
use crate::error::{Result, invalid};
use crate::flight::{Calls, lock};
use crate::operand::Operand;
use ccl::Group;
use ccl::gpu::StreamHandle;
use pyo3::prelude::*;
use std::ptr;
use std::sync::Mutex;

#[pyclass(frozen, module = "ccl_rs._core")]
pub struct Launch {
    calls: Mutex<Calls>,
    /// That of the tensors' GPU.
    #[pyo3(get)]
    ordinal: usize,
    /// All that the calls use, copies included.
    #[pyo3(get)]
    tensors: Vec<Py<PyAny>>,
    /// Whether a result is in a copy until `deliver`.
    #[pyo3(get)]
    is_staged: bool,
    communicator: Py<Communicator>,
}

impl Launch {
    pub fn new(communicator: &Bound<Communicator>, calls: Calls) -> Result<Self> {
        let operands = || calls.iter().flat_map(Prepared::operands);
        let Some(Place::Gpu(ordinal)) = common_place(operands().flat_map(Operand::places))? else {
            invalid!("the call is for a GPU, but none of its tensors is on one")
        };
        let mut tensors = Vec::new();
        for operand in operands() {
            let used = operand.tensors()?.into_iter().chain(operand.copy_on_gpu()?);
            tensors.extend(used.map(|tensor| tensor.clone_ref(communicator.py())));
        }
        let is_staged = calls.iter().any(|call| call.staged_output().is_some());
        Ok(Self {
            calls: calls.into(),
            ordinal: ordinal.into(),
            tensors,
            is_staged,
            communicator: communicator.clone().unbind(),
        })
    }
}

#[pymethods]
impl Launch {
    /// Puts the calls on the stream with this `cudaStream_t`, which must follow the one that they were prepared on.
    fn enqueue(&self, py: Python, stream: usize) -> PyResult<()> {
        let communicator = self.communicator.get();
        communicator.reporting(py, || {
            let twin = communicator.gpu.on(py, communicator, self.ordinal)?;
            let stream = StreamHandle::from_raw(ptr::without_provenance_mut(stream));
            Ok(py.detach(|| {
                let (mut calls, mut group) = (lock(&self.calls), Group::new());
                // SAFETY: the stream is PyTorch's, whose allocator gives the tensors' memory to nothing else before
                // the stream has run the calls.
                calls.iter_mut().try_for_each(|call| unsafe { group.enqueue(&twin, call.load(), stream) })?;
                group.run()
            })?)
        })
    }

    /// Has PyTorch's current stream move the results from their copies.
    fn deliver(&self, py: Python) -> Result<()> {
        let calls = lock(&self.calls);
        calls.iter().filter_map(Prepared::staged_output).try_for_each(|output| output.unpack_on_gpu(py))
    }
}

//! A call that has not ended, as Python holds it.

use crate::communicator::Communicator;
use crate::flight::Flight;
use crate::interrupt::duration;
use ccl::Rank;
use pyo3::prelude::*;
use std::sync::Arc;

#[pyclass(frozen, module = "ccl_rs._core")]
pub struct Request {
    pub flight: Arc<Flight>,
    pub communicator: Py<Communicator>,
}

#[pymethods]
impl Request {
    /// Returns whether the call has ended within `timeout` seconds, and raises if it has failed.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<bool> {
        let communicator = self.communicator.get();
        communicator.reporting(py, || communicator.wait(py, &self.flight, duration(timeout)?))
    }

    /// The sender of a receive from any rank, once it has ended.
    #[getter]
    fn source(&self) -> Option<Rank> {
        self.flight.source()
    }
}

//! A part of the program that the user marks in the trace.

use pyo3::prelude::*;
use pyo3::types::PyString;

/// It starts when it is made. If nobody ends it, it ends when it is freed.
#[pyclass(module = "ccl_rs._core")]
pub struct Range(Option<ccl::trace::Range>);

#[pymethods]
impl Range {
    #[new]
    fn new(name: &Bound<PyString>) -> Self {
        Self(Some(ccl::trace::range(&name.to_string_lossy())))
    }

    fn end(&mut self) {
        self.0 = None;
    }
}

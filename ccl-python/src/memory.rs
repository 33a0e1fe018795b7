//! Memory that the ranks of a host read without a copy.

use crate::error::Result;
use ccl::SharedBuffer;
use pyo3::prelude::*;

/// Zeroed bytes, which stay at `address` for as long as this lives.
#[pyclass(frozen, module = "ccl_rs._core")]
pub struct SharedMemory {
    #[pyo3(get)]
    address: usize,
    _buffer: SharedBuffer<u8>,
}

#[pymethods]
impl SharedMemory {
    #[new]
    fn new(py: Python, bytes: usize) -> Result<Self> {
        let mut buffer = py.detach(|| SharedBuffer::<u8>::zeroed(bytes))?;
        Ok(Self { address: buffer.as_mut_ptr().expose_provenance(), _buffer: buffer })
    }
}

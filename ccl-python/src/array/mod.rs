//! The memory of a Python object: a PyTorch tensor, or anything with the buffer protocol or DLPack.

mod buffer;
mod dlpack;
mod strides;
mod tensor;

use crate::element::Element;
use crate::error::{Result, invalid};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use std::fmt;
use strides::Strides;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Whose memory an array is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Gpu(u16),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => write!(f, "in host memory"),
            Self::Gpu(ordinal) => write!(f, "on GPU {ordinal}"),
        }
    }
}

/// What runs a call, and makes its copies.
#[derive(Clone, Copy, PartialEq)]
pub enum Processor {
    Host,
    Gpu,
}

/// Elements in row-major order, which stay where they are for as long as this lives.
pub struct Array {
    pub place: Place,
    pub base: *mut u8,
    pub element: Element,
    pub count: usize,
    /// Absent if the elements lie in one run from `base`.
    strides: Option<Strides>,
    owner: Owner,
}

#[expect(dead_code, reason = "most are only kept alive")]
enum Owner {
    Object(Py<PyAny>),
    /// It can be given other memory, as by `tensor.data = other`.
    Tensor(Py<PyAny>),
    Buffer(buffer::View),
}

// SAFETY: the pointers are plain addresses in memory that the owner keeps alive, and it attaches to be dropped.
unsafe impl Send for Array {}

impl Array {
    pub fn new(object: &Bound<PyAny>, access: Access) -> Result<Self> {
        let array = if let Some(torch) = tensor::Torch::owning(object)? {
            torch.read(object, access)?
        } else if buffer::is_exported_by(object) {
            buffer::read(object, access)?
        } else if object.hasattr(intern!(object.py(), "__dlpack__"))? {
            dlpack::read(object, access)?
        } else {
            let name = object.get_type().name()?;
            let message = format!("expected an array with the buffer protocol or DLPack, but got {name}");
            return Err(PyTypeError::new_err(message).into());
        };
        if access == Access::Write && array.strides.as_ref().is_some_and(Strides::repeats) {
            invalid!("the array is written, but several of its elements are one place in memory");
        }
        Ok(array)
    }

    /// `axes` gives the length of each, and its stride in bytes, outermost first.
    fn laid_out(
        (place, base): (Place, *mut u8),
        element: Element,
        axes: impl DoubleEndedIterator<Item = (usize, isize)> + Clone,
        owner: Owner,
    ) -> Result<Self> {
        let count = axes.clone().fold(1, |count: usize, (length, _)| count.saturating_mul(length));
        if count.saturating_mul(element.bytes) > isize::MAX as usize {
            invalid!("the array has more bytes than memory can hold");
        }
        if count > 0 && base.is_null() {
            invalid!("the array has {count} elements, but no memory");
        }
        let strides = if count == 0 { None } else { Strides::new(element.bytes, axes) };
        Ok(Self { place, base, element, count, strides, owner })
    }

    /// Makes sure of a tensor's memory, whatever becomes of the tensor. A call that ends at once is spared the cost.
    pub fn hold_memory(&mut self, py: Python) {
        if let Owner::Tensor(tensor) = &self.owner
            && let Ok(storage) = tensor.call_method0(py, intern!(py, "untyped_storage"))
        {
            self.owner = Owner::Object(storage);
        }
    }

    /// The tensor whose memory it is, until `hold_memory`.
    pub fn tensor(&self) -> Result<&Py<PyAny>> {
        let Owner::Tensor(tensor) = &self.owner else {
            invalid!("a call on a GPU takes only PyTorch's tensors")
        };
        Ok(tensor)
    }

    pub fn bytes(&self) -> usize {
        self.count * self.element.bytes
    }

    pub fn is_contiguous(&self) -> bool {
        self.strides.is_none()
    }

    /// Calls `visit` with the start and the bytes of each run of elements, in order.
    #[inline]
    pub fn for_each_run(&self, mut visit: impl FnMut(*mut u8, usize)) {
        match &self.strides {
            Some(strides) => strides.for_each_run(self.base, visit),
            None if self.count > 0 => visit(self.base, self.bytes()),
            None => {}
        }
    }
}

fn read_only<T>() -> Result<T> {
    invalid!("the array is written, but it is read-only")
}

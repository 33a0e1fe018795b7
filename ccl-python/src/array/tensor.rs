//! PyTorch's tensors, through DLPack's table of C functions: it allocates nothing, and needs no libtorch.

use super::dlpack::{Description, MAJOR_VERSION};
use super::{Access, Array, Owner};
use crate::element::Class;
use crate::error::{Result, invalid};
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

type Describe = unsafe extern "C" fn(*mut PyObject, *mut Description) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    previous: *const Self,
    managed_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

pub struct Torch {
    class: Py<PyType>,
    describe: Describe,
}

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

impl Torch {
    /// PyTorch, if this is one of its tensors. It is never imported for the question.
    #[inline]
    pub fn owning(object: &Bound<PyAny>) -> PyResult<Option<&'static Self>> {
        match TORCH.get(object.py()) {
            Some(torch) => Ok(object.get_type().is_subclass(torch.class.bind(object.py()))?.then_some(torch)),
            None if super::buffer::is_exported_by(object) => Ok(None),
            None => match Self::find(object.py())? {
                Some(torch) => {
                    TORCH.get_or_init(object.py(), || torch);
                    Self::owning(object)
                }
                None => Ok(None),
            },
        }
    }

    #[cold]
    fn find(py: Python) -> PyResult<Option<Self>> {
        let torch = py.import("sys")?.getattr("modules")?.call_method1("get", ("torch",))?;
        let Some(class) = torch.getattr_opt("Tensor")? else { return Ok(None) };
        let Some(table) = class.getattr_opt("__dlpack_c_exchange_api__")? else { return Ok(None) };
        let table = table.cast_into::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"))?;
        let mut table = table.cast::<ExchangeApi>().as_ptr().cast_const();
        // SAFETY: tables live as long as the process, and all versions start with the same two fields.
        let describe = unsafe {
            while !table.is_null() && (*table).version[0] != MAJOR_VERSION {
                table = (*table).previous;
            }
            table.as_ref().and_then(|table| table.describe)
        };
        let class = class.cast_into()?.unbind();
        Ok(describe.map(|describe| Self { class, describe }))
    }

    #[inline]
    pub fn read(&self, tensor: &Bound<PyAny>, access: Access) -> Result<Array> {
        let py = tensor.py();
        if tensor.get_type().is(&self.class)
            && let Ok(array) = self.describe(tensor)
            && !is_lazy(tensor, array.element.class)?
        {
            return Ok(array);
        }
        let plain = py.import(intern!(py, "ccl_rs.torch._tensors"))?.getattr(intern!(py, "plain"))?;
        let plain = plain.call1((tensor, access == Access::Write))?;
        if !plain.get_type().is_subclass(self.class.bind(py))? {
            invalid!("the tensor does not hold a tensor");
        }
        self.describe(&plain)
    }

    /// `tensor` must be of PyTorch's class.
    fn describe(&self, tensor: &Bound<PyAny>) -> Result<Array> {
        let mut description = MaybeUninit::uninit();
        // SAFETY: the function is for this class, and this thread is attached. It fills the description or raises.
        unsafe {
            if (self.describe)(tensor.as_ptr(), description.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(tensor.py()).into());
            }
            description.assume_init_ref().to_array(Owner::Tensor(tensor.clone().unbind()))
        }
    }
}

/// Whether the values differ from those in memory, by a conjugation or a negation that PyTorch has put off.
fn is_lazy(tensor: &Bound<PyAny>, class: Class) -> PyResult<bool> {
    let is = |flag| tensor.call_method0(flag)?.is_truthy();
    Ok(is(intern!(tensor.py(), "is_neg"))? || class == Class::Complex && is(intern!(tensor.py(), "is_conj"))?)
}

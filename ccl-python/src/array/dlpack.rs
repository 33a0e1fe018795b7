//! DLPack, version 1 and the unversioned form before it.

use super::{Access, Array, Owner, Place, read_only};
use crate::element::{Class, Element};
use crate::error::{Result, invalid};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use std::ffi::c_void;
use std::slice;

pub const MAJOR_VERSION: u32 = 1;

/// `kDLCPU`, and the pinned memory of CUDA and ROCm.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const CUDA_DEVICE: i32 = 2;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
pub struct Description {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    description: Description,
}

/// The capsule is never marked as consumed, so that it frees its tensor when the array drops it.
pub fn read(object: &Bound<PyAny>, access: Access) -> Result<Array> {
    let py = object.py();
    let newest = [("max_version", (MAJOR_VERSION, 1))].into_py_dict(py)?;
    let capsule = match object.call_method("__dlpack__", (), Some(&newest)) {
        // This is how the protocol says to find an older producer.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => object.call_method0("__dlpack__"),
        capsule => capsule,
    };
    let capsule = capsule?.cast_into::<PyCapsule>().map_err(PyErr::from)?;
    let description = if capsule.is_valid_checked(Some(c"dltensor")) {
        capsule.pointer_checked(Some(c"dltensor"))?.cast::<Description>().as_ptr().cast_const()
    } else {
        let tensor = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<Versioned>();
        // SAFETY: the capsule's name says what it holds, and the version asked for says how that is laid out.
        let tensor = unsafe { tensor.as_ref() };
        if access == Access::Write && tensor.flags & (READ_ONLY | IS_COPIED) != 0 {
            return read_only();
        }
        &tensor.description
    };
    // SAFETY: the capsule keeps the description, and what it describes, alive.
    unsafe { (*description).to_array(Owner::Object(capsule.into_any().unbind())) }
}

impl Description {
    /// # Safety
    /// A producer must have filled this in, for memory that `owner` keeps alive.
    pub(super) unsafe fn to_array(&self, owner: Owner) -> Result<Array> {
        let place = match self.device_type {
            kind if HOST_DEVICES.contains(&kind) => Place::Host,
            CUDA_DEVICE => Place::Gpu(self.device_id as u16),
            kind => invalid!("the array is not in host memory: its DLPack device type is {kind}"),
        };
        let element = self.element()?;
        let base = self.data.wrapping_add(self.byte_offset as usize);
        let entries = |list: *const i64| match list.is_null() {
            true => &[][..],
            // SAFETY: a list that is present has an entry for each dimension.
            false => unsafe { slice::from_raw_parts(list, self.ndim as usize) },
        };
        let (shape, width) = (entries(self.shape), element.bytes as isize);
        if self.strides.is_null() {
            let count = shape.iter().fold(1, |count: usize, &length| count.saturating_mul(length as usize));
            return Array::laid_out((place, base), element, [(count, width)].into_iter(), owner);
        }
        let axes = shape.iter().zip(entries(self.strides));
        let axes = axes.map(|(&length, &stride)| (length as usize, (stride as isize).wrapping_mul(width)));
        Array::laid_out((place, base), element, axes, owner)
    }

    fn element(&self) -> Result<Element> {
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        if bits == 0 || bits % 8 != 0 {
            invalid!("the array's elements have {bits} bits, which is no whole number of bytes");
        }
        let class = match (self.code, self.lanes) {
            (0, 1) => Class::Int,
            (1, 1) => Class::Uint,
            (2, 1) => Class::Float,
            (4, 1) => Class::Bfloat,
            (5, 1) => Class::Complex,
            (6, 1) => Class::Bool,
            (10, 1) => Class::E4m3,
            (12, 1) => Class::E5m2,
            (code, _) => Class::Opaque(code),
        };
        Ok(Element { class, bytes: bits / 8 })
    }
}

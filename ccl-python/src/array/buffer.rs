//! Python's buffer protocol.
//!
//! It joined the stable ABI unchanged in 3.11, so PyO3 hides it from a module for 3.10, and it is declared here.

use super::{Access, Array, Owner, Place, read_only};
use crate::element::{Class, Element};
use crate::error::{Result, invalid};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;

#[repr(C)]
struct PyBuffer {
    buf: *mut u8,
    obj: *mut PyObject,
    len: isize,
    itemsize: isize,
    readonly: c_int,
    ndim: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

/// `PyBUF_RECORDS_RO`: a format, a shape and strides.
const RECORDS: c_int = 0x1c;

unsafe extern "C" {
    fn PyObject_CheckBuffer(object: *mut PyObject) -> c_int;
    fn PyObject_GetBuffer(object: *mut PyObject, view: *mut PyBuffer, flags: c_int) -> c_int;
    fn PyBuffer_Release(view: *mut PyBuffer);
}

/// While it lives, the exporter neither frees nor moves its memory. Boxed, since it may point into itself.
pub struct View(Box<PyBuffer>);

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the view was filled, and is released once. It is left to leak if Python has ended.
        Python::try_attach(|_| unsafe { PyBuffer_Release(&mut *self.0) });
    }
}

pub fn is_exported_by(object: &Bound<PyAny>) -> bool {
    // SAFETY: the object is live, and this thread is attached.
    unsafe { PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

pub fn read(object: &Bound<PyAny>, access: Access) -> Result<Array> {
    let mut view = Box::<PyBuffer>::new_zeroed();
    // SAFETY: the object is live, this thread is attached, and zeros are a valid `PyBuffer`.
    let view = unsafe {
        if PyObject_GetBuffer(object.as_ptr(), view.as_mut_ptr(), RECORDS) != 0 {
            return Err(PyErr::fetch(object.py()).into());
        }
        View(view.assume_init())
    };
    let PyBuffer { buf, len, itemsize, readonly, ndim, format, shape, strides, .. } = *view.0;
    if readonly != 0 && access == Access::Write {
        return read_only();
    }
    // SAFETY: a format is a C string that lives as long as the view.
    let format = if format.is_null() { c"B" } else { unsafe { CStr::from_ptr(format) } };
    let element = Element { class: class(&format.to_string_lossy())?, bytes: itemsize as usize };
    if element.bytes == 0 {
        invalid!("the array's elements have no bytes");
    }
    // A scalar has no strides, and ctypes gives none.
    if strides.is_null() {
        let axis = ((len / itemsize) as usize, itemsize);
        return Array::laid_out((Place::Host, buf), element, [axis].into_iter(), Owner::Buffer(view));
    }
    // SAFETY: each has `ndim` entries, and lives as long as the view.
    let [shape, strides] = [shape, strides].map(|it| unsafe { slice::from_raw_parts(it, ndim as usize) });
    let axes = shape.iter().zip(strides).map(|(&length, &stride)| (length as usize, stride));
    Array::laid_out((Place::Host, buf), element, axes, Owner::Buffer(view))
}

/// Reads a format of the `struct` module, as PEP 3118 extends it.
fn class(format: &str) -> Result<Class> {
    // In a record, the fields' names stand between colons.
    if format.split(':').step_by(2).any(|codes| codes.contains('O')) {
        invalid!("the array holds Python objects, which mean nothing in another process");
    }
    let own_order = if cfg!(target_endian = "little") { '<' } else { '>' };
    Ok(match format.trim_start_matches(['@', '=', '^', own_order]) {
        "?" => Class::Bool,
        "b" | "h" | "i" | "l" | "q" | "n" => Class::Int,
        "B" | "H" | "I" | "L" | "Q" | "N" | "c" => Class::Uint,
        "e" | "f" | "d" => Class::Float,
        "Zf" | "Zd" | "F" | "D" => Class::Complex,
        _ => Class::Opaque(0),
    })
}

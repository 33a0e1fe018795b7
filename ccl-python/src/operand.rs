//! One side of a call, as the library wants it: in one run of memory, or in one for each rank.

use crate::array::{Access, Array, Place};
use crate::element::Element;
use crate::error::{Result, invalid};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use smallvec::SmallVec;
use std::ops::Range;
use std::ptr;

/// An array, or a list with an array for each rank. Where the library can't use them as they lie, a copy stands in.
#[derive(Default)]
pub struct Operand {
    arrays: SmallVec<Array, 1>,
    is_list: bool,
    staging: Option<Staging>,
    /// Empty unless the call is made with lists of addresses.
    pub addresses: Vec<*mut u8>,
}

enum Staging {
    /// Its capacity is the copy.
    Host(Vec<u8>),
    /// A flat tensor, which only PyTorch's operations fill and read.
    Gpu(Box<Array>),
}

// SAFETY: the addresses are those of its arrays, or of its copy.
unsafe impl Send for Operand {}

impl Operand {
    pub fn new(object: &Bound<PyAny>, access: Access) -> Result<Self> {
        let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
        let arrays: SmallVec<Array, 1> = match is_list {
            true => object.try_iter()?.map(|item| Array::new(&item?, access)).collect::<Result<_>>()?,
            false => [Array::new(object, access)?].into(),
        };
        if let Some(other) = arrays.iter().find(|array| array.element != arrays[0].element) {
            invalid!("the list mixes {} and {}", arrays[0].element, other.element);
        }
        Ok(Self { arrays, is_list, ..Self::default() })
    }

    pub fn element(&self) -> Option<Element> {
        self.arrays.first().map(|array| array.element)
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.arrays.iter().map(|array| array.place)
    }

    pub fn count(&self) -> usize {
        self.arrays.iter().fold(0, |total, array| array.count.saturating_add(total))
    }

    /// The elements in each array of a list.
    pub fn counts(&self) -> Option<Vec<usize>> {
        self.is_list.then(|| self.arrays.iter().map(|array| array.count).collect())
    }

    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.element().map_or(0, |element| element.bytes))
    }

    fn filled(&self) -> impl Iterator<Item = &Array> + Clone {
        self.arrays.iter().filter(|array| array.count > 0)
    }

    /// The addresses that the arrays fill, if they lie end to end.
    pub fn span(&self) -> Option<Range<usize>> {
        let start = self.filled().next().map_or(0, |array| array.base.addr());
        let extend = |end, array: &Array| {
            (array.is_contiguous() && array.base.addr() == end).then(|| end + array.bytes())
        };
        self.filled().try_fold(start, extend).map(|end| start..end)
    }

    /// The addresses that each array fills, if none has gaps.
    pub fn runs(&self) -> Option<Vec<Range<usize>>> {
        let run = |array: &Array| {
            array.is_contiguous().then(|| array.base.addr()..array.base.addr() + array.bytes())
        };
        self.filled().map(run).collect()
    }

    /// Fills `addresses`: with each array's if they lie apart, and otherwise with the one of the whole.
    pub fn list(&mut self) {
        self.addresses = match self.staging.is_none() && self.span().is_none() {
            true => self.arrays.iter().map(|array| array.base).collect(),
            false => vec![self.base()],
        };
    }

    /// Makes room for a copy, which stands in for the arrays from now on.
    pub fn stage(&mut self) -> Result<()> {
        let (mut staging, bytes) = (Vec::new(), self.bytes());
        if staging.try_reserve_exact(bytes).is_err() {
            invalid!("there is no memory for a contiguous copy of {bytes} bytes");
        }
        self.staging = Some(Staging::Host(staging));
        Ok(())
    }

    /// `stage` for a call on a GPU. PyTorch's current stream fills the copy of an input.
    pub fn stage_on_gpu(&mut self, py: Python, is_input: bool) -> Result<()> {
        let copy = helpers(py)?.call_method1(intern!(py, "flat_copy"), (self.tensors()?, is_input))?;
        let copy = Array::new(&copy, Access::Write)?;
        assert!(copy.is_contiguous() && copy.bytes() == self.bytes());
        self.staging = Some(Staging::Gpu(copy.into()));
        Ok(())
    }

    /// Has PyTorch's current stream write the copy, if there is one, to the tensors.
    pub fn unpack_on_gpu(&self, py: Python) -> Result<()> {
        if let Some(copy) = self.copy_on_gpu()? {
            helpers(py)?.call_method1(intern!(py, "spread"), (copy, self.tensors()?))?;
        }
        Ok(())
    }

    pub fn tensors(&self) -> Result<Vec<&Py<PyAny>>> {
        self.arrays.iter().map(Array::tensor).collect()
    }

    pub fn copy_on_gpu(&self) -> Result<Option<&Py<PyAny>>> {
        let Some(Staging::Gpu(copy)) = &self.staging else { return Ok(None) };
        copy.tensor().map(Some)
    }

    pub fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    pub fn hold_memory(&mut self, py: Python) {
        self.arrays.iter_mut().for_each(|array| array.hold_memory(py));
    }

    /// Where the library finds it.
    pub fn base(&mut self) -> *mut u8 {
        match &mut self.staging {
            Some(Staging::Host(copy)) => copy.as_mut_ptr(),
            Some(Staging::Gpu(copy)) => copy.base,
            None => self.filled().next().map_or(ptr::null_mut(), |array| array.base),
        }
    }

    /// Fills the copy, if the host has one.
    pub fn pack(&mut self) {
        // SAFETY: the run is in a live array, and the place is in the copy.
        self.for_each_staged(|run, place, bytes| unsafe { ptr::copy_nonoverlapping(run, place, bytes) });
    }

    /// Writes the copy, if the host has one, to the arrays.
    ///
    /// # Safety
    /// The arrays must have been opened for writing, and the copy must have been filled.
    pub unsafe fn unpack(&mut self) {
        // SAFETY: as in `pack`.
        self.for_each_staged(|run, place, bytes| unsafe { ptr::copy_nonoverlapping(place, run, bytes) });
    }

    #[inline]
    fn for_each_staged(&mut self, copy: impl Fn(*mut u8, *mut u8, usize)) {
        let Some(Staging::Host(staging)) = &mut self.staging else { return };
        let mut place = staging.as_mut_ptr();
        for array in &self.arrays {
            array.for_each_run(|run, bytes| {
                copy(run, place, bytes);
                place = place.wrapping_add(bytes);
            });
        }
    }
}

fn helpers(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(intern!(py, "ccl_rs.torch._tensors"))
}

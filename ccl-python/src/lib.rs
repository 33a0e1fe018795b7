//! `ccl_rs._core`: what the Python module and the PyTorch backend both call.
//!
//! A Python object is read as an [`array::Array`]. One array, or a list of them, is an [`operand::Operand`].
//! A [`call::Prepared`] call has checked its operands' lengths, and a
//! [`flight::Flight`] keeps them alive until the library has let go of them. On a GPU it is a [`launch::Launch`]
//! instead, and PyTorch's allocator keeps them.
//!
//! No thread of the library ever runs Python.

mod array;
mod call;
mod communicator;
mod element;
mod error;
mod flight;
mod gpu;
mod interrupt;
mod joining;
mod launch;
mod memory;
mod operand;
mod range;
mod reduction;
mod request;

use pyo3::prelude::*;

/// The native half of `ccl_rs`. Its interface may change in any release.
#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use super::{
        communicator::Communicator,
        joining::{join, join_launched, new_id, shorter_timeout},
        launch::Launch,
        memory::SharedMemory,
        range::Range,
        request::Request,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

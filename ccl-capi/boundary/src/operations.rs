//! Operations that a program creates.

use crate::{Belongings, Failure, Handle, Out, Result, Shelf, arguments};
use ccl::{CustomOp, DataType};
use std::ffi::{c_int, c_void};
use std::slice;

/// Says that a scalar is read at each call.
pub const SCALAR_DEVICE: c_int = 0;
/// Says that it is read at once.
pub const SCALAR_HOST_IMMEDIATE: c_int = 1;

/// What a failed creation leaves: the number of built-in operations.
const NO_OP: c_int = 5;

/// The C++ API shares these numbers, and has its own names for a few at each end.
pub(crate) static OPERATIONS: Belongings<CustomOp> = Belongings::new("op", Shelf::new(0x1000..0x7fff_f000));

/// The operation with this code, for a call on `comm`. `enumeration` is the face's name for the code's type.
#[cold]
pub fn find(code: c_int, comm: Handle, enumeration: &str) -> Result<CustomOp> {
    let found = OPERATIONS.get(code as u64).ok_or_else(|| arguments::unknown("op", code, enumeration))?;
    comm.share()?;
    if found.0 == comm {
        Ok(found.1)
    } else {
        Err(Failure::argument("op was created for another communicator"))
    }
}

/// Gives the program the code of what `make` makes.
pub fn create(mut op: Out<c_int>, comm: Handle, make: impl FnOnce() -> Result<CustomOp>) -> Result {
    let op = op.write("op", NO_OP)?;
    *op = OPERATIONS.add(comm, make)? as c_int;
    Ok(())
}

/// Calls that have been made or queued keep the operation.
pub fn destroy(op: c_int, comm: Handle) -> Result {
    OPERATIONS.remove(comm, u64::from(op as u32))
}

/// `enumeration` is the face's name for the type of `residence`.
///
/// # Safety
/// Unless it is NULL, `scalar` must point to one element whenever `residence` says that it is read.
pub unsafe fn premul_sum(
    scalar: *const c_void,
    data_type: DataType,
    residence: c_int,
    enumeration: &str,
) -> Result<CustomOp> {
    // SAFETY: This function has the same terms.
    unsafe {
        match residence {
            _ if scalar.is_null() => Err(Failure::argument("scalar is NULL")),
            SCALAR_DEVICE => Ok(CustomOp::premul_sum_at(data_type, scalar.cast())),
            SCALAR_HOST_IMMEDIATE => Ok(CustomOp::premul_sum_bytes(
                data_type,
                slice::from_raw_parts(scalar.cast(), data_type.size()),
            )?),
            _ => Err(arguments::unknown("residence", residence, enumeration)),
        }
    }
}

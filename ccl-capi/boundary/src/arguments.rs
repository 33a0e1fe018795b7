//! The integers that mean the same in every face.

use crate::{Failure, Result};
use ccl::{DataType, Op, Rank};
use std::ffi::c_int;

/// The colour of a rank that joins no child of a split.
pub const NO_COLOR: c_int = -1;

// The two lookups use arrays because a `match` compiles to an indirect jump.

/// The type with this code, if it is one that every face has.
#[inline]
pub fn data_type(code: c_int) -> Option<DataType> {
    use DataType::*;
    const TYPES: &[DataType] = &[I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16];
    TYPES.get(code as usize).copied()
}

/// The operation with this code. `enumeration` is the face's name for its C type.
#[inline]
pub fn op(code: c_int, enumeration: &str) -> Result<Op> {
    const OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];
    OPS.get(code as usize).copied().ok_or_else(|| unknown("op", code, enumeration))
}

/// The failure for a code that is not in its enumeration.
#[cold]
pub fn unknown(argument: &str, code: c_int, enumeration: &str) -> Failure {
    Failure::argument(format_args!("{argument} is {code}, which is not a known {enumeration}"))
}

/// A rank, a number of them, or a device's number. `name` is the argument's.
pub fn natural(name: &str, value: c_int) -> Result<Rank> {
    value.try_into().map_err(|_| Failure::argument(format_args!("{name} is {value}, but cannot be negative")))
}

/// A colour for [`ccl::Communicator::split`].
pub fn color(color: c_int) -> Result<Option<u32>> {
    (color != NO_COLOR).then(|| Ok(natural("color", color)? as u32)).transpose()
}

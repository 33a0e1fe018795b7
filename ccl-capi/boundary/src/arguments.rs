//! The integers that mean the same in every face.

use crate::{Failure, Handle, Result};
use ccl::{DataType, Op, Rank};
use std::ffi::c_int;
use std::time::Duration;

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

/// The operation with this code, if it is not one that a program has created.
#[inline]
pub fn built_in_op(code: c_int) -> Option<Op> {
    const OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];
    OPS.get(code as usize).copied()
}

/// Reads a value that is passed by its address. `name` is the argument's.
///
/// # Safety
/// Unless it is NULL, `pointer` must be valid for reading.
#[inline]
pub unsafe fn read<T>(name: &str, pointer: *const T) -> Result<T> {
    if pointer.is_null() {
        return Err(Failure::argument(format_args!("{name} is NULL")));
    }
    // SAFETY: This function has the same terms.
    Ok(unsafe { pointer.read_unaligned() })
}

/// [`read`] without a copy, which would have to wait for the caller's stores to each field.
///
/// # Safety
/// Unless it is NULL or misaligned, `pointer` must be valid as a reference.
#[inline]
pub unsafe fn borrow<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    if !pointer.is_aligned() {
        return Err(Failure::argument(format_args!("{name} is misaligned")));
    }
    // SAFETY: This function has the same terms.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::argument(format_args!("{name} is NULL")))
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

/// A timeout. One that no job will live to see is none. `name` is the argument's.
pub fn timeout(name: &str, seconds: f64) -> Result<Option<Duration>> {
    match seconds {
        1e9.. => Ok(None),
        _ if seconds > 0.0 => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(Failure::argument(format_args!("{name} is {seconds}, but must be above 0"))),
    }
}

/// The ranks that a shrink of `parent` leaves out.
///
/// # Safety
/// Unless it is NULL, `list` must have `count` elements.
pub unsafe fn excluded(parent: Handle, list: *const c_int, count: c_int) -> Result<Vec<Rank>> {
    let ((own, size), count) = (parent.place()?, natural("excluded_count", count)?);
    if count >= size {
        return Err(Failure::argument(format_args!("excluded_count is {count}, but there are {size} ranks")));
    }
    if count > 0 && list.is_null() {
        return Err(Failure::argument("excluded is NULL"));
    }
    let check = |index| {
        // SAFETY: The caller vouches for the length.
        let rank = unsafe { list.add(index).read_unaligned() };
        Rank::try_from(rank).ok().filter(|&rank| rank < size && rank != own).ok_or_else(|| {
            let last = size - 1;
            Failure::argument(format_args!(
                "excluded[{index}] is {rank}, but must be another rank of 0 to {last}"
            ))
        })
    };
    (0..count).map(check).collect()
}

//! Operations that a program creates.

use super::belongings::Belongings;
use super::codes::{self, Status, guard};
use ccl::{CustomOp, DataType};
use ccl_boundary::{Failure, Handle, Out, Result, Shelf, arguments};
use std::ffi::{c_int, c_void};
use std::slice;
use std::sync::{Arc, OnceLock};

pub const SCALAR_DEVICE: c_int = 0;
pub const SCALAR_HOST_IMMEDIATE: c_int = 1;

/// What a failed creation leaves: `onecclNumOps`.
const NO_OP: c_int = 5;

/// The C++ API shares these numbers, and has its own names for a few at each end.
pub static OPERATIONS: Belongings<Operation> = Belongings::new("op", Shelf::new(0x1000..0x7fff_f000));

type Fold = unsafe extern "C" fn(*mut u8, *const u8, usize, usize, *mut c_void);
type Release = unsafe extern "C" fn(*mut c_void);

#[derive(Clone)]
pub enum Operation {
    Function(CustomOp),
    PreMulSum(DataType, CustomOp),
    /// Its scalar is read at each call.
    LatePreMulSum(DataType, Lent),
}

/// A pointer that the program has given for use on any thread.
#[derive(Clone, Copy)]
pub struct Lent(*mut c_void);

// SAFETY: The headers tell the program so.
unsafe impl Send for Lent {}
// SAFETY: Likewise.
unsafe impl Sync for Lent {}

struct Callback {
    fold: Fold,
    context: Lent,
    /// Set only once the operation exists.
    release: OnceLock<Release>,
}

impl Drop for Callback {
    fn drop(&mut self) {
        if let Some(release) = self.release.get() {
            // SAFETY: The program gave it for this.
            unsafe { release(self.context.0) }
        }
    }
}

/// The operation with this code, for a call on `comm`.
///
/// # Safety
/// A scalar that is read at each call must still be valid.
#[cold]
pub unsafe fn find(code: c_int, comm: Handle, data_type: DataType) -> Result<CustomOp> {
    comm.share()?;
    let (owner, operation) =
        OPERATIONS.get(code as u64).ok_or_else(|| arguments::unknown("op", code, "onecclRedOp_t"))?;
    match operation {
        _ if owner != comm => Err(Failure::argument("op was created for another communicator")),
        Operation::PreMulSum(own, _) | Operation::LatePreMulSum(own, _) if own != data_type => {
            Err(Failure::argument(format_args!("datatype is {data_type}, but op was created for {own}")))
        }
        Operation::Function(op) | Operation::PreMulSum(_, op) => Ok(op),
        // SAFETY: This function has the same terms.
        Operation::LatePreMulSum(_, scalar) => unsafe { premul_sum(data_type, scalar) },
    }
}

/// # Safety
/// `scalar` must point to one element.
unsafe fn premul_sum(data_type: DataType, scalar: Lent) -> Result<CustomOp> {
    // SAFETY: This function has the same terms.
    let bytes = unsafe { slice::from_raw_parts(scalar.0.cast(), data_type.size()) };
    Ok(CustomOp::premul_sum_bytes(data_type, bytes)?)
}

fn create(
    function: &str,
    mut op: Out<c_int>,
    comm: Handle,
    make: impl FnOnce() -> Result<Operation>,
) -> Status {
    guard(function, || {
        let op = op.write("op", NO_OP)?;
        *op = OPERATIONS.add(comm, make)? as c_int;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclRedOpCreatePreMulSum(
    op: Out<c_int>,
    scalar: *mut c_void,
    datatype: c_int,
    residence: c_int,
    comm: Handle,
) -> Status {
    create("onecclRedOpCreatePreMulSum", op, comm, || {
        let (data_type, scalar) = (codes::data_type(datatype)?, Lent(scalar));
        match residence {
            _ if scalar.0.is_null() => Err(Failure::argument("scalar is NULL")),
            SCALAR_DEVICE => Ok(Operation::LatePreMulSum(data_type, scalar)),
            SCALAR_HOST_IMMEDIATE => {
                // SAFETY: The caller passes one element.
                Ok(Operation::PreMulSum(data_type, unsafe { premul_sum(data_type, scalar) }?))
            }
            _ => Err(arguments::unknown("residence", residence, "onecclScalarResidence_t")),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclRedOpCreate(
    op: Out<c_int>,
    function: Option<Fold>,
    element_bytes: usize,
    context: *mut c_void,
    release: Option<Release>,
    comm: Handle,
) -> Status {
    create("onecclRedOpCreate", op, comm, || {
        let fold = function.ok_or_else(|| Failure::argument("function is NULL"))?;
        let callback = Arc::new(Callback { fold, context: Lent(context), release: OnceLock::new() });
        let it = callback.clone();
        let made = CustomOp::untyped(element_bytes, move |left, right, offset| {
            // SAFETY: These are the arguments that the header promises the function.
            unsafe {
                (it.fold)(left.as_mut_ptr(), right.as_ptr(), left.len() / element_bytes, offset, it.context.0)
            }
        })?;
        release.inspect(|&release| _ = callback.release.set(release));
        Ok(Operation::Function(made))
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclRedOpDestroy(op: c_int, comm: Handle) -> Status {
    guard("onecclRedOpDestroy", || OPERATIONS.remove(comm, u64::from(op as u32)))
}

//! Operations that a program creates.

use crate::codes::{self, Status, guard};
use ccl_boundary::operations::{self, premul_sum};
use ccl_boundary::{Handle, Out};
use std::ffi::{c_int, c_void};

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclRedOpCreatePreMulSum(
    op: Out<c_int>,
    scalar: *mut c_void,
    datatype: c_int,
    residence: c_int,
    comm: Handle,
) -> Status {
    // SAFETY: The header binds the caller to the same terms.
    let make =
        || unsafe { premul_sum(scalar, codes::data_type(datatype)?, residence, "ncclScalarResidence_t") };
    guard("ncclRedOpCreatePreMulSum", || operations::create(op, comm, make))
}

#[unsafe(no_mangle)]
extern "C" fn ncclRedOpDestroy(op: c_int, comm: Handle) -> Status {
    guard("ncclRedOpDestroy", || operations::destroy(op, comm))
}

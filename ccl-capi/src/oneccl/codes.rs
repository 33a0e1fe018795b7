//! The numbers that stand for results, types and operations.

use crate::boundary::{Cause, Failure, Result};
use ccl::{DataType, ErrorKind, Op};
use std::ffi::{CStr, c_int};

/// The release of oneCCL whose interface this is: 2022.2.0.
pub const VERSION: c_int = 20_220_200;

pub const UNIQUE_ID_BYTES: usize = 4096;

pub const INT8: c_int = 0;
pub const SUM: c_int = 0;

/// Far above oneCCL's and NCCL's types, which may grow.
const INT16: c_int = 0x1000;
const UINT16: c_int = 0x1001;

macro_rules! statuses {
    ($($name:ident = $code:literal: $text:literal,)*) => {
        /// `onecclResult_t`.
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub enum Status {
            $($name = $code,)*
        }

        impl Status {
            /// Every result, with its description.
            pub const ALL: &[(Self, &CStr)] = &[$((Self::$name, $text),)*];
        }
    };
}

statuses! {
    Success = 0: c"success",
    Error = 1: c"error",
    SystemError = 2: c"system error, lost rank or timeout",
    InternalError = 3: c"internal error",
    InvalidArgument = 4: c"invalid argument",
    InvalidUsage = 5: c"invalid usage",
    InProgress = 6: c"in progress",
    FailureGPU = 7: c"GPU failure",
    FailureCPU = 8: c"CPU failure",
    AllocFailureCPU = 9: c"out of host memory",
    AllocFailureGPU = 10: c"out of device memory",
    PluginException = 11: c"plugin exception",
    NotImplemented = 12: c"not implemented",
}

impl From<Cause> for Status {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Error(ErrorKind::InvalidArgument) => Self::InvalidArgument,
            Cause::Error(ErrorKind::InvalidUsage | ErrorKind::Mismatch) => Self::InvalidUsage,
            Cause::Error(ErrorKind::System | ErrorKind::PeerLost | ErrorKind::Timeout) => Self::SystemError,
            Cause::Error(ErrorKind::Device) => Self::FailureGPU,
            Cause::Error(_) => Self::Error,
            Cause::NotImplemented => Self::NotImplemented,
            Cause::Panic => Self::InternalError,
        }
    }
}

// The two lookups use arrays because a `match` compiles to an indirect jump.

#[inline]
pub fn data_type(code: c_int) -> Result<DataType> {
    use DataType::*;
    const STANDARD: &[DataType] = &[I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16];
    match (STANDARD.get(code as usize), code) {
        (Some(&data_type), _) => Ok(data_type),
        (None, INT16) => Ok(I16),
        (None, UINT16) => Ok(U16),
        (None, _) => Err(unknown("datatype", code, "onecclDataType_t")),
    }
}

#[inline]
pub fn op(code: c_int) -> Result<Op> {
    const OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Max, Op::Min, Op::Avg];
    OPS.get(code as usize).copied().ok_or_else(|| unknown("op", code, "onecclRedOp_t"))
}

#[cold]
fn unknown(argument: &str, code: c_int, enumeration: &str) -> Failure {
    Failure::argument(format_args!("{argument} is {code}, which is not a known {enumeration}"))
}

//! The numbers that stand for results, types and operations.

use ccl::{DataType, ErrorKind};
use ccl_boundary::{Cause, Result, arguments};
use std::ffi::c_int;

/// The release of oneCCL whose interface this is: 2022.2.0.
pub const VERSION: c_int = 20_220_200;

pub const UNIQUE_ID_BYTES: usize = 4096;

/// Far above oneCCL's and NCCL's types, which may grow.
const INT16: c_int = 0x1000;
const UINT16: c_int = 0x1001;
const FLOAT8_E4M3: c_int = 0x1002;
const FLOAT8_E5M2: c_int = 0x1003;

ccl_boundary::statuses! {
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
            Cause::InProgress => Self::InProgress,
            Cause::Panic => Self::InternalError,
        }
    }
}

#[inline]
pub fn data_type(code: c_int) -> Result<DataType> {
    match (arguments::data_type(code), code) {
        (Some(data_type), _) => Ok(data_type),
        (None, INT16) => Ok(DataType::I16),
        (None, UINT16) => Ok(DataType::U16),
        (None, FLOAT8_E4M3) => Ok(DataType::F8E4M3),
        (None, FLOAT8_E5M2) => Ok(DataType::F8E5M2),
        (None, _) => Err(arguments::unknown("datatype", code, "onecclDataType_t")),
    }
}

//! The numbers that stand for results and types.

use ccl::{DataType, ErrorKind};
use ccl_boundary::{Cause, Result, arguments};
use std::ffi::c_int;

/// The release of NCCL whose interface this is: 2.28.9.
pub const VERSION: c_int = 22_809;

const FLOAT8_E4M3: c_int = 10;
const FLOAT8_E5M2: c_int = 11;

ccl_boundary::statuses! {
    Success = 0: c"success",
    UnhandledCudaError = 1: c"no GPU, or a CUDA call failed",
    SystemError = 2: c"system error or timeout",
    InternalError = 3: c"internal error",
    InvalidArgument = 4: c"invalid argument",
    InvalidUsage = 5: c"invalid usage, or not implemented by ccl-rs",
    RemoteError = 6: c"a rank died, left or aborted",
    InProgress = 7: c"in progress",
}

impl From<Cause> for Status {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Error(ErrorKind::InvalidArgument) => Self::InvalidArgument,
            Cause::Error(ErrorKind::InvalidUsage | ErrorKind::Mismatch) | Cause::NotImplemented => {
                Self::InvalidUsage
            }
            Cause::Error(ErrorKind::PeerLost | ErrorKind::Aborted) => Self::RemoteError,
            Cause::Error(ErrorKind::Device) => Self::UnhandledCudaError,
            Cause::Error(_) => Self::SystemError,
            Cause::InProgress => Self::InProgress,
            Cause::Panic => Self::InternalError,
        }
    }
}

pub fn data_type(code: c_int) -> Result<DataType> {
    match code {
        FLOAT8_E4M3 => Ok(DataType::F8E4M3),
        FLOAT8_E5M2 => Ok(DataType::F8E5M2),
        _ => arguments::data_type(code).ok_or_else(|| arguments::unknown("datatype", code, "ncclDataType_t")),
    }
}

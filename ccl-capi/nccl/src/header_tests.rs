//! Checks the header's constants and layouts against the code's, by having the C compiler assert each.

use crate::codes::{self, Status};
use crate::config::{Config, SharingConfig, SimInfo};
use crate::joining::{Id, SHRINK_ABORT, SHRINK_DEFAULT};
use ccl::DataType;
use ccl_boundary::arguments::NO_COLOR;
use ccl_boundary::config::{Head, UNDEFINED};
use ccl_boundary::header_check::Header;
use ccl_boundary::operations;
use std::mem::offset_of;

const HEADER: Header =
    Header { path: concat!(env!("CARGO_MANIFEST_DIR"), "/include/nccl.h"), prefix: "nccl" };

#[test]
fn enumerators() {
    HEADER.assert(Status::ALL.iter().map(|&(status, _)| (format!("nccl{status:?}"), status as i32)));
    let mut types = DataType::ALL.to_vec();
    types.retain(|data_type| ![DataType::I16, DataType::U16].contains(data_type));
    HEADER.assert_types(&types, |code| codes::data_type(code).ok());
    HEADER.assert_operations();
}

#[test]
fn constants() {
    HEADER.assert([
        ("NCCL_VERSION_CODE", codes::VERSION),
        ("NCCL_CONFIG_UNDEF_INT", UNDEFINED),
        ("NCCL_SPLIT_NOCOLOR", NO_COLOR),
        ("NCCL_SHRINK_DEFAULT", SHRINK_DEFAULT),
        ("NCCL_SHRINK_ABORT", SHRINK_ABORT),
        ("NCCL_WIN_COLL_SYMMETRIC", crate::windows::COLL_SYMMETRIC),
        ("ncclScalarDevice", operations::SCALAR_DEVICE),
        ("ncclScalarHostImmediate", operations::SCALAR_HOST_IMMEDIATE),
    ]);
}

#[test]
fn layouts() {
    HEADER.assert([
        ("sizeof(ncclResult_t)", size_of::<Status>()),
        ("sizeof(ncclUniqueId)", size_of::<Id>()),
        ("offsetof(ncclConfig_t, magic)", offset_of!(Head, magic)),
        ("offsetof(ncclConfig_t, blocking)", offset_of!(Config, blocking)),
        ("offsetof(ncclConfig_t, splitShare)", offset_of!(SharingConfig, split_share)),
        ("sizeof(ncclSimInfo_t)", size_of::<SimInfo>()),
        ("offsetof(ncclSimInfo_t, estimatedTime)", offset_of!(SimInfo, estimated_time)),
    ]);
}

//! Checks the headers' constants and layouts against the code's, by having the C compiler assert each.
//!
//! `tests/c/run` compares the declared functions with those that the built library exports.

use super::codes::{self, Status};
use super::config::{self, Config, Extended};
use super::joining::PaddedId;
use super::requests::{self, Call};
use super::windows;
use ccl::{DataType, Store};
use ccl_boundary::arguments::NO_COLOR;
use ccl_boundary::config::{Head, UNDEFINED};
use ccl_boundary::header_check::Header;
use ccl_boundary::operations;
use ccl_boundary::{GROUPED, Handle, NO_RANK, Ticket};
use std::mem::offset_of;

const HEADER: Header =
    Header { path: concat!(env!("CARGO_MANIFEST_DIR"), "/include/oneapi/ccl_ext.h"), prefix: "oneccl" };

#[test]
fn results() {
    HEADER.assert(Status::ALL.iter().map(|&(status, _)| (format!("oneccl{status:?}"), status as i32)));
}

#[test]
fn types_and_operations() {
    HEADER.assert_types(DataType::ALL, |code| codes::data_type(code).ok());
    HEADER.assert_operations();
}

#[test]
fn kinds_of_call() {
    let name = |kind| {
        let name = format!("onecclCall{kind:?}").replace("Allr", "AllR").replace("Allg", "AllG");
        name.replace("Alltoall", "AllToAll").replace("rv", "rV").replace("lv", "lV")
    };
    assert_eq!(requests::KINDS.len(), ccl::Collective::ALL.len());
    HEADER.assert(requests::KINDS.iter().map(name).zip(0..));
}

#[test]
fn constants() {
    HEADER.assert([
        ("ONECCL_VERSION_CODE", codes::VERSION),
        ("ONECCL_CONFIG_UNDEF_INT", UNDEFINED),
        ("ONECCL_SPLIT_NOCOLOR", NO_COLOR),
        ("ONECCL_NO_RANK", NO_RANK),
        ("ONECCL_ANY_RANK", requests::ANY_RANK),
        ("ONECCL_REQUEST_GROUPED", GROUPED as i32),
        ("ONECCL_WINDOW_DEFAULT", windows::DEFAULT),
        ("ONECCL_WINDOW_COLL_SYMMETRIC", windows::COLL_SYMMETRIC),
        ("onecclScalarDevice", operations::SCALAR_DEVICE),
        ("onecclScalarHostImmediate", operations::SCALAR_HOST_IMMEDIATE),
        ("ONECCL_STORE_MAX_KEY_BYTES", Store::MOST_KEY_BYTES as i32),
        ("ONECCL_STORE_MAX_VALUE_BYTES", Store::MOST_VALUE_BYTES as i32),
    ]);
    HEADER.assert([
        ("(unsigned)onecclPluginAny", config::PLUGIN_ANY),
        ("(unsigned)onecclNull", config::PLUGIN_NULL),
        ("(unsigned)onecclLegacy", config::PLUGIN_LEGACY),
        ("(unsigned)onecclLegacyCPU", config::PLUGIN_LEGACY_CPU),
        ("(unsigned)onecclUserBackend", config::PLUGIN_USER_BACKEND),
    ]);
}

#[test]
fn layouts() {
    HEADER.assert([
        ("sizeof(onecclResult_t)", size_of::<Status>()),
        ("sizeof(onecclComm_t)", size_of::<Handle>()),
        ("sizeof(onecclUniqueId)", size_of::<PaddedId>()),
        ("sizeof(onecclConfig_t)", size_of::<Config>()),
        ("offsetof(onecclConfig_t, size)", offset_of!(Head, size)),
        ("offsetof(onecclConfig_t, magic)", offset_of!(Head, magic)),
        ("offsetof(onecclConfig_t, blocking)", offset_of!(Config, blocking)),
        ("offsetof(onecclConfig_t, netName)", offset_of!(Config, net_name)),
        ("offsetof(onecclConfig_t, splitShare)", offset_of!(Config, split_share)),
        ("offsetof(onecclConfig_t, multiThreaded)", offset_of!(Config, multi_threaded)),
        ("offsetof(onecclConfig_t, plugin)", offset_of!(Config, plugin)),
        ("sizeof(onecclConfigExt_t)", size_of::<Extended>()),
        ("offsetof(onecclConfigExt_t, timeout)", offset_of!(Extended, timeout)),
        ("sizeof(onecclDevComm_t)", size_of::<windows::DevComm>()),
        ("sizeof(onecclRequest_t)", size_of::<Ticket>()),
        ("offsetof(onecclRequest_t, source)", offset_of!(Ticket, source)),
        ("sizeof(onecclCall_t)", size_of::<Call>()),
    ]);
    macro_rules! fields {
        ($($field:ident),*) => { [$((concat!("offsetof(onecclCall_t, ", stringify!($field), ")"), offset_of!(Call, $field))),*] };
    }
    HEADER.assert(fields![
        kind,
        datatype,
        op,
        root,
        send,
        recv,
        count,
        send_counts,
        recv_counts,
        priority,
        tag
    ]);
}

//! Checks the headers' constants and layouts against the code's, by having the C compiler assert each.
//!
//! `tests/c/run` compares the declared functions with those that the built library exports.

use super::codes::{self, Status};
use super::communicator::NO_RANK;
use super::config::{self, Config, Extended};
use super::joining::PaddedId;
use ccl::DataType;
use ccl_boundary::Handle;
use ccl_boundary::arguments::NO_COLOR;
use ccl_boundary::config::{Head, UNDEFINED};
use ccl_boundary::header_check::Header;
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
fn constants() {
    HEADER.assert([
        ("ONECCL_VERSION_CODE", codes::VERSION),
        ("ONECCL_CONFIG_UNDEF_INT", UNDEFINED),
        ("ONECCL_SPLIT_NOCOLOR", NO_COLOR),
        ("ONECCL_NO_RANK", NO_RANK),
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
    ]);
}

//! Checks the headers' constants and layouts against the code's, by having the C compiler assert each.
//!
//! `tests/c/run` compares the declared functions with those that the built library exports.

use super::codes::{self, Status};
use super::communicator::PaddedId;
use super::config::{self, Config};
use crate::boundary::Handle;
use ccl::{DataType, Op};
use std::fmt::Display;
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

fn assert_in_c(equations: impl IntoIterator<Item = (impl Display, impl Display)>) {
    let mut source = String::from("#include <oneapi/ccl_ext.h>\n");
    for (expression, value) in equations {
        source += &format!("_Static_assert({expression} == {value}, \"{expression} is {value} in Rust\");\n");
    }
    let mut compiler = Command::new("cc")
        .args([
            "-std=c11",
            "-fsyntax-only",
            "-I",
            concat!(env!("CARGO_MANIFEST_DIR"), "/include"),
            "-xc",
            "-",
        ])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The one code that `decode` turns into `value`.
fn code_of<T: PartialEq>(value: T, decode: impl Fn(i32) -> Option<T>) -> i32 {
    let codes: Vec<_> = (-1..0x2000).filter(|&code| decode(code).as_ref() == Some(&value)).collect();
    assert_eq!(codes.len(), 1, "{codes:?}");
    codes[0]
}

#[test]
fn results() {
    assert_in_c(Status::ALL.iter().map(|&(status, _)| (format!("oneccl{status:?}"), status as i32)));
}

#[test]
fn types() {
    assert_in_c(DataType::ALL.iter().map(|&data_type| {
        let family = match data_type.to_string().trim_end_matches(char::is_numeric) {
            "i" => "Int",
            "u" => "Uint",
            "bf" => "Bfloat",
            _ => "Float",
        };
        let name = format!("oneccl{family}{}", 8 * data_type.size());
        (name, code_of(data_type, |code| codes::data_type(code).ok()))
    }));
}

#[test]
fn operations() {
    assert_in_c(
        Op::ALL.iter().map(|&op| (format!("oneccl{op:?}"), code_of(op, |code| codes::op(code).ok()))),
    );
}

#[test]
fn constants() {
    assert_in_c([("ONECCL_VERSION_CODE", codes::VERSION), ("ONECCL_CONFIG_UNDEF_INT", config::UNDEFINED)]);
    assert_in_c([
        ("(unsigned)onecclPluginAny", config::PLUGIN_ANY),
        ("(unsigned)onecclNull", config::PLUGIN_NULL),
        ("(unsigned)onecclLegacy", config::PLUGIN_LEGACY),
        ("(unsigned)onecclLegacyCPU", config::PLUGIN_LEGACY_CPU),
        ("(unsigned)onecclUserBackend", config::PLUGIN_USER_BACKEND),
    ]);
}

#[test]
fn layouts() {
    assert_in_c([
        ("sizeof(onecclResult_t)", size_of::<Status>()),
        ("sizeof(onecclComm_t)", size_of::<Handle>()),
        ("sizeof(onecclUniqueId)", size_of::<PaddedId>()),
        ("sizeof(onecclConfig_t)", size_of::<Config>()),
        ("offsetof(onecclConfig_t, size)", offset_of!(Config, size)),
        ("offsetof(onecclConfig_t, magic)", offset_of!(Config, magic)),
        ("offsetof(onecclConfig_t, blocking)", offset_of!(Config, blocking)),
        ("offsetof(onecclConfig_t, netName)", offset_of!(Config, net_name)),
        ("offsetof(onecclConfig_t, splitShare)", offset_of!(Config, split_share)),
        ("offsetof(onecclConfig_t, multiThreaded)", offset_of!(Config, multi_threaded)),
        ("offsetof(onecclConfig_t, plugin)", offset_of!(Config, plugin)),
    ]);
}

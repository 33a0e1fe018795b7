//! Reading a launcher's variables. An empty one counts as not set.

use ccl_core::{Error, ErrorKind, Result};
use std::env;
use std::str::FromStr;

/// The variable in which `ccl run` passes the id.
pub const ID: &str = "CCL_UNIQUE_ID";
/// The variable in which `ccl run` and torchrun pass the rank.
pub const RANK: &str = "RANK";
/// The variable in which they pass the number of ranks.
pub const SIZE: &str = "WORLD_SIZE";

pub fn text(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn is_set(name: &str) -> bool {
    text(name).is_some()
}

/// The error leaves out the value, which may be a secret.
pub fn optional<T: FromStr>(name: &str, meaning: &str) -> Result<Option<T>> {
    let parse = |value: String| value.parse().map_err(|_| invalid(name, meaning));
    text(name).map(parse).transpose()
}

pub fn required<T: FromStr>(name: &str, meaning: &str) -> Result<T> {
    optional(name, meaning)?.ok_or_else(|| unset(name))
}

pub fn invalid(name: &str, meaning: &str) -> Error {
    Error::argument(format_args!("{name} is not {meaning}"))
}

pub fn unset(name: &str) -> Error {
    let remedy = "start the program with `ccl run`, mpirun, torchrun or srun, \
                  or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT";
    Error::new(ErrorKind::InvalidUsage, format_args!("{name} is not set: {remedy}"))
}

//! What the library learns from the process's environment and from the machine.

use ccl_core::{Caches, Error, ErrorKind, Rank, Result, Settings};
use ccl_device::cpu::Kernels;
use ccl_transport::UniqueId;
use ccl_transport::machine::{self, Placement};
use std::env;
use std::str::FromStr;

const ID: &str = "CCL_UNIQUE_ID";
const RANK: &str = "RANK";
const SIZE: &str = "WORLD_SIZE";

/// The `CCL_*` settings in this process's environment.
pub fn settings_from_env() -> Result<Settings> {
    let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
    Settings::parse(env::vars_os().map(|(name, value)| (text(name), text(value))))
}

/// The variables that a launcher sets, so that [`Communicator::from_env`](crate::Communicator::from_env) joins
/// as this rank.
pub fn launch_variables(id: &UniqueId, rank: Rank, size: usize) -> Vec<(&'static str, String)> {
    let (rank, size) = (rank.to_string(), size.to_string());
    vec![
        (ID, id.to_string()),
        (RANK, rank.clone()),
        (SIZE, size.clone()),
        ("LOCAL_RANK", rank),
        ("LOCAL_WORLD_SIZE", size),
    ]
}

/// The id, rank and size that a launcher set.
pub fn launched_as() -> Result<(UniqueId, Rank, usize)> {
    Ok((variable(ID, "a unique id")?, variable(RANK, "a rank")?, variable(SIZE, "a number of ranks")?))
}

fn variable<T: FromStr>(name: &str, meaning: &str) -> Result<T> {
    let unset = || {
        Error::new(ErrorKind::InvalidUsage, format!("{name} is not set: start the program with `ccl run`"))
    };
    let value = env::var_os(name).ok_or_else(unset)?;
    value
        .to_string_lossy()
        .trim()
        .parse()
        .map_err(|_| Error::argument(format_args!("{name} is not {meaning}")))
}

/// The machine, as the calling thread may use it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Host {
    /// The CPUs in its affinity mask.
    pub cpus: Vec<usize>,
    /// How many of them it can keep busy under its cgroup's quota.
    pub cores: usize,
    /// Their caches.
    pub caches: Caches,
    /// The instruction sets that kernels can use here. The first is in use.
    pub kernels: Vec<String>,
    /// The ways in which ranks can be linked.
    pub transports: Vec<String>,
}

impl Host {
    /// Looks at the machine.
    pub fn detect() -> Self {
        let topology = Placement::topology(&[Placement::current()]);
        Self {
            cpus: machine::allowed_cpus(),
            cores: topology.cores(),
            caches: topology.caches(),
            kernels: Kernels::available().iter().map(Kernels::to_string).collect(),
            transports: vec!["shared memory".into()],
        }
    }
}

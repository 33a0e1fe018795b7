//! What the library learns from the process's environment and from the machine.

use ccl_core::{Caches, Result, Settings};
use ccl_device::cpu::Kernels;
use ccl_transport::machine::{self, Placement};
use std::env;

/// The `CCL_*` settings in this process's environment.
pub fn settings_from_env() -> Result<Settings> {
    let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
    Settings::parse(env::vars_os().map(|(name, value)| (text(name), text(value))))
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

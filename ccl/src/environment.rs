//! What the library learns from the machine.

use ccl_core::Caches;
use ccl_device::cpu::Kernels;
use ccl_transport::fabric::ofi;
use ccl_transport::machine::{self, Placement};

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
    /// The ways of linking ranks that need no other library.
    pub transports: Vec<String>,
}

impl Host {
    /// The version of libfabric and its usable providers, if it is installed. Loading it can take a second.
    pub fn libfabric() -> Option<String> {
        ofi::describe()
    }

    /// Looks at the machine.
    pub fn detect() -> Self {
        let topology = Placement::topology(&[Placement::current()]);
        Self {
            cpus: machine::allowed_cpus(),
            cores: topology.cores(),
            caches: topology.caches(),
            kernels: Kernels::available().iter().map(Kernels::to_string).collect(),
            transports: vec!["shared memory".into(), "TCP".into()],
        }
    }
}

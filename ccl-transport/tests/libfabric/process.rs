//! Running a test in processes of its own, since libfabric reads its environment once.

use crate::station::demand_namespace;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{env, thread};

/// Set in such a process.
const MARK: &str = "LIBFABRIC_TEST_CHILD";
const DEADLINE_SECONDS: &str = "40";

/// A process's environment, and the words that its command starts with.
#[derive(Debug, Default)]
pub struct Setup {
    variables: Vec<(&'static str, String)>,
    prefix: &'static [&'static str],
}

impl Setup {
    pub fn provider(name: &str) -> Self {
        Self::default().with("FI_PROVIDER", name)
    }

    /// The library of `strict.c`, in front of `tcp`.
    pub fn strict() -> Self {
        Self::provider("tcp").with("LD_LIBRARY_PATH", &env::var("STRICT_FOLDER").unwrap())
    }

    /// What users get by default, and `tcp`: on 1.17 those are two providers.
    pub fn over_tcp() -> Vec<Self> {
        vec![Self::default(), Self::provider("tcp")]
    }

    pub fn all() -> Vec<Self> {
        Self::over_network().into_iter().chain([Self::provider("shm")]).collect()
    }

    /// All but `shm`, which can crash between endpoints of one process.
    pub fn over_network() -> Vec<Self> {
        let others = ["sockets", "udp"].map(Self::provider);
        Self::over_tcp().into_iter().chain(others).chain([Self::strict()]).collect()
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// In a network with nothing but loopback, whose segments and socket buffers are as small as Ethernet's.
    pub fn with_small_buffers(self) -> Self {
        let prefix = &["unshare", "--net", "sh", "-ec", r#"ip link set lo up mtu 1500; exec "$@""#, "sh"];
        Self { prefix, ..self }
    }

    /// With an empty `/dev`.
    pub fn with_no_devices(self) -> Self {
        let prefix = &["unshare", "--mount", "sh", "-ec", r#"mount -t tmpfs none /dev; exec "$@""#, "sh"];
        Self { prefix, ..self }
    }
}

/// Runs the calling test again with each setup, and there runs `body`. It must succeed, and the library be silent.
pub fn in_each(setups: impl IntoIterator<Item = Setup>, body: impl FnOnce()) {
    demand_namespace();
    if env::var_os(MARK).is_some() {
        return body();
    }
    for setup in setups {
        let output = Command::new("timeout")
            .args(["--signal=KILL", DEADLINE_SECONDS])
            .args(setup.prefix)
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env_remove("FI_PROVIDER")
            .env(MARK, "1")
            .envs(setup.variables.clone())
            .output()
            .unwrap();
        let [report, complaints] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            report.contains(" 1 passed") && complaints.is_empty(),
            "{setup:?}: {}\n{complaints}",
            output.status
        );
        assert!(output.status.success(), "{setup:?}: {}", output.status);
    }
}

/// Runs `parent` here and `child` in a forked process, which must succeed.
pub fn beside_fork(parent: impl FnOnce(), child: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the only other thread is the test harness's, which is asleep and holds no lock.
    unsafe {
        let process = libc::fork();
        if process == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        parent();
        libc::waitpid(process, &mut status, 0);
    }
    assert_eq!(status, 0);
}

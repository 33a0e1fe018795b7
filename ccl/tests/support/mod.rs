//! Starting ranks, and knowing what they should get.

pub mod case;
mod launched;
pub mod reference;

use ccl::{Communicator, ErrorKind, Rank, Result, Settings, UniqueId};
use launched::Launched;
use std::env;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub fn settings(variables: &[(&str, &str)]) -> Settings {
    // A test that would hang fails instead, and says who it waited for.
    let patience = [("CCL_TIMEOUT".into(), "60".into())];
    // The environment names the transport, so that the same tests run on each.
    let passed_on = ["CCL_ATL_", "CCL_MNIC", "CCL_LOG_", "CCL_TIMEOUT"];
    let inherited = env::vars().filter(|(name, _)| passed_on.iter().any(|prefix| name.starts_with(prefix)));
    let given = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Settings::parse(patience.into_iter().chain(inherited).chain(given)).unwrap()
}

/// Moves the calling thread to its rank's host, if `TEST_HOSTS` lists network namespaces. Hosts get uneven numbers of
/// ranks, in no order.
pub fn move_to_host(rank: Rank) {
    let Ok(hosts) = env::var("TEST_HOSTS") else { return };
    let hosts: Vec<_> = hosts.split(',').collect();
    let host = [0, 1, 0, 2, 1, 0, 3, 2, 0, 4, 3][rank % 11] % hosts.len();
    let namespace = File::open(hosts[host]).unwrap();
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
}

/// Makes every collective that can lend its buffers do so, whatever the machine.
pub const LENDING: (&str, &str) = ("CCL_SINGLE_COPY", "1000");

/// Runs `work` on `size` threads that have not joined anything.
pub fn spawn<T: Send>(size: usize, work: impl Fn(Rank) -> T + Sync) -> Vec<T> {
    let work = &|rank| {
        move_to_host(rank);
        work(rank)
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || work(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

pub fn threads_with<T: Send>(
    size: usize,
    settings: &Settings,
    work: impl Fn(&Communicator) -> T + Sync,
) -> Vec<T> {
    let id = UniqueId::new().unwrap();
    spawn(size, |rank| work(&Communicator::join_with(&id, rank, size, settings).unwrap()))
}

pub fn threads<T: Send>(size: usize, work: impl Fn(&Communicator) -> T + Sync) -> Vec<T> {
    threads_with(size, &settings(&[]), work)
}

/// For work that uses nothing but its communicator. The ranks are a launcher's if there is one, and otherwise threads.
pub fn ranks_with(size: usize, settings: &Settings, work: impl Fn(&Communicator) + Sync) {
    match Launched::get() {
        Some(launched) => launched.run(size, settings, work),
        None => drop(threads_with(size, settings, work)),
    }
}

pub fn ranks(size: usize, work: impl Fn(&Communicator) + Sync) {
    ranks_with(size, &settings(&[]), work);
}

#[track_caller]
pub fn assert_fails(outcome: Result<()>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// A forked process.
pub struct Child(pub libc::pid_t);

impl Child {
    /// A child that dies with its parent.
    pub fn fork(work: impl FnOnce()) -> Self {
        Self::fork_to_outlive(|| {
            // SAFETY: it touches no memory.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            work()
        })
    }

    pub fn fork_to_outlive(work: impl FnOnce()) -> Self {
        // SAFETY: the child leaves through `_exit`, so it runs nothing of the parent's but `work`.
        unsafe {
            let pid = libc::fork();
            assert!(pid >= 0);
            if pid == 0 {
                libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
            }
            Self(pid)
        }
    }

    pub fn succeeds(self) -> bool {
        let mut status = 0;
        // SAFETY: the process is our child, and `status` is writable.
        unsafe { libc::waitpid(self.0, &mut status, 0) == self.0 && status == 0 }
    }
}

/// Returns whether each rank's process succeeded.
pub fn try_processes(size: usize, settings: &Settings, work: impl Fn(&Communicator)) -> Vec<bool> {
    let id = UniqueId::new().unwrap();
    let start = |rank| {
        Child::fork(|| {
            move_to_host(rank);
            work(&Communicator::join_with(&id, rank, size, settings).unwrap())
        })
    };
    (0..size).map(start).collect::<Vec<_>>().into_iter().map(Child::succeeds).collect()
}

pub fn processes_with(size: usize, settings: &Settings, work: impl Fn(&Communicator)) {
    match Launched::get() {
        Some(launched) => launched.run(size, settings, work),
        None => assert_eq!(try_processes(size, settings, work), vec![true; size]),
    }
}

pub fn processes(size: usize, work: impl Fn(&Communicator)) {
    processes_with(size, &settings(&[]), work);
}

/// Ends this process as a crash would.
pub fn die() {
    // SAFETY: it touches no memory.
    unsafe { libc::raise(libc::SIGKILL) };
}

pub fn signal(pid: libc::pid_t, signal: libc::c_int) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// What all threads of this process have used.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Makes `process_vm_readv` fail on this thread, as many containers do.
pub fn deny_reading_other_processes() {
    use libc::*;
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv as u32, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program before the call returns.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    }
}

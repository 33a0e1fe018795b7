//! Starting ranks, and knowing what they should get.

pub mod case;
mod reference;

use ccl::{Communicator, ErrorKind, Rank, Result, Settings, UniqueId};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub fn settings(variables: &[(&str, &str)]) -> Settings {
    // A test that would hang fails instead, and says who it waited for.
    Settings::parse([("CCL_TIMEOUT", "60")].iter().chain(variables).copied()).unwrap()
}

/// Makes every collective that can lend its buffers do so, whatever the machine.
pub const LENDING: (&str, &str) = ("CCL_SINGLE_COPY", "1000");

/// Runs `work` on `size` threads that have not joined anything.
pub fn spawn<T: Send>(size: usize, work: impl Fn(Rank) -> T + Sync) -> Vec<T> {
    let work = &work;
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

#[track_caller]
pub fn assert_fails(outcome: Result<()>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// A forked process.
pub struct Child(pub libc::pid_t);

impl Child {
    pub fn fork(work: impl FnOnce()) -> Self {
        // SAFETY: the child leaves through `_exit`, so it runs nothing of the parent's but `work`.
        unsafe {
            let pid = libc::fork();
            assert!(pid >= 0);
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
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
    let start = |rank| Child::fork(|| work(&Communicator::join_with(&id, rank, size, settings).unwrap()));
    (0..size).map(start).collect::<Vec<_>>().into_iter().map(Child::succeeds).collect()
}

pub fn processes_with(size: usize, settings: &Settings, work: impl Fn(&Communicator)) {
    assert_eq!(try_processes(size, settings, work), vec![true; size]);
}

pub fn processes(size: usize, work: impl Fn(&Communicator)) {
    processes_with(size, &settings(&[]), work);
}

/// Ends this process as a crash would.
pub fn die() {
    // SAFETY: it touches no memory.
    unsafe { libc::raise(libc::SIGKILL) };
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

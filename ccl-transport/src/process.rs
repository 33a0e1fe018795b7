//! A peer's process: whether it lives, and reading its memory with one copy.

use crate::key::random;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Rank, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A rank with its process and host, as errors name it.
pub fn describe(rank: Rank, pid: u64, host: &str) -> String {
    format!("rank {rank} (pid {pid} on {})", host.escape_debug())
}

/// A rank's process, as that rank describes it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Process {
    pub pid: u64,
    /// The inode of the namespace in which `pid` has meaning, or 0 if that is unknown.
    pid_namespace: u64,
    /// A random word that the process keeps at `token_address`. Reading it proves that `pid` still names this
    /// process, and not one in another namespace or one that has reused the number.
    token: u64,
    token_address: u64,
}

impl Process {
    /// This process, and the token, which must be kept for as long as peers read from it.
    pub fn current() -> Result<(Self, Box<u64>)> {
        let token = Box::new(u64::from_ne_bytes(random()?));
        let pid_namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino());
        let token_address = (&raw const *token).expose_provenance() as u64;
        Ok((Self { pid: std::process::id().into(), pid_namespace, token: *token, token_address }, token))
    }

    /// Whether its id means the same to `observer`.
    pub fn is_visible_to(&self, observer: &Self) -> bool {
        self.pid_namespace != 0 && self.pid_namespace == observer.pid_namespace
    }

    /// Whether the two ranks are threads of one process.
    pub fn is(&self, other: &Self) -> bool {
        (self.pid, self.pid_namespace) == (other.pid, other.pid_namespace)
    }

    /// Whether `observer` can tell that a signal or a debugger has stopped this process.
    pub fn is_stopped(&self, observer: &Self) -> bool {
        self.is_visible_to(observer) && matches!(self.state(), Some((b'T' | b't', _)))
    }

    /// The letter for its main thread's state, and its number of threads.
    fn state(&self) -> Option<(u8, usize)> {
        let stat = std::fs::read(format!("/proc/{}/stat", self.pid)).ok()?;
        // The state follows the program's name, which may hold anything.
        let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
        Some((fields.next()?.as_bytes()[0], fields.nth(16)?.parse().ok()?))
    }

    /// A secret that is new each time that a rank joins.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether `observer` can tell that this process has ended, reaped or not.
    pub fn has_ended(&self, observer: &Self) -> bool {
        let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.is_visible_to(observer)) else {
            return false;
        };
        // Linux before 5.3 lacks the call, as does valgrind 3.19, and some containers deny it.
        static IS_REFUSED: AtomicBool = AtomicBool::new(false);
        let opened =
            if IS_REFUSED.load(Relaxed) { Err(Errno::NOSYS) } else { pidfd_open(pid, PidfdFlags::empty()) };
        match opened {
            Ok(process) => {
                poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            }
            Err(Errno::NOSYS | Errno::PERM) => {
                IS_REFUSED.store(true, Relaxed);
                test_kill_process(pid) == Err(Errno::SRCH) || self.state() == Some((b'Z', 1))
            }
            Err(error) => error == Errno::SRCH,
        }
    }

    /// Copies `bytes` from `address` in this process. Returns false if that is denied, or only partly done.
    ///
    /// # Safety
    /// `to` must be valid for writing `bytes`.
    pub unsafe fn read(&self, address: usize, to: *mut u8, bytes: usize) -> bool {
        let piece = |base: *mut u8, iov_len| libc::iovec { iov_base: base.cast(), iov_len };
        let mut token = !self.token;
        let local = [piece(to, bytes), piece((&raw mut token).cast(), 8)];
        let remote = [piece(address as *mut u8, bytes), piece(self.token_address as *mut u8, 8)];
        // SAFETY: the kernel writes only the two local pieces, and checks the remote ones itself.
        let read =
            unsafe { libc::process_vm_readv(self.pid as i32, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        read == bytes as isize + 8 && token == self.token
    }
}

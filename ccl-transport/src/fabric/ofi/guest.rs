//! Undoing what providers do to the process.
//!
//! The PSM libraries and `shm` install signal handlers as they are loaded or opened, and PSM binds the calling
//! thread to one CPU.

use super::library::text;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

/// Parts of the file names of libfabric and of the libraries that it brings along.
const PROVIDER_FILES: [&str; 4] = ["libfabric", "-fi.so", "libpsm", "infinipath"];

/// Runs `call`, and then restores this thread's affinity and every signal that a provider has taken.
///
/// Calls run one at a time: else one would take another's passing handlers for the program's.
pub fn as_guest<T>(call: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let affinity = sched_getaffinity(None);
    let dispositions = Vec::from_iter((1..libc::SIGRTMIN()).map(|signal| (signal, disposition(signal))));

    let result = call();

    for (signal, before) in dispositions {
        let handler = disposition(signal).sa_sigaction;
        // Another thread of the program may have installed one meanwhile, and that one stays.
        if handler != before.sa_sigaction && belongs_to_provider(handler) {
            // SAFETY: the process had this very disposition a moment ago.
            unsafe { libc::sigaction(signal, &before, null_mut()) };
        }
    }
    if let Ok(before) = affinity
        && sched_getaffinity(None) != affinity
    {
        _ = sched_setaffinity(None, &before);
    }
    result
}

fn disposition(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the call only writes it.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

fn belongs_to_provider(handler: libc::sighandler_t) -> bool {
    // SAFETY: `dladdr` takes any address, and leaves the name null or a string.
    let path = unsafe {
        let mut found: libc::Dl_info = zeroed();
        libc::dladdr(handler as *const c_void, &mut found);
        text(found.dli_fname)
    };
    path.rsplit('/').next().is_some_and(|file| PROVIDER_FILES.iter().any(|part| file.contains(part)))
}

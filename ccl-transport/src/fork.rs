//! Telling a forked child from the process that joined.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How many forks lie between this process and the one that first loaded the library.
static DEPTH: AtomicU32 = AtomicU32::new(0);

/// Remembers the process that made it. Asking costs one load, where `getpid` is a system call.
#[derive(Clone, Copy)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        extern "C" fn in_child() {
            DEPTH.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler only changes an atomic, which is allowed in a freshly forked child.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(DEPTH.load(Relaxed))
    }

    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == DEPTH.load(Relaxed)
    }
}

//! A communicator, with what only the C interfaces know of it.

use ccl::Communicator;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What a live handle names.
pub struct Member {
    communicator: Communicator,
    /// If not, it is finalised in the background, and by default so are its children made.
    pub(crate) is_blocking: bool,
    /// How many calls on it go on in the background. Meanwhile it takes no other.
    tasks: AtomicUsize,
}

impl Member {
    pub(crate) fn new(communicator: Communicator, is_blocking: bool) -> Self {
        Self { communicator, is_blocking, tasks: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.tasks.load(Acquire) != 0
    }
}

impl Deref for Member {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}

/// Keeps a member busy until it is dropped.
pub(crate) struct Task(Arc<Member>);

impl Task {
    pub fn new(member: &Arc<Member>) -> Self {
        member.tasks.fetch_add(1, Relaxed);
        Self(member.clone())
    }
}

impl Deref for Task {
    type Target = Member;

    fn deref(&self) -> &Member {
        &self.0
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.tasks.fetch_sub(1, Release);
    }
}

//! A communicator, with what only the C interfaces know of it.

use crate::config::Options;
use ccl::Communicator;
use std::ffi::c_int;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What a communicator keeps of its options, and by default passes to its children.
#[derive(Clone, Copy)]
pub struct Traits {
    /// If not, it is made and finalised in the background.
    pub(crate) is_blocking: bool,
    pub(crate) is_shared: bool,
    /// The program's label for a communicator on host memory.
    pub device: c_int,
}

impl Traits {
    pub(crate) const DEFAULT: Self = Self { is_blocking: true, is_shared: false, device: 0 };

    pub(crate) fn with(self, options: Options) -> Self {
        let is_blocking = options.is_blocking.unwrap_or(self.is_blocking);
        Self { is_blocking, is_shared: options.is_shared.unwrap_or(self.is_shared), ..self }
    }
}

/// What a live handle names.
pub struct Member {
    communicator: Communicator,
    /// Fixed when it is made.
    pub traits: Traits,
    /// How many calls on it go on in the background. Meanwhile it takes no other.
    tasks: AtomicUsize,
}

impl Member {
    pub(crate) fn new(communicator: Communicator, traits: Traits) -> Self {
        Self { communicator, traits, tasks: AtomicUsize::new(0) }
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

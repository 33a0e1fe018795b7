//! A communicator's life, as C sees it.
//!
//! A handle is *joining*, then *live*, and then, once aborted, *ended*, until it is destroyed. Live handles are in
//! the [table](crate::table), and the others in the [ledger](crate::ledger).

use crate::ledger::{self, Entry};
use crate::member::Task;
use crate::table::Visit;
use crate::{Failure, Member, Result, group, operations};
use ccl::{Error, ErrorKind, Rank};
use std::sync::Arc;

/// A communicator as C sees it: an opaque pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub(crate) usize);

enum Found {
    Live(Visit),
    Listed(Entry),
}

impl Handle {
    /// Names no communicator.
    pub const NULL: Self = Self(0);

    /// The communicator, if it is ready for a call.
    #[inline]
    pub(crate) fn visit(self) -> Result<Visit> {
        match Visit::new(self) {
            Some(visit) if !visit.is_busy() => Ok(visit),
            _ => self.visit_slowly(),
        }
    }

    #[cold]
    fn visit_slowly(self) -> Result<Visit> {
        match self.find_for_use()? {
            Found::Live(visit) if !visit.is_busy() => Ok(visit),
            Found::Listed(Entry::Ended { failure, .. }) => Err(failure),
            _ => Err(Failure::argument("comm is not ready: its asynchronous state is still \"in progress\"")),
        }
    }

    /// A reference of the caller's own to the communicator, if it is ready for a call.
    pub fn share(self) -> Result<Arc<Member>> {
        self.visit().map(|visit| Arc::clone(&visit))
    }

    /// The caller's rank, and the number of ranks. They outlast an abort.
    pub fn place(self) -> Result<(Rank, usize)> {
        self.visit().map(|member| (member.rank(), member.size())).or_else(|failure| match self.find()? {
            Found::Listed(Entry::Ended { place: Some(place), .. }) => Ok(place),
            _ => Err(failure),
        })
    }

    /// The communicator's asynchronous state. The outer error is for a handle that names none.
    pub fn status(self) -> Result<Result> {
        Ok(match self.find_for_use()? {
            Found::Live(member) if !member.is_busy() => member.status().map_err(Failure::from),
            Found::Listed(Entry::Ended { failure, .. }) => Err(failure),
            _ => Err(Failure::in_progress()),
        })
    }

    /// [`Communicator::finish`](ccl::Communicator::finish), in the background if the communicator doesn't block.
    pub fn finalize(self) -> Result {
        let member = self.share()?;
        if member.traits.is_blocking {
            return Ok(member.finish()?);
        }
        let task = Task::new(&member);
        // A failure ends the communicator, and so shows in its status.
        crate::spawn("ccl-finalize", move || _ = task.finish())?;
        Err(Failure::in_progress())
    }

    /// Ends the communicator or its joining, and frees it as soon as the calls that it wakes have left. The handle
    /// goes on giving the error until it is destroyed.
    pub fn abort(self) -> Result {
        match self.find()? {
            Found::Live(member) => {
                member.abandon();
                let failure = member.status().expect_err("it was aborted").into();
                let mut ledger = ledger::lock();
                if member.close() {
                    ledger::bury(&mut ledger, self, failure, Some((member.rank(), member.size())));
                }
            }
            Found::Listed(Entry::Joining { parent }) => {
                let mut ledger = ledger::lock();
                if !ledger::is_joining(&ledger, self) {
                    drop(ledger);
                    return self.abort();
                }
                let error = Error::new(ErrorKind::Aborted, "this rank aborted while it was joining");
                ledger::bury(&mut ledger, self, error.into(), None);
                drop(ledger);
                // The child is made by calls on its parent, which nothing else can take back.
                Visit::new(parent).inspect(|parent| parent.abandon());
            }
            Found::Listed(Entry::Ended { .. }) => {}
        }
        Ok(())
    }

    /// Ends the handle at once, and the communicator as soon as no call or open group holds it. One that is still
    /// joining is aborted.
    pub fn destroy(self) -> Result {
        let is_done = match self.find()? {
            Found::Live(member) => member.close(),
            Found::Listed(Entry::Joining { .. }) => self.abort().map(|()| false)?,
            Found::Listed(Entry::Ended { .. }) => ledger::lock().remove(&self).is_some(),
        };
        operations::OPERATIONS.sweep(self);
        if is_done { Ok(()) } else { self.destroy() }
    }

    fn find_for_use(self) -> Result<Found> {
        match self.find()? {
            Found::Listed(Entry::Joining { .. }) => group::run_needed_joins(self).and_then(|()| self.find()),
            found => Ok(found),
        }
    }

    fn find(self) -> Result<Found> {
        let live = || Visit::new(self).map(Found::Live);
        let listed = || ledger::lock().get(&self).cloned().map(Found::Listed);
        // Between two looks it may finish joining, and later be aborted. It moves no more than that.
        let found = live().or_else(listed).or_else(live).or_else(listed);
        found.ok_or_else(|| match self {
            Self::NULL => Failure::argument("comm is NULL"),
            _ => Failure::argument(format_args!(
                "comm ({:#x}) was destroyed, or is not a communicator",
                self.0
            )),
        })
    }
}

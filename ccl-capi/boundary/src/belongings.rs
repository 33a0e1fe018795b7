//! Things that belong to a communicator, and go when it is destroyed.

use crate::{Failure, Handle, Join, Result, Shelf, group};
use ccl::Communicator;
use std::fmt::LowerHex;
use std::sync::{Arc, OnceLock};

/// A pointer that is only a number.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Opaque(pub usize);

impl Opaque {
    /// Names nothing.
    pub const NULL: Self = Self(0);
}

/// Those of one kind.
pub struct Belongings<T> {
    name: &'static str,
    shelf: Shelf<(Handle, T)>,
}

impl<T: Send> Belongings<T> {
    /// `name` is that of the argument that names one.
    pub const fn new(name: &'static str, shelf: Shelf<(Handle, T)>) -> Self {
        Self { name, shelf }
    }

    /// Gives the item's number. `comm` must be ready for a call.
    pub fn add(&self, comm: Handle, item: impl FnOnce() -> Result<T>) -> Result<u64> {
        comm.share()?;
        Ok(self.shelf.put((comm, item()?)))
    }

    /// The item and its communicator.
    pub fn get(&self, number: u64) -> Option<(Handle, T)>
    where
        T: Clone,
    {
        self.shelf.get(number)
    }

    /// It works for a communicator that has failed or was aborted too, since programs clean those up.
    pub fn remove(&self, comm: Handle, number: u64) -> Result {
        _ = comm.status()?;
        self.shelf.take_if(number, |&(owner, _)| owner == comm).map(drop).ok_or_else(|| self.stale(number))
    }

    /// [`remove`](Self::remove), for which NULL is nothing.
    pub fn remove_unless_null(&self, comm: Handle, handle: Opaque) -> Result {
        if handle == Opaque::NULL { comm.status().map(drop) } else { self.remove(comm, handle.0 as u64) }
    }

    /// The failure for a number that names none.
    pub fn stale(&self, number: impl LowerHex) -> Failure {
        Failure::argument(format_args!(
            "{} ({number:#x}) has been ended, or is not one of this communicator",
            self.name
        ))
    }

    /// Drops all that belong to `comm`.
    pub fn sweep(&self, comm: Handle) {
        self.shelf.take_all(|&(owner, _)| owner == comm);
    }
}

impl<T: Send + Sync + 'static> Belongings<Arc<OnceLock<T>>> {
    /// Adds an item that all ranks make together. In a group it is named now, and made at the end.
    pub fn make_together(
        &self,
        comm: Handle,
        make: impl FnOnce(&Communicator) -> ccl::Result<T> + Send + 'static,
    ) -> Result<Opaque> {
        let place = Arc::new(OnceLock::new());
        let number = self.add(comm, || Ok(place.clone()))?;
        let join = Join::errand(comm, move |communicator| make(communicator).map(|item| _ = place.set(item)));
        join.and_then(|join| group::join_when_needed(join, &mut { Handle::NULL }))
            .inspect_err(|_| _ = self.remove(comm, number))?;
        Ok(Opaque(number as usize))
    }
}

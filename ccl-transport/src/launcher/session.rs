//! The process's one session with an MPI launcher.
//!
//! A launcher lets each rank open one, and reports a rank that exits without closing it. So it lasts from the
//! first meeting until exit.

use super::deadline::Deadline;
use super::{Meeting, Place};
use crate::fork::Origin;
use ccl_core::{Error, ErrorKind, Result};
use std::io;
use std::sync::{Mutex, PoisonError};

/// A store whose entries become visible at a barrier of all ranks.
pub trait Store: Send {
    /// What errors call it.
    fn name(&self) -> &'static str;

    /// Where the launcher put this process.
    fn place(&self) -> Place;

    /// Rank 0 gives a value, all ranks pass a barrier, and each gets the value.
    fn broadcast(&self, key: &str, value: Option<String>, deadline: Deadline) -> io::Result<String>;

    /// Tells the launcher that this rank is leaving in good order.
    fn close(&self);
}

pub type Open = fn(Deadline) -> Result<Box<dyn Store>>;

struct Session {
    origin: Origin,
    /// After a failure an answer may still be on its way, so the store is not used again.
    store: Result<Box<dyn Store>>,
    meetings: u64,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

pub fn meet(open: Open, deadline: Deadline) -> Result<Meeting> {
    let mut session = SESSION.lock().unwrap_or_else(PoisonError::into_inner);
    let session = session.get_or_insert_with(|| {
        let store = open(deadline);
        // SAFETY: the handler lives as long as this library, and doesn't unwind. It comes after the store's
        // own handlers, so it runs before them.
        unsafe { libc::atexit(close) };
        Session { origin: Origin::here(), store, meetings: 0 }
    });
    if !session.origin.is_here() {
        return Err(Error::new(ErrorKind::InvalidUsage, "a forked child cannot use its parent's launcher"));
    }
    let store = session.store.as_ref().map_err(Error::clone)?;
    let place = store.place();
    let id = (place.rank == 0).then(|| place.new_id()).transpose()?;
    session.meetings += 1;
    match store.broadcast(&format!("ccl-rs-{}", session.meetings), id.map(|id| id.to_string()), deadline) {
        Ok(id) => Ok((id.parse()?, place)),
        Err(cause) => {
            let awaited = format_args!("all {} ranks to ask {} for the id", place.size, store.name());
            let error = deadline.failure(awaited, cause);
            session.store = Err(error.clone());
            Err(error)
        }
    }
}

extern "C" fn close() {
    if let Ok(session) = SESSION.try_lock()
        && let Some(Session { origin, store: Ok(store), .. }) = &*session
        && origin.is_here()
    {
        store.close();
    }
}

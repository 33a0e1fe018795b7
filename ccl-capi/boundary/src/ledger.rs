//! The handles that name no live communicator: those that are joining, and those that have ended.
//!
//! A handle moves between here and the [table](crate::table) only under this lock, so it is never seen to be in
//! neither. Nothing slow happens under the lock.

use crate::table::SLOTS;
use crate::{Failure, Handle};
use ccl::Rank;
use ccl::guest::PerProcess;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Clone)]
pub enum Entry {
    /// Joining is called off by replacing this.
    Joining {
        /// The communicator that it comes from, or NULL.
        parent: Handle,
    },
    /// All that is left of one that was aborted, or could not join in the background.
    Ended {
        failure: Failure,
        /// Its rank and size, if it had joined.
        place: Option<(Rank, usize)>,
    },
}

/// Ordered by age.
pub type Ledger = BTreeMap<Handle, Entry>;

pub fn lock() -> MutexGuard<'static, Ledger> {
    static LEDGER: PerProcess<Mutex<Ledger>> = PerProcess::new();
    LEDGER.get().lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn is_joining(ledger: &Ledger, handle: Handle) -> bool {
    matches!(ledger.get(&handle), Some(Entry::Joining { .. }))
}

/// Programs need not destroy what they have aborted, so the oldest remains give way.
pub fn bury(ledger: &mut Ledger, handle: Handle, failure: Failure, place: Option<(Rank, usize)>) {
    if ledger.len() >= SLOTS {
        ledger.extract_if(.., |_, entry| matches!(entry, Entry::Ended { .. })).next();
    }
    ledger.insert(handle, Entry::Ended { failure, place });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_remains_give_way_and_joins_stay() {
        let mut ledger = Ledger::from([(Handle(0), Entry::Joining { parent: Handle::NULL })]);
        (1..=SLOTS).for_each(|number| bury(&mut ledger, Handle(number), Failure::usage("ended"), None));
        assert_eq!(ledger.len(), SLOTS);
        assert_eq!(Vec::from_iter(ledger.keys().take(2)), [&Handle(0), &Handle(2)]);
    }
}

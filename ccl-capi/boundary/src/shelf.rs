//! Things that C knows by a number: requests, operations, windows and the like.
//!
//! A number is looked up and never dereferenced, so a stale or made-up one is an error. A forked child starts with
//! empty shelves. What is taken off is dropped outside the lock, because dropping may wait or call the program.

use ccl::guest::PerProcess;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Gives out its numbers in turn, so that one comes back only after all others.
pub struct Shelf<T> {
    numbers: Range<u64>,
    given: AtomicU64,
    items: PerProcess<Mutex<BTreeMap<u64, T>>>,
}

impl<T: Send> Shelf<T> {
    /// `numbers` must be more than memory can hold items.
    pub const fn new(numbers: Range<u64>) -> Self {
        Self { numbers, given: AtomicU64::new(0), items: PerProcess::new() }
    }

    /// With numbers that are neither small, nor addresses, nor those of a shelf of another `kind`.
    pub const fn of_kind(kind: u8) -> Self {
        let first = (0x100 | kind as u64) << 54;
        Self::new(first..first + (1 << 54))
    }

    /// Gives the item's number.
    pub fn put(&self, item: T) -> u64 {
        let mut items = self.lock();
        loop {
            // Only the lock's holder writes it.
            let given = self.given.load(Relaxed);
            self.given.store(given + 1, Relaxed);
            let number = self.numbers.start + given % (self.numbers.end - self.numbers.start);
            if let Entry::Vacant(place) = items.entry(number) {
                place.insert(item);
                return number;
            }
        }
    }

    /// Puts an item in place of the one with this number.
    pub fn replace(&self, number: u64, item: T) -> Option<T> {
        self.lock().insert(number, item)
    }

    /// A copy of the item.
    pub fn get(&self, number: u64) -> Option<T>
    where
        T: Clone,
    {
        self.lock().get(&number).cloned()
    }

    /// Takes an item off if it is wanted.
    pub fn take_if(&self, number: u64, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        match self.lock().entry(number) {
            Entry::Occupied(entry) if is_wanted(entry.get()) => Some(entry.remove()),
            _ => None,
        }
    }

    /// Takes an item off.
    pub fn take(&self, number: u64) -> Option<T> {
        self.take_if(number, |_| true)
    }

    /// Takes off all that are wanted.
    pub fn take_all(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<(u64, T)> {
        self.lock().extract_if(.., |_, item| is_wanted(item)).collect()
    }

    /// Whether an item has or had this number.
    pub fn has_given(&self, number: u64) -> bool {
        self.numbers.contains(&number) && number - self.numbers.start < self.given.load(Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, T>> {
        self.items.get().lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_round_and_pass_over_those_in_use() {
        let shelf = Shelf::new(5..8);
        assert_eq!(['a', 'b'].map(|item| shelf.put(item)), [5, 6]);
        assert_eq!(
            (shelf.take(6), shelf.take(6), shelf.has_given(6), shelf.has_given(7)),
            (Some('b'), None, true, false)
        );
        assert_eq!(['c', 'd'].map(|item| shelf.put(item)), [7, 6]);
    }
}

//! A value for each communicator on some links.

use std::collections::BTreeMap;

/// That of context 0 is reached with no search. The others take memory only once they are changed.
#[derive(Default)]
pub struct ByContext<T> {
    first: T,
    others: BTreeMap<u16, T>,
}

impl<T: Default> ByContext<T> {
    #[inline(always)]
    pub fn get(&self, context: u16) -> Option<&T> {
        if context == 0 { Some(&self.first) } else { self.others.get(&context) }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, context: u16) -> &mut T {
        if context == 0 { &mut self.first } else { self.other_mut(context) }
    }

    #[inline(never)]
    fn other_mut(&mut self, context: u16) -> &mut T {
        self.others.entry(context).or_default()
    }

    pub fn take(&mut self, context: u16) -> T {
        if context == 0 {
            std::mem::take(&mut self.first)
        } else {
            self.others.remove(&context).unwrap_or_default()
        }
    }
}

//! Memory that the peers of a mesh have mapped, so that they read it where it lies.

use super::layout::MAX_PEERS;
use super::{Memory, Owned};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// One peer's part of a window, and what it has mapped of the others'.
pub struct Window {
    /// The memory, which it keeps from being freed, and the part's place in that.
    pub part: Option<(Arc<Memory>, Range<usize>)>,
    /// For each peer that has mapped the memory, its [distance](super::Mesh::distance_to) there.
    pub distances: [Option<u64>; MAX_PEERS],
    /// The others' memory.
    pub mappings: Vec<Memory>,
}

/// Names a window of a mesh.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WindowKey {
    /// The address of the part.
    start: usize,
    serial: u64,
}

#[derive(Default)]
pub struct Windows {
    open: BTreeMap<WindowKey, Window>,
    opened: u64,
    retired: Vec<Owned>,
}

impl Windows {
    pub fn open(&mut self, window: Window) -> WindowKey {
        let start = window.part.as_ref().map_or(0, |(memory, part)| memory.address().addr() + part.start);
        let key = WindowKey { start, serial: self.opened };
        self.opened += 1;
        self.open.insert(key, window);
        key
    }

    pub fn shares(&self, key: WindowKey) -> bool {
        self.open.get(&key).is_some_and(|window| window.distances.iter().any(Option::is_some))
    }

    /// Returns the memory of its part.
    pub fn close(&mut self, key: WindowKey) -> Option<Arc<Memory>> {
        let Window { part, mappings, .. } = self.open.remove(&key)?;
        self.retired.extend(mappings.into_iter().map(Memory::retire));
        part.map(|(memory, _)| memory)
    }

    /// The distance of `start` for each peer that can read so many bytes there. Of windows that overlap, only the
    /// nearest is tried.
    pub fn distances(&self, start: usize, bytes: usize) -> Option<[Option<u64>; MAX_PEERS]> {
        let (_, window) = self.open.range(..WindowKey { start, serial: u64::MAX }).next_back()?;
        let (memory, part) = window.part.as_ref()?;
        let offset = start - memory.address().addr();
        (offset + bytes <= part.end).then(|| window.distances.map(|it| Some(it?.wrapping_add(offset as u64))))
    }
}

impl Drop for Windows {
    /// A graph's replay may still be reading the peers' parts, and unmapping doesn't wait for it.
    fn drop(&mut self) {
        let mapping = self.open.values().flat_map(|window| &window.mappings).next();
        if mapping.is_some_and(|mapping| mapping.owned.driver().wait_for_all().is_err()) {
            std::mem::forget(std::mem::take(&mut self.open));
        }
    }
}

//! Where ranks post how they are in the communicators that share another's links. It follows the lobby in the file.
//!
//! Each rank of the host has a [`Presence`] for each context. Most programs never share, so only its first page is
//! mapped until one does. That mapping can grow, whereas a new one would need a descriptor to be kept.

use crate::Channel;
use crate::roster::Presence;
use ccl_core::{Error, Rank, Result};
use memmap2::{MmapOptions, MmapRaw, RemapOptions};
use std::fs::File;
use std::sync::{Mutex, OnceLock};

pub struct Annex {
    /// The ranks of the host, in rising order.
    ranks: Vec<Rank>,
    first_page: Mutex<Option<MmapRaw>>,
    whole: OnceLock<MmapRaw>,
}

impl Annex {
    /// Its length on a host of so many ranks. Pages take memory only once touched.
    pub fn bytes(ranks: usize) -> usize {
        ranks * Channel::CONTEXTS * size_of::<Presence>()
    }

    /// The file must hold the whole annex, from `offset`.
    pub fn map(file: &File, offset: usize, ranks: Vec<Rank>) -> Result<Self> {
        let first_page = MmapOptions::new().offset(offset as u64).len(1).map_raw(file).map_err(failure)?;
        Ok(Self { ranks, first_page: Mutex::new(Some(first_page)), whole: OnceLock::new() })
    }

    /// Maps all of it, unless that has been done.
    pub fn open(&self) -> Result<()> {
        let mut first_page = self.first_page.lock().expect("nothing panics under this lock");
        if let Some(map) = first_page.as_mut() {
            // SAFETY: the file is that long, and nothing points into the mapping yet.
            unsafe { map.remap(Self::bytes(self.ranks.len()), RemapOptions::new().may_move(true)) }
                .map_err(failure)?;
        }
        first_page.take().into_iter().for_each(|map| _ = self.whole.set(map));
        Ok(())
    }

    /// `None` until it is open, and for a rank of another host.
    pub fn presence(&self, rank: Rank, context: u16) -> Option<&Presence> {
        let (first, seat) = (self.whole.get()?.as_ptr().cast(), self.ranks.binary_search(&rank).ok()?);
        // SAFETY: they fill the mapping, are valid as zeroes, and change only through atomics.
        let all: &[[Presence; Channel::CONTEXTS]] =
            unsafe { std::slice::from_raw_parts(first, self.ranks.len()) };
        all[seat].get(usize::from(context))
    }
}

fn failure(error: std::io::Error) -> Error {
    Error::system("map shared memory", error)
}

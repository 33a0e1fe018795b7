//! The cards of a host's ranks, and the table of all hosts, at the end of the host's shared file.

use super::table::{Card, Table};
use crate::session::Message;
use crate::shm::Lobby;
use crate::shm::lobby::Posted;
use crate::shm::segment::Layout;
use ccl_core::{Error, Rank, Result};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A paper is written first, and its length is then posted in the lobby.
pub struct Papers<'a> {
    pub lobby: &'a Lobby,
    pub file: &'a File,
    pub layout: Layout,
}

impl Papers<'_> {
    pub fn post_card(&self, card: &Card) -> Result<()> {
        self.post(card.rank, &self.lobby.records()[card.rank].card_bytes, card)
    }

    pub fn card(&self, rank: Rank) -> Option<Result<Card>> {
        self.read(rank, &self.lobby.records()[rank].card_bytes)
    }

    pub fn post_table(&self, table: &Table) -> Result<()> {
        self.post(self.lobby.records().len(), &self.lobby.header().table_bytes, table)?;
        self.lobby.ring();
        Ok(())
    }

    pub fn table(&self) -> Option<Result<Table>> {
        self.read(self.lobby.records().len(), &self.lobby.header().table_bytes)
    }

    fn offset(&self, index: usize) -> u64 {
        self.layout.end() + (index * Card::MOST_BYTES) as u64
    }

    fn post<M: Message>(&self, index: usize, length: &Posted<usize>, paper: &M) -> Result<()> {
        let bytes = paper.encode();
        if bytes.len() > M::MOST_BYTES {
            return Err(Error::argument("a rank has too many NICs to describe: set CCL_MNIC_COUNT"));
        }
        self.file
            .write_all_at(&bytes, self.offset(index))
            .map_err(|error| Error::system("write shared memory", error))?;
        length.post(bytes.len());
        Ok(())
    }

    fn read<M: Message>(&self, index: usize, length: &Posted<usize>) -> Option<Result<M>> {
        let mut bytes = vec![0; *length.get()?];
        let paper = self.file.read_exact_at(&mut bytes, self.offset(index)).and_then(|()| M::decode(&bytes));
        Some(paper.map_err(|error: io::Error| Error::system("read shared memory", error)))
    }
}

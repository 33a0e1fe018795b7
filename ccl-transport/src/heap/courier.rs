//! Handing arenas to ranks that may not open their owner's files, such as those in another container.
//!
//! Such a rank binds a socket to a random name, which only its peers learn. A stranger can still send to it, but no
//! file is kept that a peer's card does not name.

use super::{Card, Location, Mapping, file_of};
use crate::key::random;
use crate::shm::passing;
use ccl_core::{Error, Result};
use rustix::io::Errno;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

/// Where a rank takes arenas. All zeroes is nowhere.
pub type Address = [u8; 16];

/// A socket at an [`Address`].
pub struct Mailbox {
    socket: UnixDatagram,
    /// What its peers must know.
    pub address: Address,
}

fn place(address: &Address) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("ccl-rs-{}", hex::encode(address))).expect("the name is short")
}

fn fail(error: io::Error) -> Error {
    Error::system("share a window's memory", error)
}

impl Mailbox {
    /// A new one.
    pub fn open() -> Result<Self> {
        let address = random()?;
        let socket = UnixDatagram::bind_addr(&place(&address)).map_err(fail)?;
        socket.set_nonblocking(true).map_err(fail)?;
        Ok(Self { socket, address })
    }

    /// The next file that has come, mapped, with the place of its card among `cards`.
    pub fn take(&self, cards: impl Iterator<Item = Card>) -> Result<Option<(usize, Arc<Mapping>)>> {
        let file = match passing::receive_file(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            outcome => outcome.map_err(fail)?,
        };
        let Some(file) = file else { return Ok(None) };
        let metadata = file.metadata().map_err(fail)?;
        let wanted = cards.enumerate().find(|(_, card)| card.names(&metadata));
        wanted.map(|(index, card)| Ok((index, Mapping::of(&card, &file).map_err(fail)?))).transpose()
    }
}

/// Sends the arena of a location in this process. Returns false if there is no room for it now.
pub fn deliver(location: &Location, to: &Address) -> Result<bool> {
    let send = || -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.connect_addr(&place(to))?;
        passing::send_file(&socket, &file_of(location)?)
    };
    let Err(error) = send() else { return Ok(true) };
    match Errno::from_io_error(&error) {
        Some(Errno::AGAIN | Errno::TOOMANYREFS) => Ok(false),
        // Its rank has all that it needs, or has failed.
        Some(Errno::CONNREFUSED) => Ok(true),
        _ => Err(fail(error)),
    }
}

//! Handing files to ranks that cannot open them: arenas to those in another container, and a GPU's memory to any.
//!
//! Such a rank binds a socket to a random name, which only its peers learn. A stranger can still send to it, but no
//! file is kept that a peer's card or [`Seal`] does not name.

use super::{Card, Location, Mapping, file_of};
use crate::key::random;
use crate::shm::passing;
use ccl_core::{Error, Result};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

/// Where a rank takes arenas. All zeroes is nowhere.
pub type Address = [u8; 16];

/// A random note on a file, which only peers learn, and which shows whose it is.
pub type Seal = [u8; 16];

/// A new one.
pub fn seal() -> Result<Seal> {
    random()
}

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

    /// The next file that has come.
    pub fn receive(&self) -> Result<Option<(File, Seal)>> {
        let mut seal = Seal::default();
        match passing::receive_file(&self.socket, &mut seal) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            outcome => Ok(outcome.map_err(fail)?.map(|file| (file, seal))),
        }
    }

    /// The next arena that has come, mapped, with the place of its card among `cards`.
    pub fn take(&self, cards: impl Iterator<Item = Card>) -> Result<Option<(usize, Arc<Mapping>)>> {
        let Some((file, _)) = self.receive()? else { return Ok(None) };
        let metadata = file.metadata().map_err(fail)?;
        let wanted = cards.enumerate().find(|(_, card)| card.names(&metadata));
        wanted.map(|(index, card)| Ok((index, Mapping::of(&card, &file).map_err(fail)?))).transpose()
    }
}

/// Sends the arena of a location in this process. Returns false if there is no room for it now.
pub fn deliver(location: &Location, to: &Address) -> Result<bool> {
    deliver_file(&file_of(location).map_err(fail)?, &Seal::default(), to)
}

/// The same for any file.
pub fn deliver_file(file: &File, seal: &Seal, to: &Address) -> Result<bool> {
    let send = || -> io::Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.connect_addr(&place(to))?;
        passing::send_file(&socket, file, seal)
    };
    let Err(error) = send() else { return Ok(true) };
    match Errno::from_io_error(&error) {
        Some(Errno::AGAIN | Errno::TOOMANYREFS) => Ok(false),
        // Its rank has all that it needs, or has failed.
        Some(Errno::CONNREFUSED) => Ok(true),
        _ => Err(fail(error)),
    }
}

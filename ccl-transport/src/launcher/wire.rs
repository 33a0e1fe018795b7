//! A stream socket to a launcher, on which nothing outlasts a deadline.

use super::deadline::Deadline;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// So that one dead address doesn't take the time of the others.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);

/// It leaves the socket's flags alone, because MPI may share them.
pub struct Wire(pub OwnedFd);

impl Wire {
    /// A launcher listens before it starts its ranks, so this tries again only where nothing has answered.
    pub fn connect(addresses: &[SocketAddr], deadline: Deadline) -> io::Result<Self> {
        loop {
            let (mut failure, mut is_final) = (ErrorKind::AddrNotAvailable.into(), true);
            for address in addresses {
                match TcpStream::connect_timeout(address, deadline.time_left()?.min(LONGEST_ATTEMPT)) {
                    Ok(socket) => return socket.set_nodelay(true).map(|()| Self(socket.into())),
                    Err(error) if error.kind() == ErrorKind::TimedOut => is_final = false,
                    Err(error) => failure = error,
                }
            }
            if is_final {
                return Err(failure);
            }
        }
    }

    pub fn send(&self, mut bytes: &[u8], deadline: Deadline) -> io::Result<()> {
        while !bytes.is_empty() {
            let send = || net::send(&self.0, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            bytes = &bytes[self.when_ready(PollFlags::OUT, deadline, send)?..];
        }
        Ok(())
    }

    fn fill(&self, mut room: &mut [u8], deadline: Deadline) -> io::Result<()> {
        while !room.is_empty() {
            let receive = || net::recv(&self.0, &mut *room, RecvFlags::DONTWAIT);
            match self.when_ready(PollFlags::IN, deadline, receive)? {
                (0, _) => return Err(io::Error::other("the connection was closed")),
                (bytes, _) => room = &mut room[bytes..],
            }
        }
        Ok(())
    }

    pub fn receive<const N: usize>(&self, deadline: Deadline) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes, deadline).map(|()| bytes)
    }

    /// The caller must have bounded the length.
    pub fn receive_text(&self, length: usize, deadline: Deadline) -> io::Result<String> {
        let mut bytes = vec![0; length];
        self.fill(&mut bytes, deadline)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    }

    fn when_ready<T>(
        &self,
        event: PollFlags,
        deadline: Deadline,
        mut attempt: impl FnMut() -> Result<T, Errno>,
    ) -> io::Result<T> {
        loop {
            let time_left = Timespec::try_from(deadline.time_left()?).ok();
            match attempt() {
                // Whatever ends the wait, the next attempt tells.
                Err(Errno::AGAIN | Errno::INTR) => {
                    _ = poll(&mut [PollFd::new(&self.0, event)], time_left.as_ref())
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}

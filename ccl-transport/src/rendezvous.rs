//! Handing one file to all ranks on a host.
//!
//! The first rank to bind an abstract Unix socket, named after the id, becomes the *host*: it makes the file
//! and passes it to each *guest*. The name is visible to all, so both sides first prove that they have the id:
//!
//! 1. host to guest: a nonce;
//! 2. guest to host: a nonce, and its signature of both;
//! 3. host to guest: its signature of both, and the file.

use crate::id::{UniqueId, random};
use ccl_core::{Error, Result};
use hmac::Mac;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage};
use std::collections::VecDeque;
use std::io::{self, ErrorKind::*, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

type Nonce = [u8; 32];

/// How long a rank sleeps before it looks again at what cannot wake it: deadlines and dead peers.
pub const TICK: Duration = Duration::from_millis(100);

/// The most connections kept waiting for their proof. The oldest gives way; a real guest then tries again.
const MAX_UNPROVEN: usize = 64;

/// What this rank turned out to be.
pub enum Role {
    Host(UnixListener),
    Guest(OwnedFd),
}

/// Becomes the host, or gets the file from it. Returns `None` once `timeout` has passed since `started`.
pub fn meet(id: &UniqueId, started: Instant, timeout: Duration) -> Result<Option<Role>> {
    let name = format!("ccl-rs-{}", hex::encode(&id.sign(&[b"name"]).finalize().into_bytes()[..16]));
    let fail = |error| Error::system("meet the other ranks", error);
    let address = SocketAddr::from_abstract_name(name).map_err(fail)?;
    while let Some(time_left) = timeout.max(TICK).checked_sub(started.elapsed()) {
        match UnixListener::bind_addr(&address) {
            Ok(listener) => return Ok(Some(Role::Host(listener))),
            Err(error) if error.kind() == AddrInUse => {}
            Err(error) => return Err(fail(error)),
        }
        match visit(id, &address, random()?, time_left) {
            Ok(file) => return Ok(Some(Role::Guest(file))),
            // The host is not listening yet, or no longer.
            Err(error) if is_passing(&error) => std::thread::sleep(Duration::from_micros(100)),
            Err(error) => return Err(fail(error)),
        }
    }
    Ok(None)
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof | WouldBlock | Interrupted
    )
}

fn visit(id: &UniqueId, address: &SocketAddr, own_nonce: Nonce, time_left: Duration) -> io::Result<OwnedFd> {
    let mut socket = UnixStream::connect_addr(address)?;
    socket.set_read_timeout(Some(time_left.max(TICK)))?;
    let mut host_nonce = Nonce::default();
    socket.read_exact(&mut host_nonce)?;
    let proof = id.sign(&[b"guest", &host_nonce, &own_nonce]).finalize().into_bytes();
    send(&socket, &[&own_nonce[..], &proof].concat(), &[])?;

    let mut proof = [0; 32];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut receive =
        || net::recvmsg(&socket, &mut [IoSliceMut::new(&mut proof)], &mut control, RecvFlags::CMSG_CLOEXEC);
    if rustix::io::retry_on_intr(&mut receive)?.bytes == 0 {
        return Err(UnexpectedEof.into());
    }
    id.sign(&[b"host", &host_nonce, &own_nonce])
        .verify_slice(&proof)
        .map_err(|_| io::Error::other("a process without the id is listening in their place"))?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    // The kernel drops a passed file that the receiver has no room for.
    file.ok_or_else(|| rustix::io::Errno::MFILE.into())
}

/// Passes `file` to `guests` ranks. Between connections it calls `keep_waiting`, which may give up.
pub fn host(
    id: &UniqueId,
    listener: UnixListener,
    file: BorrowedFd,
    mut guests: usize,
    mut keep_waiting: impl FnMut() -> Result<()>,
) -> Result<()> {
    let fail = |error| Error::system("admit the other ranks", error);
    listener.set_nonblocking(true).map_err(fail)?;
    let mut unproven = VecDeque::<(UnixStream, Nonce)>::new();
    while guests > 0 {
        keep_waiting()?;
        let sockets = unproven.iter().map(|(socket, _)| socket.as_fd()).chain([listener.as_fd()]);
        let mut watched: Vec<_> =
            sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
        // Whatever ends the wait, the sockets below are asked without blocking.
        _ = poll(&mut watched, Timespec::try_from(TICK).ok().as_ref());
        unproven.retain(|(socket, nonce)| {
            guests > 0
                && match admit(id, socket, nonce, file) {
                    Ok(()) => {
                        guests -= 1;
                        false
                    }
                    Err(error) => error.kind() == WouldBlock,
                }
        });
        match listener.accept() {
            Ok((socket, _)) => {
                let nonce = random()?;
                if send(&socket, &nonce, &[]).is_ok() {
                    unproven.drain(..unproven.len().saturating_sub(MAX_UNPROVEN));
                    unproven.push_back((socket, nonce));
                }
            }
            Err(error) if is_passing(&error) => {}
            Err(error) => return Err(fail(error)),
        }
    }
    Ok(())
}

fn admit(id: &UniqueId, socket: &UnixStream, own_nonce: &Nonce, file: BorrowedFd) -> io::Result<()> {
    // A guest writes its answer in one piece, and a Unix socket delivers so short a piece whole.
    let mut answer = [0; 64];
    net::recv(socket, &mut answer[..], RecvFlags::DONTWAIT)?;
    let (guest_nonce, proof) = answer.split_at(size_of::<Nonce>());
    id.sign(&[b"guest", own_nonce, guest_nonce]).verify_slice(proof).or(Err(PermissionDenied))?;
    send(socket, &id.sign(&[b"host", own_nonce, guest_nonce]).finalize().into_bytes(), &[file])
}

fn send(socket: &UnixStream, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn strangers_get_no_file_and_hold_nobody_up() {
        let (id, started, timeout) = (UniqueId::new().unwrap(), Instant::now(), Duration::from_secs(20));
        let Some(Role::Host(listener)) = meet(&id, started, timeout).unwrap() else {
            panic!("the first is the host")
        };
        let address = listener.local_addr().unwrap();
        let file = rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        std::thread::scope(|scope| {
            let host = scope.spawn(|| host(&id, listener, file.as_fd(), 1, || Ok(())));
            let _silent: Vec<_> =
                (0..2 * MAX_UNPROVEN).map(|_| UnixStream::connect_addr(&address).unwrap()).collect();
            UnixStream::connect_addr(&address).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            assert!(visit(&UniqueId::new().unwrap(), &address, [7; 32], timeout).is_err());
            assert!(matches!(meet(&id, started, timeout), Ok(Some(Role::Guest(_)))));
            host.join().unwrap().unwrap();
        });
    }
}

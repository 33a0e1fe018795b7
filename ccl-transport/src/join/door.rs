//! Handing one file to all ranks on a host.
//!
//! The first rank to bind an abstract Unix socket, named after the id, becomes the host's *leader*. It makes the
//! file and passes it to each *guest*. That the socket can be reached is what proves that two ranks share a host.

use super::Hooks;
use super::protocol::Hello;
use crate::fork::Private;
use crate::id::{UniqueId, Venue};
use crate::session;
use crate::shm::passing;
use crate::worker::Worker;
use ccl_core::{Error, ErrorKind, Result};
use std::fs::File;
use std::io::{self, ErrorKind::*};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

/// What this rank turned out to be.
pub enum Role {
    Leader(Door),
    Guest(File),
}

/// The leader's socket.
pub struct Door {
    listener: Private<unix::UnixListener>,
    id: UniqueId,
}

fn address(id: &UniqueId) -> Result<SocketAddr> {
    let name = format!("ccl-rs-{}", hex::encode(id.name_on_host()?));
    Ok(SocketAddr::from_abstract_name(name).expect("the name is short"))
}

/// Becomes the leader, or gets the file from it.
pub fn knock(id: &UniqueId, hello: Hello, hooks: &Hooks) -> Result<Role> {
    let (started, fail) = (Instant::now(), |error| Error::system("meet the other ranks", error));
    let (address, mut pause) = (address(id)?, Duration::from_micros(100));
    loop {
        if let Some(door) = Door::open(id)? {
            return Ok(Role::Leader(door));
        }
        let time_left = hello.timeout.saturating_sub(started.elapsed()).max(super::TICK);
        let (id, address) = (id.clone(), address.clone());
        let visit = async move || tokio::time::timeout(time_left, visit(&address, &id, hello)).await?;
        let visitor = Worker::spawn("ccl-join", visit)?;
        // The leader may be stopped.
        hooks.wait(|time| visitor.ends_within(time))?;
        match visitor.finish() {
            Ok(file) => return Ok(Role::Guest(file)),
            Err(error) if !is_passing(&error) => return Err(fail(error)),
            Err(error) if started.elapsed() >= hello.timeout => {
                let message = format_args!(
                    "the first rank on this host did not answer within {:?}: {error}",
                    hello.timeout
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            Err(_) => hooks.check().map(|()| std::thread::sleep(pause))?,
        }
        pause = (2 * pause).min(super::TICK);
    }
}

/// Whether the leader may just not be listening yet, or no longer.
fn is_passing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof | PermissionDenied | TimedOut
    )
}

/// Where the key is no secret, only the kernel can vouch for the other end.
fn check_user(id: &UniqueId, stream: &UnixStream) -> io::Result<()> {
    if id.venue == Venue::OneUser && stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("another user's process is listening in their place"));
    }
    Ok(())
}

/// Connects to the door of `id` on this host, and proves the key.
pub async fn enter(id: &UniqueId) -> io::Result<UnixStream> {
    enter_at(&address(id).map_err(io::Error::other)?, id).await
}

async fn enter_at(address: &SocketAddr, id: &UniqueId) -> io::Result<UnixStream> {
    let stream = unix::UnixStream::connect_addr(address)?;
    stream.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(stream)?;
    check_user(id, &stream)?;
    session::call(&mut stream, &id.key).await.map(|()| stream)
}

async fn visit(address: &SocketAddr, id: &UniqueId, hello: Hello) -> io::Result<File> {
    let mut stream = enter_at(address, id).await?;
    session::send(&mut stream, &hello).await?;

    stream
        .async_io(Interest::READABLE, || passing::receive_file(&stream, &mut [0]))
        .await?
        .ok_or(UnexpectedEof.into())
}

impl Door {
    /// Gives `None` if another has the door of `id` on this host.
    pub fn open(id: &UniqueId) -> Result<Option<Self>> {
        match unix::UnixListener::bind_addr(&address(id)?) {
            Ok(listener) => Ok(Some(Self { listener: Private::new(listener), id: id.clone() })),
            Err(error) if error.kind() == AddrInUse => Ok(None),
            Err(error) => Err(Error::system("meet the other ranks", error)),
        }
    }

    /// Passes `file` to each guest that `admit` accepts, and then calls `admitted`. It ends only in failure.
    pub async fn keep(
        self,
        file: Arc<File>,
        admit: impl Fn(&Hello) -> bool + 'static,
        admitted: impl Fn(Hello) + 'static,
    ) -> io::Error {
        self.serve(async move |mut stream| {
            let Ok(hello) = session::receive(&mut *stream).await else { return };
            if stream.writable().await.is_ok() && admit(&hello) {
                // A guest that has gone is found dead, like any other.
                _ = passing::send_file(&*stream, &file, &[0]);
                admitted(hello);
            }
        })
        .await
    }

    /// Runs `serve` for each visitor that has the right to come in. It ends only in failure.
    pub async fn serve(self, serve: impl AsyncFn(Private<UnixStream>) + 'static) -> io::Error {
        let Self { listener, id } = self;
        let listener =
            match listener.map(|it| it.set_nonblocking(true).and_then(|()| UnixListener::from_std(it))) {
                Ok(listener) => listener,
                Err(error) => return error,
            };
        let find = session::only(id.key);
        let serve = async move |_, stream: Private<UnixStream>| {
            if check_user(&id, &stream).is_ok() {
                serve(stream).await;
            }
        };
        session::gate(async || Ok(listener.accept().await?.0), find, serve).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::join::protocol::Claim;
    use bytemuck::Zeroable;
    use std::io::{Read, Write};
    use std::sync::mpsc;

    fn hello(rank: usize) -> Hello {
        let claim = Claim { rank, size: 3, is_isolated: false, keeps_point: false };
        Hello { claim, timeout: Duration::from_secs(30), introduction: Zeroable::zeroed() }
    }

    #[test]
    fn strangers_get_nothing_and_hold_nobody_up() {
        let id = UniqueId::local().unwrap();
        let hooks = &Hooks { warn: Arc::new(drop), interrupt: None };
        let Ok(Role::Leader(door)) = knock(&id, hello(0), hooks) else { panic!("the first must lead") };
        let (file, (admitted, guests)) = (Arc::new(tempfile::tempfile().unwrap()), mpsc::channel());
        let keep = move || door.keep(file, |_| true, move |hello| admitted.send(hello.claim.rank).unwrap());
        let _leader = Worker::spawn("leader", keep).unwrap();

        let address = address(&id).unwrap();
        let connect = || unix::UnixStream::connect_addr(&address).unwrap();
        let silent: Vec<_> = (0..100).map(|_| connect()).collect();
        let (mut babbler, mut stammerer) = (connect(), connect());
        babbler.write_all(&[0xff; 1000]).unwrap();
        stammerer.write_all(&session::MAGIC).unwrap();
        let (other, place) = (UniqueId::local().unwrap(), address.clone());
        let other_job = Worker::spawn("other", async move || visit(&place, &other, hello(1)).await).unwrap();
        assert_eq!(other_job.finish().unwrap_err().kind(), PermissionDenied);

        assert!(matches!(knock(&id, hello(2), hooks), Ok(Role::Guest(_))));
        assert_eq!(guests.recv_timeout(hello(2).timeout), Ok(2));
        for mut stranger in [&babbler, &silent[0]] {
            stranger.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            let answer = stranger.read(&mut [0]).map_err(|error| error.kind());
            assert!(matches!(answer, Ok(0) | Err(ConnectionReset)), "{answer:?}");
        }
    }
}

//! Listening on TCP, and reaching a listener through whichever of its host's addresses works.

use super::interfaces::{Interface, is_link_local};
use crate::fork::Private;
use crate::key::Key;
use crate::session;
use rustix::io::Errno;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// A host that sends nothing at all for this long, not even its kernel's acknowledgements, is off the network.
/// Something sent late in the silence starts the count again, so finding that out may take twice as long.
pub const SILENCE: Duration = Duration::from_secs(14);
const PROBE_EVERY: Duration = Duration::from_secs(2);

/// How long the first address has to itself, and how soon each further one follows.
const HEAD_START: Duration = Duration::from_millis(200);
const STAGGER: Duration = Duration::from_millis(10);

/// A gate that is flooded hangs up on real callers too, so that is not taken as final at once.
const TRIES: u32 = 4;

pub type Connection = Private<TcpStream>;

/// A listening socket that no runtime has taken up yet.
pub struct Listener {
    socket: Private<std::net::TcpListener>,
    pub port: u16,
}

impl Listener {
    /// Listens on every address, IPv4 and IPv6. Port 0 is any free one.
    pub fn everywhere(port: u16) -> io::Result<Self> {
        match Self::at((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                Self::at((Ipv4Addr::UNSPECIFIED, port).into())
            }
            outcome => outcome,
        }
    }

    pub fn at(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // With it, two sockets that ask for any port could get the same.
        socket.set_reuse_address(address.port() != 0)?;
        socket.bind(&address.into())?;
        socket.listen(i32::MAX)?;
        let socket = Private::new(std::net::TcpListener::from(socket));
        Ok(Self { port: socket.local_addr()?.port(), socket })
    }

    /// Runs a [`session::gate`] on it.
    pub async fn serve(
        self,
        find: impl Fn(&crate::key::Name) -> Option<Key> + 'static,
        serve: impl AsyncFn(Key, Connection) + 'static,
    ) -> io::Error {
        let listener = match self.socket.map(TcpListener::from_std) {
            Ok(listener) => listener,
            Err(error) => return error,
        };
        let accept = async || listener.accept().await.and_then(|(stream, _)| tune(&stream).map(|()| stream));
        session::gate(accept, find, serve).await
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    let probes = (SILENCE.as_secs() / PROBE_EVERY.as_secs() - 1) as u32;
    let keepalive =
        TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY).with_retries(probes);
    SockRef::from(stream).set_tcp_keepalive(&keepalive)?;
    stream.set_nodelay(true)
}

/// Makes [`SILENCE`] end a connection even while something sent is unacknowledged, when keep-alives pause.
///
/// It is for connections whose other end always reads.
pub fn expect_acknowledgements(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_tcp_user_timeout(Some(SILENCE))
}

/// One way to try.
#[derive(Clone, Copy, PartialEq)]
pub struct Path {
    /// The address to send from, where the routing table must not choose.
    pub from: Option<IpAddr>,
    pub to: SocketAddr,
}

/// The ways to a port on another host that has these addresses, in their order.
///
/// An address that this host has too, as all with Docker do, can't lead there.
pub fn paths(addresses: impl IntoIterator<Item = IpAddr>, port: u16, own: &[Interface]) -> Vec<Path> {
    let mut paths = Vec::new();
    for address in addresses.into_iter().filter(|&it| own.iter().all(|own| own.route.address != it)) {
        let targets = match address {
            IpAddr::V6(v6) if is_link_local(address) => {
                let scopes = own.iter().filter(|it| it.scope != 0);
                scopes.map(|it| SocketAddrV6::new(v6, port, 0, it.scope).into()).collect()
            }
            _ => vec![SocketAddr::new(address, port)],
        };
        let new: Vec<_> =
            targets.into_iter().map(|to| Path { from: None, to }).filter(|it| !paths.contains(it)).collect();
        paths.extend(new);
    }
    paths
}

/// The first path on which a gate proves the key. A gate whose process is stopped is awaited for any time.
///
/// The error tells of each path, and its kind is the first that any has as a [`meaning`]. Only a lack of descriptors comes as the system's own error.
pub async fn dial(paths: &[Path], key: Key) -> io::Result<Connection> {
    let mut attempts = JoinSet::new();
    let (mut waiting, mut failures) = (paths.iter().copied(), Vec::new());
    let mut delay = HEAD_START;
    loop {
        if let Some(path) = waiting.next() {
            attempts.spawn_local(async move { (path.to, persist(path, key).await) });
        }
        let ended = match waiting.len() {
            0 => attempts.join_next().await,
            _ => match timeout(std::mem::replace(&mut delay, STAGGER), attempts.join_next()).await {
                Ok(ended) => ended,
                Err(_) => continue,
            },
        };
        match ended.transpose()? {
            Some((_, Ok(connection))) => return Ok(connection),
            Some((address, Err(error))) => failures.push((address, error)),
            None => break,
        }
    }
    if let Some(index) =
        failures.iter().position(|(_, error)| Errno::from_io_error(error) == Some(Errno::MFILE))
    {
        return Err(failures.swap_remove(index).1);
    }
    failures.sort_by_key(|(_, error)| meaning(error));
    let kind = failures.first().map_or(ErrorKind::HostUnreachable, |(_, error)| meaning(error).1);
    let causes: Vec<_> =
        failures.iter().take(4).map(|(address, error)| format!("{address}: {error}")).collect();
    let text = if causes.is_empty() {
        "it has no address that leads away from this host".into()
    } else {
        causes.join("; ")
    };
    Err(io::Error::new(kind, text))
}

/// What a failed call tells, after its rank among such news: that a stranger answered, that the host did, or that the
/// host is silent. The last makes all of the host's ranks count as lost, so no other failure may pass for it.
fn meaning(error: &io::Error) -> (u8, ErrorKind) {
    use ErrorKind::*;
    match error.kind() {
        PermissionDenied => (0, PermissionDenied),
        // A process that dies resets the connections that it had yet to accept.
        ConnectionRefused | ConnectionReset | ConnectionAborted | BrokenPipe | NotConnected => {
            (1, ConnectionRefused)
        }
        TimedOut | HostUnreachable | NetworkUnreachable => (2, HostUnreachable),
        _ => (3, Other),
    }
}

async fn persist(path: Path, key: Key) -> io::Result<Connection> {
    let mut tries = 1;
    loop {
        let mut stream = timeout(SILENCE, connect(path)).await.unwrap_or(Err(ErrorKind::TimedOut.into()))?;
        match session::call(&mut *stream, &key).await {
            Err(error) if error.kind() != ErrorKind::TimedOut && tries < TRIES => {
                sleep(STAGGER * tries * tries).await;
                tries += 1;
            }
            outcome => return outcome.map(|()| stream),
        }
    }
}

async fn connect(Path { from, to }: Path) -> io::Result<Connection> {
    let socket = if to.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    from.map(|from| socket.bind((from, 0).into())).transpose()?;
    let stream = Private::new(socket.connect(to).await?);
    tune(&stream).map(|()| stream)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::Worker;

    #[test]
    fn a_host_that_resets_calls_is_not_taken_for_silent() {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let path = Path { from: None, to: listener.local_addr().unwrap() };
        let caller =
            Worker::spawn("caller", async move || dial(&[path], Key::PUBLIC).await.map(drop)).unwrap();
        for stream in listener.incoming().take(TRIES as usize).map(Result::unwrap) {
            // Closing it with the greeting unread resets it.
            stream.peek(&mut [0]).unwrap();
        }
        assert_eq!(caller.finish().unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

//! Connections whose ends have proved to each other that they hold one key, and the messages on them.
//!
//! 1. The *caller* sends the version, the key's name, a nonce and its proof of that.
//! 2. The *gate*, if it has a key of that name, sends a nonce and its proof of both.
//! 3. The caller sends its own proof of both.
//!
//! Until then nothing of variable length is read. After that each message is a length and that many bytes.

use crate::fork::Private;
use crate::key::{Key, Name, Proof, random};
use crate::shm::lobby::Failure;
use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use ccl_core::{Error, ErrorKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// Starts each id and each connection. The last byte is the version of everything that ranks exchange.
pub const MAGIC: [u8; 8] = *b"ccl-rs\0\x03";

/// The most connections kept that have not greeted. The oldest gives way; a real caller then tries again.
const MOST_SILENT: usize = 32;
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

type Nonce = [u8; 16];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 8],
    name: Name,
    nonce: Nonce,
    /// Whoever has overheard a greeting can repeat it, but make no other.
    proof: Proof,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Challenge {
    nonce: Nonce,
    proof: Proof,
}

pub trait Stream: AsyncRead + AsyncWrite + AsRawFd + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + AsRawFd + Unpin + 'static> Stream for T {}

/// What can be sent on a session.
pub trait Message: Serialize + DeserializeOwned {
    /// A longer one ends the session.
    const MOST_BYTES: usize = 4 << 10;

    fn encode(&self) -> Vec<u8> {
        postcard::to_vec(self).expect("messages are plain data")
    }

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

/// Sends a field as its bytes, with `#[serde(with = "as_bytes")]`.
pub mod as_bytes {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<T: bytemuck::Pod, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytemuck::bytes_of(value))
    }

    pub fn deserialize<'a, T: bytemuck::Pod, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
        bytemuck::try_pod_read_unaligned(<&[u8]>::deserialize(from)?).map_err(D::Error::custom)
    }
}

/// An error, as it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reason(u8, String);

impl From<&Error> for Reason {
    fn from(error: &Error) -> Self {
        let text = error.to_string();
        Self(error.kind() as u8, text[..text.floor_char_boundary(Failure::MOST_TEXT)].into())
    }
}

impl From<Reason> for Error {
    fn from(Reason(kind, text): Reason) -> Self {
        Self::new(ErrorKind::from_repr(kind).unwrap_or(ErrorKind::PeerLost), text)
    }
}

fn stranger() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another job, or another version")
}

/// The caller's side. It fails with `PermissionDenied` if the other end hangs up or has another key.
pub async fn call(stream: &mut impl Stream, key: &Key) -> io::Result<()> {
    let nonce = random().map_err(io::Error::other)?;
    let greeting =
        Greeting { magic: MAGIC, name: key.name(), nonce, proof: key.prove(&[b"greeting", &nonce]) };
    stream.write_all(bytes_of(&greeting)).await?;
    let mut challenge = Challenge::zeroed();
    stream.read_exact(bytes_of_mut(&mut challenge)).await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => stranger(),
        _ => error,
    })?;
    if !key.verify(&[b"gate", &greeting.nonce, &challenge.nonce], &challenge.proof) {
        return Err(stranger());
    }
    stream.write_all(&key.prove(&[b"caller", &greeting.nonce, &challenge.nonce])).await
}

async fn hear_greeting(stream: &mut impl Stream) -> io::Result<Greeting> {
    let mut greeting = Greeting::zeroed();
    stream.read_exact(bytes_of_mut(&mut greeting)).await?;
    if greeting.magic == MAGIC { Ok(greeting) } else { Err(stranger()) }
}

async fn challenge(stream: &mut impl Stream, key: &Key, greeting: Greeting) -> io::Result<()> {
    let nonce = random().map_err(io::Error::other)?;
    stream
        .write_all(bytes_of(&Challenge { nonce, proof: key.prove(&[b"gate", &greeting.nonce, &nonce]) }))
        .await?;
    let mut proof = Proof::default();
    stream.read_exact(&mut proof).await?;
    if key.verify(&[b"caller", &greeting.nonce, &nonce], &proof) { Ok(()) } else { Err(stranger()) }
}

/// Accepts connections, and runs `serve` for each one that proves a key that `find` knows. Strangers cost a
/// bounded number of descriptors, and hold nobody up. It returns only once descriptors have run out for good.
pub async fn gate<S: Stream>(
    accept: impl AsyncFn() -> io::Result<S>,
    find: impl Fn(&Name) -> Option<Key> + 'static,
    serve: impl AsyncFn(Key, Private<S>) + 'static,
) -> io::Error {
    let shared = Rc::new((find, serve, RefCell::new(HashSet::new())));
    let mut silent = VecDeque::<oneshot::Sender<()>>::new();
    let mut failures = 0;
    loop {
        let mut stream = match accept().await {
            Ok(stream) => Private::new(stream),
            Err(error) if failures == 100 => return error,
            Err(_) => {
                failures += 1;
                silent.pop_front();
                sleep(Duration::from_millis(10)).await;
                continue;
            }
        };
        failures = 0;
        let (place, evicted) = oneshot::channel();
        silent.retain(|place| !place.is_closed());
        silent.drain(..silent.len().saturating_sub(MOST_SILENT));
        silent.push_back(place);
        let shared = shared.clone();
        tokio::task::spawn_local(async move {
            let (find, serve, challenged) = &*shared;
            let greeting = tokio::select! {
                biased;
                greeting = timeout(HANDSHAKE_TIME, hear_greeting(&mut *stream)) => greeting,
                _ = evicted => return,
            };
            let Ok(Ok(greeting @ Greeting { name, nonce, proof, .. })) = greeting else { return };
            let Some(key) = find(&name).filter(|key| key.verify(&[b"greeting", &nonce], &proof)) else {
                return;
            };
            // Copies of one greeting hold one descriptor between them.
            if challenged.borrow_mut().insert(nonce) {
                let outcome = timeout(HANDSHAKE_TIME, challenge(&mut *stream, &key, greeting)).await;
                challenged.borrow_mut().remove(&nonce);
                if let Ok(Ok(())) = outcome {
                    serve(key, stream).await;
                }
            }
        });
        // A real caller's greeting is usually there already, and is read before later connections crowd it out.
        tokio::task::yield_now().await;
    }
}

/// For a gate with one key.
pub fn only(key: Key) -> impl Fn(&Name) -> Option<Key> {
    let own = key.name();
    move |name| (*name == own).then_some(key)
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    let bytes = message.encode();
    stream.write_all(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat()).await
}

/// Reads exactly one message, so that what follows it is left in the socket.
pub async fn receive<M: Message>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<M> {
    let length = stream.read_u32_le().await? as usize;
    if length > M::MOST_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too long"));
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    M::decode(&bytes)
}

/// Sends what is queued, and passes on what comes, until the other end or the queue is closed. An item is dropped
/// only once it has been written.
pub async fn converse<In: Message, Out: Message>(
    stream: &mut impl Stream,
    mut queue: UnboundedReceiver<impl std::borrow::Borrow<Out>>,
    mut hear: impl FnMut(In),
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let read = async {
        loop {
            hear(receive(&mut reader).await?);
        }
    };
    let write = async {
        while let Some(item) = queue.recv().await {
            if let Err(error) = send(&mut writer, item.borrow()).await {
                // The other end's last words may still be unread.
                sleep(Duration::from_millis(10)).await;
                return Err(error);
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = read => outcome,
        outcome = write => outcome,
    }
}

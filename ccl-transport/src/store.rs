//! Values that processes exchange before they have a communicator, such as its id.
//!
//! One process *keeps* the store. Each question is a connection of its own: to a door on the keeper's host, and over TCP
//! from others. The keeper answers at once, so however many processes wait for a key, none holds a descriptor there.

use crate::fork::Private;
use crate::id::{Addresses, UniqueId, Venue};
use crate::join::door::{self, Door};
use crate::join::{JOIN_TIMEOUT, TICK, point};
use crate::key::Key;
use crate::net::dial::{self, Listener};
use crate::net::interfaces;
use crate::session::{self, Message, Stream};
use crate::worker::Worker;
use ccl_core::{Error, ErrorKind, Result, Settings};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// A small key-value store that one process keeps, for as long as it has this value, and that others reach by its id.
pub struct Store {
    id: UniqueId,
    patience: Duration,
    _keeper: Option<Worker>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Question {
    Set(Vec<u8>, Vec<u8>),
    Get(Vec<u8>),
    Count(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Absent,
    Value(Vec<u8>),
    Number(u64),
}

impl Message for Question {
    const MOST_BYTES: usize = Store::MOST_KEY_BYTES + Answer::MOST_BYTES;
}

impl Message for Answer {
    const MOST_BYTES: usize = Store::MOST_VALUE_BYTES + 16;
}

impl Store {
    /// The longest key.
    pub const MOST_KEY_BYTES: usize = 1 << 10;
    /// The longest value.
    pub const MOST_VALUE_BYTES: usize = 1 << 20;

    /// A new, empty store that this process keeps. It listens on one TCP port if the host has a network.
    pub fn new(settings: &Settings) -> Result<Self> {
        let own = interfaces::for_meeting(settings.network.meeting_interface.as_deref())?;
        let listener = (!own.is_empty()).then(|| Listener::everywhere(0)).transpose();
        let listener = listener.map_err(|error| Error::system("listen for other hosts", error))?;
        let venue = listener.as_ref().map_or(Venue::OneHost, |it| Venue::Maker(Addresses::new(own, it.port)));
        let id = UniqueId { key: Key::random()?, venue };
        let door = Door::open(&inner(&id))?.expect("the key is random");
        Ok(Self { _keeper: Some(keep(&id, door, listener)?), ..Self::open(id, settings) })
    }

    /// The store of processes that know only an address, with a secret as for [`UniqueId::at`]. The first that calls
    /// it on that host keeps the store.
    pub fn at(host: &str, port: u16, settings: &Settings) -> Result<Self> {
        let id = UniqueId::at(host, port, settings)?;
        let (is_here, has_port) = match &id.venue {
            Venue::RankZero(addresses) => (interfaces::has_any(addresses.hosts())?, true),
            _ => (true, false),
        };
        let door = if is_here { Door::open(&inner(&id))? } else { None };
        let keeper = door.map(|door| keep(&id, door, has_port.then(|| point::listen_on(port)).transpose()?));
        Ok(Self { _keeper: keeper.transpose()?, ..Self::open(id, settings) })
    }

    /// The store with this id. Nothing is sent until it is used.
    pub fn open(id: UniqueId, settings: &Settings) -> Self {
        Self { id, patience: settings.timeout.unwrap_or(JOIN_TIMEOUT), _keeper: None }
    }

    /// What other processes pass to [`open`](Self::open). Whoever has it can read and write the store.
    pub fn id(&self) -> &UniqueId {
        &self.id
    }

    /// Gives `key` this value, in place of any other.
    pub fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        check_length("value", value, Self::MOST_VALUE_BYTES)?;
        self.ask(key, |key| Question::Set(key, value.into())).map(drop)
    }

    /// Waits until `key` has a value, for as long as joining would.
    pub fn get(&self, key: &[u8]) -> Result<Vec<u8>> {
        match self.ask(key, Question::Get)? {
            Answer::Value(value) => Ok(value),
            _ => Err(unexpected()),
        }
    }

    /// How many times any process has called this with `key` before. Counts and values have separate keys.
    pub fn count(&self, key: &[u8]) -> Result<u64> {
        match self.ask(key, Question::Count)? {
            Answer::Number(number) => Ok(number),
            _ => Err(unexpected()),
        }
    }

    fn ask(&self, key: &[u8], question: impl FnOnce(Vec<u8>) -> Question) -> Result<Answer> {
        check_length("key", key, Self::MOST_KEY_BYTES)?;
        let (id, question, patience) = (inner(&self.id), question(key.into()), self.patience);
        let asker = Worker::spawn("ccl-store", async move || {
            let mut obstacle = "its keeper did not answer".to_string();
            timeout(patience, insist(&id, &question, &mut obstacle)).await.map_err(|_| obstacle)
        })?;
        asker.finish().unwrap_or_else(|obstacle| {
            let key = String::from_utf8_lossy(key);
            let message = format_args!("gave up on {key:?} in the store after {patience:?}: {obstacle}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }
}

/// So that the store's sockets are never taken for a communicator's.
fn inner(id: &UniqueId) -> UniqueId {
    UniqueId { key: id.key.derive(&[b"store"]), venue: id.venue.clone() }
}

fn check_length(name: &str, bytes: &[u8], most: usize) -> Result<()> {
    if bytes.len() > most {
        return Err(Error::argument(format_args!(
            "{name} has {} bytes, but the most is {most}",
            bytes.len()
        )));
    }
    Ok(())
}

fn unexpected() -> Error {
    Error::system("use the store", "its keeper answered another question")
}

/// Asks until there is an answer, and meanwhile leaves in `obstacle` why there is none.
async fn insist(id: &UniqueId, question: &Question, obstacle: &mut String) -> Result<Answer> {
    let started = Instant::now();
    let lost = |cause| {
        let message = format_args!("the store is gone, with the process or object that kept it: {cause}");
        Error::new(ErrorKind::PeerLost, message)
    };
    loop {
        match ask_once(id, question).await {
            Ok(Ok(Answer::Absent)) => *obstacle = "no process has set it".into(),
            Ok(outcome) => return outcome.map_err(lost),
            // At a bare address the keeper may not have started yet.
            Err(cause) if matches!(id.venue, Venue::RankZero(_) | Venue::OneUser) => {
                *obstacle = format!("cannot reach its keeper: {cause}")
            }
            Err(cause) => return Err(lost(cause)),
        }
        sleep((started.elapsed() / 4).min(2 * TICK)).await;
    }
}

/// The outer error is for a question that was never sent.
async fn ask_once(id: &UniqueId, question: &Question) -> io::Result<io::Result<Answer>> {
    async fn exchange(stream: &mut impl Stream, question: &Question) -> io::Result<Answer> {
        session::send(stream, question).await?;
        session::receive(stream).await
    }
    match (door::enter(id).await, &id.venue) {
        (Ok(mut stream), _) => Ok(exchange(&mut stream, question).await),
        (Err(_), Venue::Maker(addresses) | Venue::RankZero(addresses)) => {
            let own = interfaces::all().map_err(io::Error::other)?;
            let mut stream =
                dial::dial(&dial::paths(addresses.hosts(), addresses.port, &own), id.key).await?;
            Ok(exchange(&mut *stream, question).await)
        }
        (Err(error), _) => Err(error),
    }
}

#[derive(Default)]
struct Contents {
    values: HashMap<Vec<u8>, Vec<u8>>,
    counts: HashMap<Vec<u8>, u64>,
}

fn keep(id: &UniqueId, door: Door, listener: Option<Listener>) -> Result<Worker> {
    let key = inner(id).key;
    Worker::spawn("ccl-store", async move || {
        let contents = Rc::<RefCell<Contents>>::default();
        if let Some(listener) = listener {
            let contents = contents.clone();
            let serve = async move |_, stream| answer(&contents, stream).await;
            tokio::task::spawn_local(listener.serve(session::only(key), serve));
        }
        door.serve(async move |stream| answer(&contents, stream).await).await;
    })
}

async fn answer(contents: &RefCell<Contents>, mut stream: Private<impl Stream>) {
    let Ok(question) = session::receive(&mut *stream).await else { return };
    let answer = match (question, &mut *contents.borrow_mut()) {
        (Question::Set(key, value), Contents { values, .. }) => {
            values.insert(key, value);
            Answer::Value(Vec::new())
        }
        (Question::Get(key), Contents { values, .. }) => {
            values.get(&key).cloned().map_or(Answer::Absent, Answer::Value)
        }
        (Question::Count(key), Contents { counts, .. }) => {
            Answer::Number(*counts.entry(key).and_modify(|count| *count += 1).or_default())
        }
    };
    // One that has gone needs no answer.
    _ = session::send(&mut *stream, &answer).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_awaited_and_go_with_their_keeper() {
        let settings = Settings::parse([("CCL_TIMEOUT", "20")]).unwrap();
        let id = UniqueId::local().unwrap();
        let keeper = keep(&id, Door::open(&inner(&id)).unwrap().unwrap(), None).unwrap();
        let (store, longest) = (Store::open(id.clone(), &settings), vec![7; Store::MOST_VALUE_BYTES]);
        let key = [b'k'; Store::MOST_KEY_BYTES];
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(store.get(&key).unwrap() == longest));
            store.set(&key, &longest).unwrap();
        });
        assert_eq!([b"a", b"b", b"a"].map(|key| store.count(key).unwrap()), [0, 0, 1]);
        let too_long = store.set(b"", &vec![0; Store::MOST_VALUE_BYTES + 1]);
        assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidArgument);

        let hasty = Store { patience: TICK, ..Store::open(id, &settings) };
        assert_eq!(hasty.get(b"a").unwrap_err().kind(), ErrorKind::Timeout);
        drop(keeper);
        assert_eq!(store.get(&key).unwrap_err().kind(), ErrorKind::PeerLost);
    }
}

//! Making each connection between two ranks once, whichever asks first, and running those that carry news.
//!
//! If both call at once, the lower rank's call is the one that is kept.

use super::news::{Called, Fate, Note, Standing};
use super::{Delivery, Shared};
use crate::net::dial::{self, Connection, Listener, SILENCE};
use crate::session::{self, Message};
use ccl_core::{Error, Rank};
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind::*};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::sleep;

/// How long a rank's last words may take to come by another way, when its own line has ended without them.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Line {
    News,
    Data(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    caller: Rank,
    line: Line,
}

impl Message for Request {}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Response {
    Accepted,
    /// The called rank's own call takes its place.
    Crossed,
}

impl Message for Response {}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Calling,
    Settled,
}

/// A note, and whatever waits for it to be written.
struct Outgoing(Note, #[expect(dead_code, reason = "it is there to be dropped")] Option<mpsc::Sender<()>>);

impl Borrow<Note> for Outgoing {
    fn borrow(&self) -> &Note {
        &self.0
    }
}

/// A peer that this rank has, or will have, a line for news to.
struct Contact {
    queue: UnboundedSender<Outgoing>,
    /// The queue's other end, until the line is up.
    parked: Option<UnboundedReceiver<Outgoing>>,
    is_asked: bool,
}

pub struct Switchboard {
    shared: Arc<Shared>,
    lines: RefCell<HashMap<(Rank, Line), State>>,
    contacts: RefCell<HashMap<Rank, Contact>>,
}

impl Switchboard {
    /// Starts answering calls, and calls the rank's neighbours in the graph.
    pub fn start(shared: Arc<Shared>, listener: Listener) -> Rc<Self> {
        let this = Rc::new(Self { shared, lines: RefCell::default(), contacts: RefCell::default() });
        let (directory, answerer, reporter) = (&this.shared.directory, this.clone(), this.clone());
        let find = session::only(directory.key_of(directory.rank()));
        spawn_local(async move {
            let cause =
                listener.serve(find, async move |_, connection| _ = answerer.answer(connection).await).await;
            let (rank, finished) =
                (reporter.shared.directory.rank(), reporter.shared.record().progress.finished.load(Acquire));
            let reason = (&Error::system(&format!("accept a connection to rank {rank}"), cause)).into();
            reporter.spread(rank, Fate::Failed { reason, finished }, None);
        });
        directory.neighbours().into_iter().for_each(|peer| this.open(peer, Line::News));
        this
    }

    /// Calls `peer`, unless the line is there or on its way.
    pub fn open(self: &Rc<Self>, peer: Rank, line: Line) {
        if self.state(peer, line).is_none() {
            self.set_state(peer, line, State::Calling);
            spawn_local(self.clone().call(peer, line));
        }
    }

    pub fn ask(self: &Rc<Self>, peer: Rank) {
        self.open(peer, Line::News);
        // One question at a time, so that they don't pile up before a stopped process.
        if let Some(contact) = self.contacts.borrow_mut().get_mut(&peer).filter(|contact| !contact.is_asked) {
            contact.is_asked = true;
            _ = contact.queue.send(Outgoing(Note::Question, None));
        }
    }

    pub fn announce(&self, fate: Fate, written: mpsc::Sender<()>) {
        self.spread(self.shared.directory.rank(), fate, Some(written));
    }

    fn spread(&self, rank: Rank, fate: Fate, written: Option<mpsc::Sender<()>>) {
        if rank < self.shared.directory.size() && self.shared.post(|board| board.bulletin.learn(rank, &fate))
        {
            for contact in self.contacts.borrow().values() {
                let written = written.clone().filter(|_| contact.parked.is_none());
                _ = contact.queue.send(Outgoing(Note::Fate(rank, fate.clone()), written));
            }
        }
    }

    fn state(&self, peer: Rank, line: Line) -> Option<State> {
        self.lines.borrow().get(&(peer, line)).copied()
    }

    fn set_state(&self, peer: Rank, line: Line, state: State) {
        if self.lines.borrow_mut().insert((peer, line), state).is_none() && line == Line::News {
            let (queue, parked) = unbounded_channel();
            self.contacts.borrow_mut().insert(peer, Contact { queue, parked: Some(parked), is_asked: false });
        }
    }

    async fn call(self: Rc<Self>, peer: Rank, line: Line) {
        let directory = &self.shared.directory;
        let paths = directory.paths(peer, if let Line::Data(rail) = line { Some(rail) } else { None });
        let try_once = async || {
            let mut connection = dial::dial(&paths, directory.key_of(peer)).await?;
            session::send(&mut *connection, &Request { caller: directory.rank(), line }).await?;
            let response: Response = session::receive(&mut *connection).await?;
            Ok((response == Response::Accepted).then_some(connection))
        };
        while self.state(peer, line) == Some(State::Calling) {
            match try_once().await.transpose() {
                Some(outcome) if self.state(peer, line) == Some(State::Calling) => {
                    return self.settle(peer, line, outcome).await;
                }
                // If the peer's call never comes, calling again finds out why.
                _ => sleep(LAST_WORDS).await,
            }
        }
    }

    async fn answer(&self, mut connection: Connection) -> io::Result<()> {
        let Request { caller, line } = session::receive(&mut *connection).await?;
        let directory = &self.shared.directory;
        if caller >= directory.size() || matches!(line, Line::Data(rail) if rail >= directory.rails(caller)) {
            return Ok(());
        }
        connection.writable().await?;
        match self.state(caller, line) {
            Some(state) if state == State::Settled || directory.rank() < caller => {
                session::send(&mut *connection, &Response::Crossed).await
            }
            _ => {
                self.set_state(caller, line, State::Settled);
                let outcome = session::send(&mut *connection, &Response::Accepted).await;
                self.settle(caller, line, outcome.map(|()| connection)).await;
                Ok(())
            }
        }
    }

    /// Hands a data line to the rank, or runs a line for news until it ends.
    async fn settle(&self, peer: Rank, line: Line, outcome: io::Result<Connection>) {
        self.set_state(peer, line, State::Settled);
        if let Line::Data(rail) = line {
            let socket = outcome.and_then(|connection| connection.map(TcpStream::into_std));
            return self.shared.post(|board| board.deliveries.push(Delivery { peer, rail, socket }));
        }
        let queue = self.contacts.borrow_mut().get_mut(&peer).and_then(|contact| contact.parked.take());
        let talk = async {
            let (mut connection, queue) = (outcome?, queue.expect("a line is settled once"));
            // Keep-alives pause while a note is unacknowledged.
            SockRef::from(&*connection).set_tcp_user_timeout(Some(SILENCE))?;
            self.shared.post(|board| board.unmet.remove(&peer));
            session::converse::<_, Note>(&mut *connection, queue, |note| self.hear(peer, note)).await
        };
        let Err(cause) = talk.await else { return };
        self.contacts.borrow_mut().remove(&peer);
        sleep(LAST_WORDS).await;
        let fate = match cause.kind() {
            UnexpectedEof | ConnectionReset | BrokenPipe | ConnectionRefused | PermissionDenied => Fate::Died,
            _ => Fate::Unreachable(cause.to_string()),
        };
        self.spread(peer, fate, None);
    }

    fn hear(&self, peer: Rank, note: Note) {
        match note {
            Note::Fate(rank, fate) => self.spread(rank, fate, None),
            Note::Question => {
                let progress = &self.shared.record().progress;
                // In this order, the count covers all that the finished calls sent.
                let (finished, sent) =
                    (progress.finished.load(Acquire), self.shared.sent[peer].load(Acquire));
                let slept_in = progress.slept_in().map(|(call, signature)| (call, Called(signature)));
                let answer = Outgoing(Note::Answer(Standing { finished, slept_in, sent }), None);
                _ = self.contacts.borrow().get(&peer).map(|contact| contact.queue.send(answer));
            }
            Note::Answer(standing) => {
                self.contacts.borrow_mut().entry(peer).and_modify(|contact| contact.is_asked = false);
                self.shared.post(|board| board.bulletin.learn_standing(peer, standing));
            }
        }
    }
}

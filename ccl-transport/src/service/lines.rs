//! Making each connection between two ranks once, whichever asks first.
//!
//! If both call at once, the lower rank's call is the one that is kept.

use super::contact::Contact;
use super::news::{Fate, News};
use super::{Delivery, Shared};
use crate::net::dial::{self, Connection, Listener};
use crate::session::{self, Message};
use ccl_core::{Error, Rank};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::sleep;

/// What a connection is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Line {
    /// An edge of the graph.
    News,
    Data(usize),
    /// To a rank that is long awaited. There may be one to every rank, so it passes on no news of others.
    Questions,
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

pub struct Switchboard {
    pub(super) shared: Arc<Shared>,
    lines: RefCell<HashMap<(Rank, Line), State>>,
    pub(super) contacts: RefCell<HashMap<(Rank, Line), Contact>>,
    /// The peers that it has had a line for news to.
    pub(super) graph: RefCell<BTreeSet<Rank>>,
}

impl Switchboard {
    /// Starts answering calls, and calls the rank's neighbours in the graph.
    pub fn start(shared: Arc<Shared>, listener: Listener) -> Rc<Self> {
        let (lines, contacts, graph) = Default::default();
        let this = Rc::new(Self { shared, lines, contacts, graph });
        let (directory, answerer, reporter) = (&this.shared.directory, this.clone(), this.clone());
        let find = session::only(directory.key_of(directory.rank()));
        spawn_local(async move {
            let cause =
                listener.serve(find, async move |_, connection| _ = answerer.answer(connection).await).await;
            let (rank, finished) = (
                reporter.shared.directory.rank(),
                reporter.shared.record().presence.progress.finished.load(Acquire),
            );
            let reason = (&Error::system(&format!("accept a connection to rank {rank}"), cause)).into();
            reporter.spread(rank, News::Fate(Fate::Failed { reason, context: 0, finished }), None);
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

    fn state(&self, peer: Rank, line: Line) -> Option<State> {
        self.lines.borrow().get(&(peer, line)).copied()
    }

    fn set_state(&self, peer: Rank, line: Line, state: State) {
        if self.lines.borrow_mut().insert((peer, line), state).is_some() || matches!(line, Line::Data(_)) {
            return;
        }
        let mut contact = Contact::new();
        if line == Line::News {
            // The peer may have been cut off from it.
            self.shared.board().bulletin.digest().for_each(|note| contact.tell(note));
            self.graph.borrow_mut().insert(peer);
        }
        self.contacts.borrow_mut().insert((peer, line), contact);
    }

    /// Lets a line that never came up be tried again.
    pub(super) fn forget(&self, peer: Rank, line: Line) {
        self.lines.borrow_mut().remove(&(peer, line));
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
                _ => sleep(crate::TICK).await,
            }
        }
    }

    async fn answer(self: &Rc<Self>, mut connection: Connection) -> io::Result<()> {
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
    async fn settle(self: &Rc<Self>, peer: Rank, line: Line, outcome: io::Result<Connection>) {
        self.set_state(peer, line, State::Settled);
        if let Line::Data(rail) = line {
            let socket = outcome.and_then(|connection| connection.map(TcpStream::into_std));
            return self.shared.post(|board| board.deliveries.push(Delivery { peer, rail, socket }));
        }
        self.gossip(peer, line, outcome).await;
    }
}

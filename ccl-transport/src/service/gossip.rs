//! The lines that carry news: passing it on, answering questions, and mending the graph where ranks are lost.

use super::lines::{Line, Switchboard};
use super::news::{Fate, News, Note, Standing};
use crate::net::dial::{Connection, SILENCE};
use crate::session;
use ccl_core::Rank;
use socket2::SockRef;
use std::borrow::Borrow;
use std::io::{self, ErrorKind::*};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// How long a rank's last words may take to come by another way, when its own line has ended without them.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// A note, and whatever waits for it to be written.
struct Outgoing(Note, #[expect(dead_code, reason = "it is there to be dropped")] Option<mpsc::Sender<()>>);

impl Borrow<Note> for Outgoing {
    fn borrow(&self) -> &Note {
        &self.0
    }
}

/// A peer that this rank has, or will have, a line for news to.
pub struct Contact {
    queue: UnboundedSender<Outgoing>,
    /// The queue's other end, until the line is up.
    parked: Option<UnboundedReceiver<Outgoing>>,
    /// When the question was put that it has yet to answer.
    asked: Option<Instant>,
}

impl Contact {
    /// It starts with the news so far, which the peer may have been cut off from.
    pub fn new(digest: impl Iterator<Item = Note>) -> Self {
        let (queue, parked) = unbounded_channel();
        digest.for_each(|note| _ = queue.send(Outgoing(note, None)));
        Self { queue, parked: Some(parked), asked: None }
    }
}

impl Switchboard {
    pub fn ask(self: &Rc<Self>, peer: Rank) {
        self.open(peer, Line::News);
        // One question at a time, so that they don't pile up before a stopped process.
        if let Some(contact) = self.contacts.borrow_mut().get_mut(&peer).filter(|it| it.asked.is_none()) {
            contact.asked = Some(Instant::now());
            _ = contact.queue.send(Outgoing(Note::Question, None));
        }
    }

    pub fn announce(self: &Rc<Self>, news: News, written: mpsc::Sender<()>) {
        self.spread(self.shared.directory.rank(), news, Some(written));
    }

    /// Answers a survey, unless it has answered a later one.
    pub fn take_part(self: &Rc<Self>, number: u32) {
        let mut board = self.shared.board();
        if board.bulletin.survey.is_none_or(|(latest, _)| latest < number) {
            board.bulletin.survey = Some((number, Instant::now()));
            drop(board);
            self.spread(
                self.shared.directory.rank(),
                News::Surveyed(number, self.shared.record().progress.activity()),
                None,
            );
        }
    }

    pub fn spread(self: &Rc<Self>, rank: Rank, news: News, written: Option<mpsc::Sender<()>>) {
        let learn = |board: &mut super::Board| {
            if let News::Fate(_) = news {
                self.shared.lobby.note_bad_news();
            }
            board.bulletin.learn(rank, &news)
        };
        if rank >= self.shared.directory.size() || !self.shared.post(learn) {
            return;
        }
        for contact in self.contacts.borrow().values() {
            let written = written.clone().filter(|_| contact.parked.is_none());
            _ = contact.queue.send(Outgoing(Note::News(rank, news.clone()), written));
        }
        match news {
            News::Fate(_) => self.mend(),
            News::Surveyed(number, _) => self.take_part(number),
            News::Posted(..) => {}
        }
    }

    /// Keeps the survivors in one ring, so that all hear the news and every loss has a witness.
    fn mend(self: &Rc<Self>) {
        let (rank, size) = (self.shared.directory.rank(), self.shared.directory.size());
        let board = self.shared.board();
        let is_needed = board.bulletin.is_troubled() && !board.bulletin.is_gone(rank);
        let next = (1..size).map(|step| (rank + step) % size).find(|&peer| !board.bulletin.is_gone(peer));
        drop(board);
        next.filter(|_| is_needed).into_iter().for_each(|next| self.open(next, Line::News));
    }

    /// Runs a line until it ends, and then tells all what has become of its peer.
    pub async fn gossip(self: &Rc<Self>, peer: Rank, line: io::Result<Connection>) {
        let queue = self.contacts.borrow_mut().get_mut(&peer).and_then(|contact| contact.parked.take());
        let talk = async {
            let (mut connection, queue) = (line?, queue.expect("a line is settled once"));
            // Keep-alives pause while a note is unacknowledged.
            SockRef::from(&*connection).set_tcp_user_timeout(Some(SILENCE))?;
            self.shared.post(|board| board.unmet.remove(&peer));
            session::converse::<_, Note>(&mut *connection, queue, |note| self.hear(peer, note)).await
        };
        let Err(cause) = talk.await else { return };
        self.contacts.borrow_mut().remove(&peer);
        tokio::time::sleep(LAST_WORDS).await;
        if matches!(
            cause.kind(),
            UnexpectedEof | ConnectionReset | BrokenPipe | ConnectionRefused | PermissionDenied
        ) {
            return self.spread(peer, News::Fate(Fate::Died), None);
        }
        // It is the host that has fallen silent, and finding that out for each of its ranks would take as long again.
        let directory = &self.shared.directory;
        let is_own_host = directory.host_mates(peer).any(|mate| mate == directory.rank());
        let is_silence =
            matches!(cause.kind(), TimedOut | HostUnreachable | NetworkUnreachable) && !is_own_host;
        for rank in [peer].into_iter().chain(directory.host_mates(peer).filter(|_| is_silence)) {
            self.spread(rank, News::Fate(Fate::Unreachable(cause.to_string())), None);
        }
    }

    fn hear(self: &Rc<Self>, peer: Rank, note: Note) {
        match note {
            Note::News(rank, news) => self.spread(rank, news, None),
            Note::Question => {
                // In this order, the count covers all that the finished calls sent.
                let (activity, sent) =
                    (self.shared.record().progress.activity(), self.shared.sent[peer].load(Acquire));
                let answer = Outgoing(Note::Answer(activity, sent), None);
                _ = self.contacts.borrow().get(&peer).map(|contact| contact.queue.send(answer).is_ok());
            }
            Note::Answer(activity, sent) => {
                let Some(asked) = self.contacts.borrow_mut().get_mut(&peer).and_then(|it| it.asked.take())
                else {
                    return;
                };
                self.shared
                    .post(|board| board.bulletin.standings.insert(peer, Standing { activity, sent, asked }));
            }
        }
    }
}

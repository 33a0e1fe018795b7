//! The lines that carry news: passing it on, answering questions, and mending the graph where ranks are lost.

use super::Board;
use super::bulletin::Standing;
use super::contact::Contact;
use super::lines::{Line, Switchboard};
use super::news::{Fate, Item, News, Note};
use crate::net::dial::{self, Connection};
use crate::roster::Presence;
use crate::session;
use ccl_core::Rank;
use rustix::io::Errno;
use std::io::{self, ErrorKind::*};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// How long a rank's last words may take to come by another way, when its own line has ended without them.
const LAST_WORDS: Duration = Duration::from_millis(100);

impl Switchboard {
    pub fn ask(self: &Rc<Self>, peer: Rank, context: u16) {
        let has_line = self.contacts.borrow().contains_key(&(peer, Line::News));
        let line = if has_line { Line::News } else { Line::Questions };
        self.open(peer, line);
        // One question at a time, so that they don't pile up before a stopped process.
        if let Some(contact) =
            self.contacts.borrow_mut().get_mut(&(peer, line)).filter(|it| !it.asked.contains_key(&context))
        {
            contact.asked.insert(context, Instant::now());
            contact.tell_now(Note::Question(context), None);
        }
    }

    pub fn announce(self: &Rc<Self>, news: News, written: mpsc::Sender<()>) {
        self.spread(self.shared.directory.rank(), news, Some(written));
    }

    /// Answers a survey, unless it has answered a later one, or has had no communicator of that context.
    pub fn take_part(self: &Rc<Self>, context: u16, number: u32) {
        let mut board = self.shared.board();
        let survey = &mut board.bulletin.section_mut(context).survey;
        if survey.is_some_and(|(latest, _)| latest >= number) {
            return;
        }
        *survey = Some((number, Instant::now()));
        drop(board);
        if let Some(presence) = self.shared.presence(context) {
            // Ranks that are not in this communicator may have left in good order, and taken the graph with them.
            if context != 0 {
                self.mend();
            }
            let answer = News::Within(context, Item::Surveyed(number, presence.progress.activity()));
            self.spread(self.shared.directory.rank(), answer, None);
            self.own_up(context);
        }
    }

    /// Tells all that this rank has left the communicator that joined, or one in which ranks are regrouping.
    pub fn withdraw(self: &Rc<Self>, context: u16) {
        let is_regrouping =
            self.shared.board().bulletin.section(context).is_some_and(|it| !it.postings.is_empty());
        if context == 0 || is_regrouping {
            self.own_up(context);
        }
    }

    /// If this rank has left the communicator of `context`, it tells all, and returns that news.
    fn own_up(self: &Rc<Self>, context: u16) -> Option<Note> {
        let finished =
            self.shared.presence(context).filter(|it| it.has_left())?.progress.finished.load(Acquire);
        let (rank, news) = (self.shared.directory.rank(), News::Within(context, Item::Left { finished }));
        self.spread(rank, news.clone(), None);
        Some(Note::News(rank, news))
    }

    /// Passes on what is new over the graph. A rank's own announcement, which comes with `written`, goes on all its lines.
    pub fn spread(self: &Rc<Self>, rank: Rank, news: News, written: Option<mpsc::Sender<()>>) {
        let learn = |board: &mut Board| {
            let note_lost_peer = |context| self.shared.presence(context).map_or((), Presence::note_lost_peer);
            match news {
                News::Fate(Fate::Left { .. }) => note_lost_peer(0),
                News::Fate(_) => self.shared.lobby.note_bad_news(),
                News::Within(context, Item::Left { .. }) => note_lost_peer(context),
                News::Within(..) => {}
            }
            board.bulletin.learn(rank, &news)
        };
        if rank >= self.shared.directory.size() || !self.shared.post(learn) {
            return;
        }
        let note = Note::News(rank, news.clone());
        if written.is_some() {
            self.contacts.borrow_mut().values_mut().for_each(|it| it.tell_now(note.clone(), written.clone()));
        } else {
            for &peer in self.graph.borrow().iter() {
                self.contacts.borrow_mut().entry((peer, Line::News)).and_modify(|it| it.tell(note.clone()));
            }
        }
        match news {
            News::Fate(_) if self.shared.board().bulletin.is_troubled() => self.mend(),
            News::Within(context, Item::Surveyed(number, _)) => self.take_part(context, number),
            News::Within(context, Item::Posted(..)) => _ = self.own_up(context),
            _ => {}
        }
    }

    /// Keeps the survivors in one ring, so that all hear the news and every loss has a witness.
    fn mend(self: &Rc<Self>) {
        let (rank, size) = (self.shared.directory.rank(), self.shared.directory.size());
        let board = self.shared.board();
        let is_needed = !board.bulletin.is_gone(rank);
        let next = (1..size).map(|step| (rank + step) % size).find(|&peer| !board.bulletin.is_gone(peer));
        drop(board);
        next.filter(|_| is_needed).into_iter().for_each(|next| self.open(next, Line::News));
    }

    /// Runs a line until it ends, and then tells all what has become of its peer.
    pub async fn gossip(self: &Rc<Self>, peer: Rank, line: Line, connection: io::Result<Connection>) {
        let queue =
            self.contacts.borrow_mut().get_mut(&(peer, line)).and_then(|contact| contact.parked.take());
        let talk = async {
            let (mut connection, queue) = (connection?, queue.expect("a line is settled once"));
            dial::expect_acknowledgements(&connection)?;
            self.shared.post(|board| line == Line::News && board.unmet.remove(&peer));
            session::converse::<_, Note>(&mut *connection, queue, |note| self.hear(peer, line, note)).await
        };
        let Err(cause) = talk.await else { return };
        self.contacts.borrow_mut().remove(&(peer, line));
        // That says nothing of the peer. Only joining can't do without the line.
        if Errno::from_io_error(&cause) == Some(Errno::MFILE) && !self.shared.board().unmet.contains(&peer) {
            return self.forget(peer, line);
        }
        if self.may_have_last_words(peer) {
            tokio::time::sleep(LAST_WORDS).await;
        }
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

    /// A rank on this host writes them in its record first.
    fn may_have_last_words(&self, peer: Rank) -> bool {
        let record = &self.shared.lobby.records()[peer];
        let has_untold_failure =
            record.failure().is_some() && self.shared.board().bulletin.fate(peer).is_none();
        record.arrival.get().is_none() || record.has_left.load(Acquire) || has_untold_failure
    }

    fn hear(self: &Rc<Self>, peer: Rank, line: Line, note: Note) {
        let on_line =
            |act: &mut dyn FnMut(&mut Contact)| self.contacts.borrow_mut().get_mut(&(peer, line)).map(act);
        if on_line(&mut |contact| contact.count(&note)).is_none() {
            return;
        }
        match note {
            Note::News(rank, news) => self.spread(rank, news, None),
            Note::Heard => {}
            Note::TimeWanted => _ = on_line(&mut |it| it.tell_now(Note::Time(super::clocks::now()), None)),
            Note::Time(shown) => self.hear_time(peer, shown),
            Note::Question(context) => {
                // In this order, the count covers all that the finished calls sent.
                let farewell = self.own_up(context);
                let activity =
                    self.shared.presence(context).map(|it| it.progress.activity()).unwrap_or_default();
                let answer = Note::Answer(context, activity, self.shared.sent[peer].load(Acquire));
                farewell
                    .into_iter()
                    .chain([answer])
                    .for_each(|note| _ = on_line(&mut |it| it.tell_now(note.clone(), None)));
            }
            Note::Answer(context, activity, sent) => {
                on_line(&mut |contact| {
                    let Some(asked) = contact.asked.remove(&context) else { return };
                    self.shared.post(|Board { bulletin, .. }| {
                        bulletin.claims.insert(peer, sent);
                        bulletin.section_mut(context).standings.insert(peer, Standing { activity, asked });
                    });
                });
            }
        }
    }
}

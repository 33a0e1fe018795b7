//! The thread that a rank has for a family of communicators that spans hosts. It sleeps unless there is something to do.
//!
//! It makes and accepts [connections](lines), so that a first message never waits for its receiver's next call.
//! It [passes on](gossip) the [news] of ranks that have gone, and tells those who ask how far this rank has got. And it
//! wakes the rank when a socket that it sleeps on is ready. It never touches a message's data.

mod alarm;
mod bulletin;
mod clocks;
mod contact;
#[cfg(test)]
mod fuzz;
mod gossip;
mod lines;
mod news;

pub use alarm::Alarm;
pub use bulletin::Word;
pub use clocks::ClockReading;
pub use news::Fate;

use crate::directory::Directory;
use crate::fork::Private;
use crate::net::dial::Listener;
use crate::roster::Presence;
use crate::shm::Lobby;
use crate::shm::lobby::Record;
use crate::worker::Worker;
use crate::{Activity, Posting};
use bulletin::Bulletin;
use ccl_core::{Error, ErrorKind, Rank, RankList, Result};
use lines::{Line, Switchboard};
use news::{Item, News};
use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpStream;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// How long a rank that is about to go waits for its last words to be written.
const FAREWELL_TIME: Duration = Duration::from_millis(500);

/// The rank's handle on its thread.
pub struct Service {
    shared: Arc<Shared>,
    commands: UnboundedSender<Command>,
    /// How many postings it has made.
    posted: AtomicU32,
    _worker: Worker,
}

/// Each `u16` is a context.
enum Command {
    Connect(Rank),
    Ask(Rank, u16),
    Survey(u16, u32),
    Withdraw(u16),
    ReadClocks,
    /// The sender is dropped once the news is written.
    Announce(Box<News>, mpsc::Sender<()>),
}

/// A data connection for the rank to take over, or why there will be none.
pub struct Delivery {
    pub peer: Rank,
    pub rail: usize,
    pub socket: std::io::Result<Private<TcpStream>>,
}

struct Shared {
    directory: Arc<Directory>,
    lobby: Arc<Lobby>,
    alarm: Alarm,
    /// How many packets this rank has sent to each.
    sent: Box<[AtomicU32]>,
    has_deliveries: AtomicBool,
    board: Mutex<Board>,
    changed: Condvar,
}

/// What the thread leaves for the rank.
#[derive(Default)]
struct Board {
    bulletin: Bulletin,
    deliveries: Vec<Delivery>,
    /// The neighbours in the graph that are not connected yet.
    unmet: BTreeSet<Rank>,
    clocks: BTreeMap<Rank, ClockReading>,
}

/// The bulletin, which the thread can't change meanwhile.
pub struct Reading<'a>(MutexGuard<'a, Board>);

impl Deref for Reading<'_> {
    type Target = Bulletin;

    fn deref(&self) -> &Bulletin {
        &self.0.bulletin
    }
}

impl Shared {
    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().expect("nothing panics under this lock")
    }

    /// Changes the board, and wakes the rank.
    fn post<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.board();
        let result = change(&mut board);
        self.has_deliveries.store(!board.deliveries.is_empty(), Release);
        drop(board);
        self.changed.notify_all();
        self.record().doorbell.ring();
        result
    }

    fn record(&self) -> &Record {
        &self.lobby.records()[self.directory.rank()]
    }

    /// What this rank posts in the communicator of `context`, if it has had one.
    fn presence(&self, context: u16) -> Option<&Presence> {
        let presence = self.lobby.presence(self.directory.rank(), context)?;
        (context == 0 || presence.enrolment.get().is_some()).then_some(presence)
    }
}

impl Service {
    pub fn start(directory: Directory, listener: Listener, lobby: Arc<Lobby>) -> Result<Self> {
        let shared = Arc::new(Shared {
            lobby,
            alarm: Alarm::new().map_err(|error| Error::system("watch the network", error))?,
            sent: (0..directory.size()).map(|_| AtomicU32::new(0)).collect(),
            has_deliveries: AtomicBool::new(false),
            board: Mutex::new(Board { unmet: directory.neighbours(), ..Board::default() }),
            changed: Condvar::new(),
            directory: Arc::new(directory),
        });
        let ((commands, mut queue), for_thread) = (unbounded_channel(), shared.clone());
        let worker = Worker::spawn("ccl-service", async move || {
            let switchboard = Switchboard::start(for_thread.clone(), listener);
            let obey = async {
                while let Some(command) = queue.recv().await {
                    match command {
                        Command::Connect(peer) => (0..for_thread.directory.rails(peer))
                            .for_each(|rail| switchboard.open(peer, Line::Data(rail))),
                        Command::Ask(peer, context) => switchboard.ask(peer, context),
                        Command::Survey(context, number) => switchboard.take_part(context, number),
                        Command::Withdraw(context) => switchboard.withdraw(context),
                        Command::ReadClocks => switchboard.read_clocks(),
                        Command::Announce(news, written) => switchboard.announce(*news, written),
                    }
                }
            };
            tokio::join!(obey, for_thread.alarm.relay(|| for_thread.record().doorbell.ring()));
        })?;
        Ok(Self { shared, commands, posted: AtomicU32::new(0), _worker: worker })
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.shared.directory
    }

    /// Waits at most so long for the graph's connections, and returns the neighbours that still lack one.
    pub fn await_neighbours(&self, patience: Duration) -> Result<Option<RankList>> {
        let is_waiting = |board: &mut Board| !board.unmet.is_empty();
        let waited = self.shared.changed.wait_timeout_while(self.shared.board(), patience, is_waiting);
        let board = waited.expect("nothing panics under this lock").0;
        for &peer in &board.unmet {
            match board.bulletin.word_of(peer, 0) {
                Word::Present(_) => {}
                Word::Failed(error, _) => return Err(error),
                Word::Gone(end) => {
                    let how = end.farewell(peer, || self.directory().describe(peer));
                    let is_refused = matches!(end, Fate::Died);
                    let doubt = if is_refused { ", or a firewall rejects connections to it" } else { "" };
                    return Err(Error::new(ErrorKind::PeerLost, format_args!("{how} while joining{doubt}")));
                }
            }
        }
        Ok((!board.unmet.is_empty()).then(|| RankList(board.unmet.iter().copied().collect())))
    }

    /// Asks for the data connections to `peer`, which come as deliveries.
    pub fn connect(&self, peer: Rank) {
        _ = self.commands.send(Command::Connect(peer));
    }

    #[inline]
    pub fn take_deliveries(&self) -> Vec<Delivery> {
        if self.shared.has_deliveries.load(Acquire) {
            self.shared.post(|board| std::mem::take(&mut board.deliveries))
        } else {
            Vec::new()
        }
    }

    /// Numbers the next packet to `peer`. Only the holder of the links may.
    #[inline]
    pub fn next_packet(&self, peer: Rank) -> u32 {
        let number = self.shared.sent[peer].load(Acquire);
        self.shared.sent[peer].store(number.wrapping_add(1), Release);
        number
    }

    /// Rings the rank's bell, in case another of its threads sleeps on something that this one has received.
    pub fn ring(&self) {
        self.shared.record().doorbell.ring();
    }

    pub fn alarm(&self) -> &Alarm {
        &self.shared.alarm
    }

    pub fn bulletin(&self) -> Reading<'_> {
        Reading(self.shared.board())
    }

    /// The latest news of `peer`. With `asks`, it also asks for newer, which rings the bell when it comes.
    pub fn word_of(&self, peer: Rank, context: u16, asks: bool) -> Word {
        let word = self.bulletin().word_of(peer, context);
        if asks && matches!(word, Word::Present(_)) {
            _ = self.commands.send(Command::Ask(peer, context));
        }
        word
    }

    /// What each of `ranks` is doing, if it answers within `patience`. Ranks that ask together share one survey.
    pub fn survey(&self, context: u16, ranks: &[Rank], patience: Duration) -> Vec<Option<Activity>> {
        let mut board = self.shared.board();
        let latest = board.bulletin.section_mut(context).survey;
        let number = latest.map_or(1, |(latest, since)| latest + u32::from(since.elapsed() > patience / 4));
        _ = self.commands.send(Command::Survey(context, number));
        // What a rank that has gone did last stays true.
        let answer = |bulletin: &Bulletin, rank| {
            let &(its, activity) = bulletin.section(context)?.surveyed.get(&rank)?;
            (its >= number || bulletin.is_gone(rank)).then_some(activity)
        };
        let mut awaited = ranks.iter().peekable();
        let is_waiting = |Board { bulletin, .. }: &mut Board| {
            while awaited.next_if(|&&it| answer(bulletin, it).is_some() || bulletin.is_gone(it)).is_some() {}
            awaited.peek().is_some()
        };
        let waited = self.shared.changed.wait_timeout_while(board, patience, is_waiting);
        let bulletin = &waited.expect("nothing panics under this lock").0.bulletin;
        ranks.iter().map(|&rank| answer(bulletin, rank)).collect()
    }

    /// Tells all ranks of this one's posting. Only one thread may at a time for a context.
    pub fn post(&self, context: u16, posting: Posting) {
        self.publish(News::Within(context, Item::Posted(self.posted.fetch_add(1, Relaxed), posting)));
    }

    /// The rank has left the communicator of `context`, and goes on in others.
    pub fn withdraw(&self, context: u16) {
        _ = self.commands.send(Command::Withdraw(context));
    }

    /// Tells all ranks what has become of this one. The process may exit as soon as this returns.
    pub fn announce(&self, fate: Fate) {
        self.publish(News::Fate(fate));
    }

    fn publish(&self, news: News) {
        let (written, all_written) = mpsc::channel();
        _ = self.commands.send(Command::Announce(Box::new(news), written));
        _ = all_written.recv_timeout(FAREWELL_TIME);
    }
}

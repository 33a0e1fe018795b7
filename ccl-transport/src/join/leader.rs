//! What one rank on each host does for the others while they join.

use super::door::Door;
use super::liaison::liaise;
use super::papers::Papers;
use super::protocol::{Claim, Hello, Notice, Report, Roll, died};
use super::table::{Host, Table};
use super::{LINGER, MOST_RANKS_ON_HOST, TICK, WARN_AFTER, Warn};
use crate::id::UniqueId;
use crate::key::Key;
use crate::machine::{self, Placement};
use crate::net::dial::{self, Listener};
use crate::net::interfaces;
use crate::session;
use crate::shm::lobby::Seating;
use crate::shm::segment::{Layout, Segment};
use crate::shm::{Lobby, slots};
use ccl_core::{Error, ErrorKind, NetworkSettings, Rank, RankList, Result};
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::timeout;

/// What the leader's tasks tell it.
pub enum Event {
    /// A rank, and its timeout.
    Admitted(Claim, Duration),
    /// Why the meeting point has not been reached yet.
    Trouble(String),
    Linked,
    Heard(Notice),
    Unlinked {
        is_local: bool,
        cause: io::Error,
    },
    Failed(Error),
}

/// What the leader's rank hands to its thread.
pub struct Brief {
    pub id: UniqueId,
    pub own: Hello,
    pub lobby: Arc<Lobby>,
    pub file: Arc<File>,
    pub settings: NetworkSettings,
    pub warn: Warn,
}

struct Leader {
    brief: Brief,
    roll: Rc<RefCell<Roll>>,
    events: (UnboundedSender<Event>, UnboundedReceiver<Event>),
    reports: UnboundedSender<Report>,
    watch: Watch,
    point: PointState,
}

struct Watch {
    started: Instant,
    last_look: Instant,
    /// When the least patient rank came, and its timeout.
    deadline: (Instant, Duration),
    has_warned: bool,
}

/// What is known of the meeting point.
#[derive(Default)]
struct PointState {
    is_linked: bool,
    trouble: Option<String>,
    keeper: Option<Rank>,
    absent: Option<RankList>,
    /// Once all ranks have come, the address by which it knows this host.
    complete: Option<Option<IpAddr>>,
    has_sent_table: bool,
    table: Option<Table>,
}

/// Takes the host's ranks through joining. The outcome is posted in the lobby.
pub async fn lead(brief: Brief, door: Door) {
    let ((reports, queue), events, now) = (unbounded_channel(), unbounded_channel(), Instant::now());
    let watch = Watch { started: now, last_look: now, deadline: (now, brief.own.timeout), has_warned: false };
    let mut leader =
        Leader { brief, roll: Rc::default(), events, reports, watch, point: PointState::default() };
    let liaison = spawn_local(liaise(leader.brief.id.clone(), queue, leader.events.0.clone()));
    let doorkeeper = leader.open(door);

    let mut outcome = leader.gather().await;
    if let Err(error) = &outcome {
        let error = leader.brief.lobby.refuse(error.clone());
        _ = leader.reports.send(Report::Refused((&error).into()));
        if error.kind() != ErrorKind::Timeout {
            tokio::time::sleep(LINGER).await;
        }
    }
    // The socket closes before any rank hears that all have come, so the id is free again when one returns.
    doorkeeper.abort();
    _ = doorkeeper.await;
    if outcome.is_ok() {
        outcome = leader.seat().await.map_err(|error| leader.brief.lobby.refuse(error));
        _ = leader
            .reports
            .send(outcome.map_or_else(|error| Report::Refused((&error).into()), |()| Report::Done));
    }
    while let Ok(event) = leader.events.1.try_recv() {
        _ = leader.note(event);
    }
    drop(leader.reports);
    if leader.point.is_linked {
        _ = timeout(LINGER, liaison).await;
    }
}

impl Leader {
    /// Admits the leader's own rank, and starts admitting guests.
    fn open(&self, door: Door) -> tokio::task::JoinHandle<()> {
        let (roll, lobby) = (self.roll.clone(), self.brief.lobby.clone());
        let admit = move |hello: &Hello| {
            // A guest that comes after the last belongs to the id's next use.
            let is_open = !roll.borrow().is_full() || lobby.check().is_err();
            if is_open && lobby.header().seating.get().is_none() {
                match roll.borrow_mut().admit(hello.claim) {
                    Ok(()) => _ = lobby.records()[hello.claim.rank].arrival.post(hello.introduction),
                    Err(error) => _ = lobby.refuse(error),
                }
                return true;
            }
            false
        };
        let events = self.events.0.clone();
        let admitted = move |hello: Hello| _ = events.send(Event::Admitted(hello.claim, hello.timeout));
        admit(&self.brief.own);
        admitted(self.brief.own);
        let (keep, events) = (door.keep(self.brief.file.clone(), admit, admitted), self.events.0.clone());
        spawn_local(async move {
            _ = events.send(Event::Failed(Error::system("admit the other ranks", keep.await)))
        })
    }

    /// Waits until all ranks have come, here or anywhere.
    async fn gather(&mut self) -> Result<()> {
        loop {
            self.step(TICK).await?;
            if self.events.1.is_empty() && (self.roll.borrow().is_full() || self.point.complete.is_some()) {
                return Ok(());
            }
        }
    }

    /// Lays out the shared memory. If data will cross a network, it then gets the table for the ranks.
    async fn seat(&mut self) -> Result<()> {
        let (lobby, file) = (self.brief.lobby.clone(), self.brief.file.clone());
        let (members, placements): (Vec<_>, Vec<_>) =
            lobby.arrivals().map(|(rank, it)| (rank, it.placement)).unzip();
        if members.len() > MOST_RANKS_ON_HOST {
            let message =
                format_args!("{} ranks share one host, but at most {MOST_RANKS_ON_HOST} may", members.len());
            return Err(Error::argument(message));
        }
        let placement = Placement::merged(&placements);
        let slot_bytes = slots::slot_bytes(members.len(), placement.caches());
        let layout = Layout::new(&lobby, members.len(), slot_bytes);
        file.set_len(layout.end()).map_err(|error| Error::system("create shared memory", error))?;
        let segment = Segment::map(&file, layout)?;
        placements
            .iter()
            .enumerate()
            .for_each(|(index, it)| _ = it.node().map(|node| segment.place(index, node)));
        drop(segment);
        let seen_as = self.point.complete.flatten();
        lobby.header().seating.post(Seating::new(slot_bytes, seen_as));
        lobby.ring();

        let is_alone = self.roll.borrow().is_full();
        if is_alone && (!self.brief.own.claim.is_isolated || members.len() == 1) {
            return Ok(());
        }
        let papers = Papers { lobby: &lobby, file: &file, layout };
        let mut cards = Vec::new();
        while let Some(&rank) = members.get(cards.len()) {
            match papers.card(rank) {
                Some(card) => cards.push(card?),
                None => self.step(Duration::from_millis(1)).await?,
            }
        }
        let (name, boot_id) = (machine::host_name(), machine::boot_id());
        let host = Host { name, boot_id, placement, addresses: Vec::new(), table_port: 0, cards };
        if is_alone {
            return papers.post_table(&Table { salt: Key::random()?, hosts: vec![host] });
        }
        let table = self.exchange(host, seen_as).await?;
        papers.post_table(&table)?;
        self.pass_on(&table, members[0]).await
    }

    /// Gives this host's entry to the meeting point, and waits for the table.
    async fn exchange(&mut self, host: Host, seen_as: Option<IpAddr>) -> Result<Table> {
        let listener =
            Listener::everywhere(0).map_err(|error| Error::system("listen for other hosts", error))?;
        let addresses = interfaces::for_peers(seen_as, &self.brief.settings)?;
        _ = self.reports.send(Report::Entry(Box::new(Host { addresses, table_port: listener.port, ..host })));
        let events = self.events.0.clone();
        spawn_local(listener.serve(session::only(self.table_key()), async move |_, mut connection| {
            if let Ok(table) = session::receive(&mut *connection).await {
                _ = events.send(Event::Heard(Notice::Table(table)));
            }
        }));
        loop {
            self.step(TICK).await?;
            if let Some(table) = self.point.table.take() {
                return Ok(table);
            }
        }
    }

    async fn pass_on(&self, table: &Table, first_rank: Rank) -> Result<()> {
        let first_of = |host: &Host| host.cards.first().map_or(0, |card| card.rank);
        let own = interfaces::all()?;
        for heir in
            &table.hosts[table.heirs(table.hosts.iter().position(|host| first_of(host) == first_rank))]
        {
            let paths = dial::paths(heir.addresses.iter().copied(), heir.table_port, &own);
            let pass = async {
                let mut connection = dial::dial(&paths, self.table_key()).await?;
                session::send(&mut *connection, table).await
            };
            let action = format!("reach rank {}'s host {}", first_of(heir), heir.name);
            let outcome = timeout(self.brief.own.timeout, pass).await.map_err(io::Error::from).flatten();
            outcome.map_err(|error| Error::system(&action, error))?;
        }
        Ok(())
    }

    fn table_key(&self) -> Key {
        self.brief.id.key.derive(&[b"table"])
    }

    /// Takes note of the next event, if one comes within `patience`. Fails if joining cannot succeed.
    async fn step(&mut self, patience: Duration) -> Result<()> {
        if let Ok(Some(event)) = timeout(patience, self.events.1.recv()).await {
            self.note(event)?;
        }
        self.brief.lobby.check()?;
        if self.watch.last_look.elapsed() < TICK {
            return Ok(());
        }
        self.watch.last_look = Instant::now();
        let own = &self.brief.own.introduction.process;
        if let Some((rank, _)) = self.brief.lobby.arrivals().find(|(_, it)| it.process.has_ended(own)) {
            return Err(died(rank));
        }
        let (since, limit) = self.watch.deadline;
        if since.elapsed() >= limit {
            let (absent, why) = self.absent().await?;
            return Err(Error::new(
                ErrorKind::Timeout,
                format_args!("{absent} did not join within {limit:?}{why}"),
            ));
        }
        if self.watch.started.elapsed() >= WARN_AFTER && !std::mem::replace(&mut self.watch.has_warned, true)
        {
            let (absent, why) = self.absent().await?;
            (self.brief.warn)(format!(
                "{absent} did not join within {WARN_AFTER:?}, and the others wait{why}"
            ));
        }
        Ok(())
    }

    /// The ranks that hold joining up, and anything that may explain it.
    async fn absent(&mut self) -> Result<(RankList, String)> {
        if self.brief.lobby.header().seating.get().is_some() {
            let has_no_card = |&rank: &Rank| self.brief.lobby.records()[rank].card_bytes.get().is_none();
            let late = self.brief.lobby.arrivals().map(|(rank, _)| rank).filter(has_no_card);
            return Ok((RankList(late.collect()), ": all came, but not all set up their links".into()));
        }
        self.point.absent = None;
        _ = self.reports.send(Report::WhoIsAbsent);
        while self.point.is_linked && self.point.absent.is_none() {
            let Ok(Some(event)) = timeout(LINGER, self.events.1.recv()).await else { break };
            self.note(event)?;
        }
        let why = self.point.trouble.as_ref().map_or(String::new(), |trouble| format!(": {trouble}"));
        Ok((self.point.absent.take().unwrap_or_else(|| self.roll.borrow().absent()), why))
    }

    fn note(&mut self, event: Event) -> Result<()> {
        let point = &mut self.point;
        match event {
            Event::Admitted(claim, timeout) => {
                let (since, limit) = self.watch.deadline;
                if timeout < limit.saturating_sub(since.elapsed()) {
                    self.watch.deadline = (Instant::now(), timeout);
                }
                _ = self.reports.send(Report::Arrived(claim));
            }
            Event::Trouble(trouble) => point.trouble = Some(trouble),
            Event::Linked => (point.is_linked, point.trouble) = (true, None),
            Event::Heard(Notice::KeptBy(rank)) => point.keeper = Some(rank),
            Event::Heard(Notice::Absent(ranks)) => point.absent = Some(RankList(ranks)),
            Event::Heard(Notice::Complete(seen_as)) => point.complete = Some(seen_as),
            Event::Heard(Notice::Coming) => point.has_sent_table = true,
            Event::Heard(Notice::Table(table)) => point.table = Some(table),
            Event::Heard(Notice::Refused(reason)) => return Err(reason.into()),
            Event::Unlinked { is_local, cause } => {
                point.is_linked = false;
                // Ranks that all turn out to be on this host can do without the point.
                let is_needed = !is_local || point.complete.is_some() && !self.roll.borrow().is_full();
                let lost = format!("the process in which the ranks meet has gone: {cause}");
                if is_needed && !point.has_sent_table {
                    return Err(point.keeper.map_or(Error::new(ErrorKind::PeerLost, lost), died));
                }
                point.trouble = Some(lost);
            }
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }
}

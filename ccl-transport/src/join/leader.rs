//! What one rank on each host does for the others while they join.

use super::door::Door;
use super::liaison::liaise;
use super::papers::Papers;
use super::protocol::{Hello, Report};
use super::table::{Card, Host, Table};
use super::watch::{Event, Watch};
use super::{LINGER, MOST_RANKS_ON_HOST, TICK, Warn, relay};
use crate::id::UniqueId;
use crate::key::Key;
use crate::machine::{self, Placement};
use crate::net::interfaces;
use crate::shm::lobby::Seating;
use crate::shm::segment::{Layout, Segment};
use crate::shm::{Lobby, slots};
use ccl_core::{Error, ErrorKind, NetworkSettings, Rank, Result};
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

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
    watch: Watch,
}

/// Takes the host's ranks through joining. The outcome is posted in the lobby.
///
/// `own_end` closes when the leader's own rank has met its neighbours, or has failed.
pub async fn lead(brief: Brief, door: Door, mut own_end: oneshot::Receiver<()>) {
    let ((reports, queue), lobby) = (unbounded_channel(), brief.lobby.clone());
    let mut leader = Leader { watch: Watch::new(&brief, reports), brief };
    let has_rank_zero = move || lobby.records()[0].arrival.get().is_some();
    let liaison = spawn_local(liaise(leader.brief.id.clone(), has_rank_zero, queue, leader.watch.events()));
    let doorkeeper = leader.open(door);

    let gathered = tokio::select! {
        gathered = leader.gather() => gathered,
        // The refusal in the lobby takes the place of this error.
        _ = &mut own_end => Err(Error::new(ErrorKind::Aborted, "joining was called off")),
    };
    let gathered = gathered.map_err(|error| leader.refuse(error));
    if gathered.as_ref().is_err_and(|error| error.kind() != ErrorKind::Timeout) {
        sleep(LINGER).await;
    }
    // The socket closes before any rank hears that all have come, so the id is free again when one returns.
    doorkeeper.abort();
    _ = doorkeeper.await;
    if gathered.is_ok() {
        match leader.seat(own_end).await {
            Ok(()) => leader.watch.report(Report::Done),
            Err(error) => _ = leader.refuse(error),
        }
    }
    if leader.watch.end() {
        _ = timeout(LINGER, liaison).await;
    }
}

impl Leader {
    /// Admits the leader's own rank, and starts admitting guests.
    fn open(&self, door: Door) -> JoinHandle<()> {
        let (roll, lobby) = (self.watch.roll.clone(), self.brief.lobby.clone());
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
        let events = self.watch.events();
        let admitted = move |hello: Hello| _ = events.send(Event::Admitted(hello.claim, hello.timeout));
        admit(&self.brief.own);
        admitted(self.brief.own);
        let (keep, events) = (door.keep(self.brief.file.clone(), admit, admitted), self.watch.events());
        spawn_local(async move {
            _ = events.send(Event::Failed(Error::system("admit the other ranks", keep.await)))
        })
    }

    /// Makes joining fail on all hosts. Returns the first reason that any rank here gave.
    fn refuse(&self, error: Error) -> Error {
        let error = self.brief.lobby.refuse(error);
        self.watch.report(Report::Refused((&error).into()));
        error
    }

    /// Waits until all ranks have come, here or anywhere.
    async fn gather(&mut self) -> Result<()> {
        self.watch.step(TICK).await?;
        while !self.watch.have_all_come() {
            self.watch.step(TICK).await?;
        }
        Ok(())
    }

    /// Lays out the shared memory. If data will cross a network, it then gets the table for the ranks.
    async fn seat(&mut self, own_end: oneshot::Receiver<()>) -> Result<()> {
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
        let seen_as = self.watch.seen_as();
        lobby.header().seating.post(Seating::new(slot_bytes, seen_as));
        lobby.ring();

        let is_alone = self.watch.roll.borrow().is_full();
        if is_alone && (!self.brief.own.claim.is_isolated || members.len() == 1) {
            return Ok(());
        }
        let papers = Papers { lobby: &lobby, file: &file, layout };
        let cards = self.collect_cards(&papers, &members).await?;
        let (name, boot_id) = (machine::host_name(), machine::boot_id());
        let host = Host { name, boot_id, placement, addresses: Vec::new(), table_port: 0, cards };
        if is_alone {
            return papers.post_table(&Table { salt: Key::random()?, hosts: vec![host] });
        }
        let table = self.exchange(host).await?;
        papers.post_table(&table)?;
        let pass_on = relay::pass_on(&table, members[0], &self.brief.id.key, self.brief.own.timeout);
        // Until then the point carries the reason for a failure, which neighbours would take for a death.
        let connect = async {
            _ = own_end.await;
            lobby.check()
        };
        tokio::select! {
            outcome = async { tokio::try_join!(pass_on, connect) } => outcome.map(drop),
            error = self.watch.refusal() => Err(error),
        }
    }

    async fn collect_cards(&mut self, papers: &Papers<'_>, members: &[Rank]) -> Result<Vec<Card>> {
        let mut cards = Vec::new();
        while let Some(&rank) = members.get(cards.len()) {
            match papers.card(rank) {
                Some(card) => cards.push(card?),
                None => self.watch.step(Duration::from_millis(1)).await?,
            }
        }
        Ok(cards)
    }

    /// Gives this host's entry to the meeting point, and waits for the table.
    async fn exchange(&mut self, host: Host) -> Result<Table> {
        let addresses = interfaces::for_peers(self.watch.seen_as(), &self.brief.settings)?;
        let table_port = relay::listen(&self.brief.id.key, self.watch.events())?;
        self.watch.report(Report::Entry(Box::new(Host { addresses, table_port, ..host })));
        self.watch.table().await
    }
}

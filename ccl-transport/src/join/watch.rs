//! What a leader knows while it waits: who has come, what the meeting point has said, and how much time is left.

use super::leader::Brief;
use super::protocol::{Claim, Notice, Report, Roll, died, lost};
use super::table::Table;
use super::{LINGER, TICK, WARN_AFTER, Warn};
use crate::process::Process;
use crate::shm::Lobby;
use ccl_core::{Error, ErrorKind, Rank, RankList, Result};
use std::cell::RefCell;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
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

pub struct Watch {
    /// The ranks on this host.
    pub roll: Rc<RefCell<Roll>>,
    lobby: Arc<Lobby>,
    process: Process,
    events: (UnboundedSender<Event>, UnboundedReceiver<Event>),
    reports: UnboundedSender<Report>,
    point: PointState,
    started: Instant,
    last_look: Instant,
    /// When the least patient rank came, and its timeout.
    deadline: (Instant, Duration),
    /// Until it has been used.
    warn: Option<Warn>,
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

impl Watch {
    pub fn new(brief: &Brief, reports: UnboundedSender<Report>) -> Self {
        let now = Instant::now();
        Self {
            roll: Rc::default(),
            lobby: brief.lobby.clone(),
            process: brief.own.introduction.process,
            events: unbounded_channel(),
            reports,
            point: PointState::default(),
            started: now,
            last_look: now,
            deadline: (now, brief.own.timeout),
            warn: Some(brief.warn.clone()),
        }
    }

    pub fn events(&self) -> UnboundedSender<Event> {
        self.events.0.clone()
    }

    pub fn report(&self, report: Report) {
        _ = self.reports.send(report);
    }

    pub fn have_all_come(&self) -> bool {
        self.events.1.is_empty() && (self.roll.borrow().is_full() || self.point.complete.is_some())
    }

    /// The address by which the meeting point knows this host.
    pub fn seen_as(&self) -> Option<IpAddr> {
        self.point.complete.flatten()
    }

    /// Waits for the table.
    pub async fn table(&mut self) -> Result<Table> {
        loop {
            self.step(TICK).await?;
            if let Some(table) = self.point.table.take() {
                return Ok(table);
            }
        }
    }

    /// Waits until another host gives up. It is for when the ranks here have the table, and may well have ended.
    pub async fn refusal(&mut self) -> Error {
        loop {
            if let Some(Event::Heard(Notice::Refused(reason))) = self.events.1.recv().await {
                return reason.into();
            }
        }
    }

    /// Ends the reports, and returns whether the point is there to hear the last.
    pub fn end(mut self) -> bool {
        while let Ok(event) = self.events.1.try_recv() {
            _ = self.note(event);
        }
        self.point.is_linked
    }

    /// Takes note of the next event, if one comes within `patience`. Fails if joining cannot succeed.
    pub async fn step(&mut self, patience: Duration) -> Result<()> {
        if let Ok(Some(event)) = timeout(patience, self.events.1.recv()).await {
            self.note(event)?;
        }
        self.lobby.check()?;
        if self.last_look.elapsed() < TICK {
            return Ok(());
        }
        self.last_look = Instant::now();
        if let Some((rank, _)) = self.lobby.arrivals().find(|(_, it)| it.process.has_ended(&self.process)) {
            return Err(died(rank));
        }
        let (since, limit) = self.deadline;
        if since.elapsed() >= limit {
            let (absent, why) = self.absent().await?;
            return Err(Error::new(
                ErrorKind::Timeout,
                format_args!("{absent} did not join within {limit:?}{why}"),
            ));
        }
        if let Some(warn) = self.warn.take_if(|_| self.started.elapsed() >= WARN_AFTER) {
            let (absent, why) = self.absent().await?;
            warn(format!("{absent} did not join within {WARN_AFTER:?}, and the others wait{why}"));
        }
        Ok(())
    }

    /// The ranks that hold joining up, and anything that may explain it.
    async fn absent(&mut self) -> Result<(RankList, String)> {
        const UNREADY: &str = ": all came, but not all set up their links";
        let is_seated = self.lobby.header().seating.get().is_some();
        let has_no_card = |&rank: &Rank| is_seated && self.lobby.records()[rank].card_bytes.get().is_none();
        let unready: Vec<_> = self.lobby.arrivals().map(|(rank, _)| rank).filter(has_no_card).collect();
        if !unready.is_empty() {
            return Ok((RankList(unready), UNREADY.into()));
        }
        self.point.absent = None;
        self.report(Report::WhoIsAbsent);
        while self.point.is_linked && self.point.absent.is_none() {
            let Ok(Some(event)) = timeout(LINGER, self.events.1.recv()).await else { break };
            self.note(event)?;
        }
        let why = match &self.point.trouble {
            Some(trouble) => format!(": {trouble}"),
            None if self.point.is_linked && self.point.absent.is_none() => {
                ": the process in which the ranks meet has stopped answering".into()
            }
            None if is_seated => UNREADY.into(),
            None => String::new(),
        };
        Ok((self.point.absent.take().unwrap_or_else(|| self.roll.borrow().absent()), why))
    }

    fn note(&mut self, event: Event) -> Result<()> {
        let point = &mut self.point;
        match event {
            Event::Admitted(claim, timeout) => {
                let (since, limit) = self.deadline;
                if timeout < limit.saturating_sub(since.elapsed()) {
                    self.deadline = (Instant::now(), timeout);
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
                let gone = format!("the process in which the ranks meet has gone: {cause}");
                match point.keeper.filter(|_| is_needed) {
                    Some(keeper) => return Err(lost(keeper, &cause)),
                    // One that is no rank may go as soon as any rank has joined.
                    None if is_needed && !point.has_sent_table => {
                        return Err(Error::new(ErrorKind::PeerLost, gone));
                    }
                    None => point.trouble = Some(gone),
                }
            }
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }
}

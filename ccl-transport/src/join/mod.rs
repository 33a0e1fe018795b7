//! Bringing a communicator's ranks together.
//!
//! 1. The ranks of each host find each other at a [door], and get one shared file from their [leader].
//! 2. If that is not all of them, each leader reports to the meeting [point] that the id names, until all have come.
//! 3. Each rank then opens its [network], and writes a card that says how to reach it. The point gathers the cards
//!    into a [table], which the leaders [relay] down a tree.
//! 4. Each rank connects to its few neighbours in the graph that carries news.

pub mod door;
mod leader;
mod liaison;
mod meeting;
mod network;
mod papers;
pub mod point;
mod protocol;
mod relay;
pub mod table;
#[cfg(test)]
mod tests;
mod watch;

use crate::fabric::mpi;
use crate::fork::Origin;
use crate::id::{UniqueId, Venue};
use crate::machine::{Machine, Placement};
use crate::process::Process;
use crate::roster::Family;
use crate::roster::beacon::Beacon;
use crate::shm::lobby::{Introduction, Record};
use crate::shm::segment::{Layout, Segment};
use crate::shm::{self, Lobby};
use crate::worker::Worker;
use crate::{Links, Roster};
use ccl_core::{Error, ErrorKind, Rank, Result, Settings, Topology};
use door::Role;
use papers::Papers;
use point::Point;
use protocol::{Claim, Hello};
use std::cell::Cell;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// How long a rank sleeps before it looks again at what cannot wake it: deadlines and dead peers.
pub const TICK: Duration = Duration::from_millis(100);

/// A live rank may be saving a checkpoint, so a wait this long is worth a warning and no more.
pub const WARN_AFTER: Duration = Duration::from_secs(60);

/// How long joining waits unless `CCL_TIMEOUT` is set.
pub const JOIN_TIMEOUT: Duration = Duration::from_secs(600);

/// Each pair of ranks on a host has a ring, so beyond this many the shared file grows too sparse to be of use.
pub const MOST_RANKS_ON_HOST: usize = 1024;

/// How long a leader or the point stays after joining has failed, so that ranks started at about the same time
/// learn why.
const LINGER: Duration = Duration::from_secs(1);

/// How long a leader whose rank calls joining off has to say so.
const LAST_WORD: Duration = Duration::from_millis(10);

/// Takes a line for the user.
pub type Warn = Arc<dyn Fn(String) + Send + Sync>;

/// How joining reaches its caller while it waits.
pub struct Hooks<'a> {
    /// Told what the user should know.
    pub warn: Warn,
    /// Asked every 2 to 20 ms. Its error ends joining, on the other ranks too.
    pub interrupt: Option<&'a dyn Fn() -> Result<()>>,
}

impl Hooks<'_> {
    fn check(&self) -> Result<()> {
        self.interrupt.map_or(Ok(()), |interrupt| interrupt())
    }

    /// How long to sleep between two checks, having `waited` so long.
    fn tick(&self, waited: Duration) -> Duration {
        if self.interrupt.is_some() { (waited / 4).clamp(TICK / 50, TICK / 5) } else { TICK }
    }

    /// Goes before a wait that cannot be interrupted, and so returns at once if nothing can interrupt. `ends_within`
    /// does a part of that wait.
    fn wait(&self, ends_within: impl Fn(Duration) -> bool) -> Result<()> {
        let started = Instant::now();
        while self.interrupt.is_some() && !ends_within(self.tick(started.elapsed())) {
            self.check()?;
        }
        Ok(())
    }
}

/// What a rank has once all have joined.
pub struct Membership {
    /// The same on every rank.
    pub topology: Topology,
    /// What this rank runs on.
    pub machine: Machine,
    /// For moving data.
    pub links: Links,
    /// For waiting, and for failing.
    pub roster: Roster,
}

/// Joins as `rank` of the `size` ranks that have `id`, and waits for the others.
pub fn join(
    id: &UniqueId,
    rank: Rank,
    size: usize,
    settings: &Settings,
    hooks: &Hooks,
) -> Result<Membership> {
    assert!(rank < size);
    let started = Instant::now();
    let point = match &id.venue {
        Venue::Maker(_) => point::expecting(&id.key),
        Venue::RankZero(addresses) if rank == 0 && size > 1 => {
            Some(Arc::new(Point::at(addresses.port, id.key)?))
        }
        _ => None,
    };
    let claim =
        Claim { rank, size, is_isolated: settings.network.isolates_ranks, keeps_point: point.is_some() };
    let outcome = join_as(id, claim, point.as_deref(), settings, hooks, started);
    mpi::set_meeting(false);
    let time_left = settings.timeout.unwrap_or(JOIN_TIMEOUT).saturating_sub(started.elapsed());
    point.into_iter().for_each(|point| point.release(&id.key, outcome.is_ok().then_some(time_left), hooks));
    outcome
}

fn join_as(
    id: &UniqueId,
    claim: Claim,
    point: Option<&Point>,
    settings: &Settings,
    hooks: &Hooks,
    started: Instant,
) -> Result<Membership> {
    let (process, token) = Process::current()?;
    let introduction = Introduction { process, placement: Placement::current() };
    let own = Hello { claim, timeout: settings.timeout.unwrap_or(JOIN_TIMEOUT), introduction };
    let (file, door) = match door::knock(id, own, hooks)? {
        Role::Leader(door) => (Arc::new(Lobby::create(claim.size)?), Some(door)),
        Role::Guest(file) => (Arc::new(file), None),
    };
    let lobby = Arc::new(Lobby::map(&file)?);
    let (hold, own_end) = oneshot::channel();
    let leader = door.map(|door| {
        lobby.header().leader.post(claim.rank);
        let (id, settings, warn) = (id.clone(), settings.network.clone(), hooks.warn.clone());
        let brief = leader::Brief { id, own, lobby: lobby.clone(), file: file.clone(), settings, warn };
        Worker::spawn("ccl-join", move || leader::lead(brief, door, own_end))
    });
    let leader = leader.transpose()?;
    let joining = Joining {
        id,
        own,
        point,
        settings,
        lobby: &lobby,
        file: &file,
        started,
        hooks,
        hold: Some(hold).into(),
    };
    // A rank that was turned away has no record, or another's.
    let is_own = |record: &&Record| {
        leader.is_some() || record.arrival.get().is_some_and(|it| it.process.token() == *token)
    };
    let record = lobby.records().get(claim.rank).filter(is_own);
    let beacon = record.and_then(|record| Beacon::light(&file, claim.rank, record));
    let outcome = joining.complete(token, beacon).map_err(|error| lobby.refuse(error));
    drop(joining);
    // Others may have got through just before.
    if let Some(record) = record.filter(|_| outcome.is_err()) {
        record.has_left.store(true, Release);
        lobby.note_bad_news();
    }
    if let Some(leader) = leader {
        if outcome.is_ok() || hooks.wait(|time| leader.ends_within(time)).is_ok() {
            leader.finish();
        } else if matches!(id.venue, Venue::Maker(_) | Venue::RankZero(_)) {
            // The meeting point would take a leader that goes without a word for dead.
            std::thread::sleep(LAST_WORD);
        }
    }
    outcome
}

/// A rank that has its host's file.
struct Joining<'a> {
    id: &'a UniqueId,
    own: Hello,
    /// If it runs in this process.
    point: Option<&'a Point>,
    settings: &'a Settings,
    lobby: &'a Arc<Lobby>,
    file: &'a File,
    started: Instant,
    hooks: &'a Hooks<'a>,
    /// Keeps the leader, if this rank is one, in touch with the point.
    hold: Cell<Option<oneshot::Sender<()>>>,
}

impl Joining<'_> {
    fn complete(&self, token: Box<u64>, beacon: Option<Beacon>) -> Result<Membership> {
        let (lobby, Claim { rank, size, is_isolated, .. }) = (self.lobby, self.own.claim);
        let seating = self.wait_for(|| lobby.header().seating.get().copied())?;
        let (record, process) = (&lobby.records()[rank], self.own.introduction.process);
        let is_hidden = lobby.arrivals().any(|(_, it)| !it.process.is_visible_to(&process));
        let beacon = beacon.and_then(|beacon| beacon.keep(is_hidden, record));
        let (members, placements): (Vec<_>, Vec<_>) =
            lobby.arrivals().map(|(rank, it)| (rank, it.placement)).unzip();
        let index = members.binary_search(&rank).expect("the leader seats only ranks that it has admitted");
        let layout = Layout::new(lobby, members.len(), seating.slot_bytes);
        // SAFETY: the leader admits a rank once, so these are its only links.
        let local =
            unsafe { shm::Links::new(lobby.clone(), Segment::map(self.file, layout)?, &members, index) };
        let origin = Origin::here();
        lobby.reach_annex(self.file)?;
        let roster = |neighbours, service, key| {
            let lobby = lobby.clone();
            Roster::new(
                Family { lobby, neighbours, service, rank, process, beacon, origin, _token: token },
                key,
            )
        };
        if members.len() == size && (!is_isolated || size == 1) {
            let salt = lobby.arrivals().next().map_or(0, |(_, first)| first.process.token());
            let key = self.id.key.derive(&[b"roster", &salt.to_le_bytes()]);
            let (topology, machine) = (Placement::topology(&placements), Machine::new(size, &placements));
            return Ok(Membership {
                topology,
                machine,
                links: Links::local(local),
                roster: roster(members, None, key),
            });
        }

        let papers = Papers { lobby, file: self.file, layout };
        let (opened, card) = self.open_network(index, members.len() == size, seating.seen_as())?;
        papers.post_card(&card)?;
        let table = self.wait_for(|| papers.table())??;
        let (service, listening) = self.start_service(table, opened)?;
        let seats = members.iter().copied().enumerate().filter(|&(_, member)| !is_isolated || member == rank);
        let roster = roster(
            seats.clone().map(|(_, member)| member).collect(),
            Some(service.clone()),
            service.directory().roster_key(),
        );
        let (remote, network) =
            self.connect(&service, listening).inspect_err(|error| roster.post_failure(error))?;
        let directory = service.directory();
        let topology = directory.topology(is_isolated, network);
        Ok(Membership {
            topology,
            machine: directory.machine(),
            links: Links::spanning(local, remote, seats),
            roster,
        })
    }

    /// Sleeps until the leader has posted something. The leader watches the deadline and the others.
    fn wait_for<T>(&self, posted: impl Fn() -> Option<T>) -> Result<T> {
        let (header, mut last_look) = (self.lobby.header(), Instant::now());
        loop {
            let ticket = header.bell.arm();
            let is_due = last_look.elapsed() >= TICK;
            // Asked first, so that a leader that posts and then exits is never taken for dead.
            let verdict =
                self.lobby.check().and_then(|()| if is_due { self.check_point_and_leader() } else { Ok(()) });
            if let Some(value) = posted() {
                return Ok(value);
            }
            verdict.and_then(|()| self.hooks.check())?;
            last_look = if is_due { Instant::now() } else { last_look };
            let tick = if mpi::nudge(false) { TICK / 50 } else { self.hooks.tick(self.started.elapsed()) };
            header.bell.sleep(ticket, tick);
        }
    }

    fn check_point_and_leader(&self) -> Result<()> {
        self.point.map(Point::check).transpose()?;
        let &leader =
            self.lobby.header().leader.get().expect("the leader posts itself before it passes the file");
        let arrival = self.lobby.records()[leader].arrival.get();
        if arrival.is_some_and(|it| it.process.has_ended(&self.own.introduction.process)) {
            return Err(protocol::died(leader));
        }
        if self.started.elapsed().saturating_sub(3 * LINGER) > self.own.timeout {
            let message = format_args!(
                "rank {leader} stopped answering, and joining did not end within {:?}",
                self.own.timeout
            );
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(())
    }
}

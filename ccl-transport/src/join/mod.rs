//! Bringing a communicator's ranks together.
//!
//! 1. The ranks of each host find each other at a [door], and get one shared file from their [leader].
//! 2. If that is not all of them, each leader reports to the meeting [point] that the id names, until all have come.
//! 3. Each rank then opens its [network], and writes a card that says how to reach it. The point gathers the cards
//!    into a [table], which the leaders [relay] down a tree.
//! 4. Each rank connects to its few neighbours in the graph that carries news.

mod door;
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
use crate::shm::lobby::Introduction;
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

/// Takes a line for the user.
pub type Warn = Arc<dyn Fn(String) + Send + Sync>;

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
pub fn join(id: &UniqueId, rank: Rank, size: usize, settings: &Settings, warn: Warn) -> Result<Membership> {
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
    let outcome = join_as(id, claim, point.as_deref(), settings, warn, started);
    mpi::set_meeting(false);
    let time_left = settings.timeout.unwrap_or(JOIN_TIMEOUT).saturating_sub(started.elapsed());
    point.into_iter().for_each(|point| point.release(&id.key, outcome.is_ok().then_some(time_left)));
    outcome
}

fn join_as(
    id: &UniqueId,
    claim: Claim,
    point: Option<&Point>,
    settings: &Settings,
    warn: Warn,
    started: Instant,
) -> Result<Membership> {
    let (process, token) = Process::current()?;
    let introduction = Introduction { process, placement: Placement::current() };
    let own = Hello { claim, timeout: settings.timeout.unwrap_or(JOIN_TIMEOUT), introduction };
    let (file, door) = match door::knock(id, own)? {
        Role::Leader(door) => (Arc::new(Lobby::create(claim.size)?), Some(door)),
        Role::Guest(file) => (Arc::new(file), None),
    };
    let lobby = Arc::new(Lobby::map(&file)?);
    let (hold, own_end) = oneshot::channel();
    let leader = door.map(|door| {
        lobby.header().leader.post(claim.rank);
        let (id, settings, warn) = (id.clone(), settings.network.clone(), warn.clone());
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
        warn,
        hold: Some(hold).into(),
    };
    let outcome = joining.complete(token).map_err(|error| lobby.refuse(error));
    drop(joining);
    leader.map(Worker::finish);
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
    warn: Warn,
    /// Keeps the leader, if this rank is one, in touch with the point.
    hold: Cell<Option<oneshot::Sender<()>>>,
}

impl Joining<'_> {
    fn complete(&self, token: Box<u64>) -> Result<Membership> {
        let (lobby, Claim { rank, size, is_isolated, .. }) = (self.lobby, self.own.claim);
        let seating = self.wait_for(|| lobby.header().seating.get().copied())?;
        let (members, placements): (Vec<_>, Vec<_>) =
            lobby.arrivals().map(|(rank, it)| (rank, it.placement)).unzip();
        let index = members.binary_search(&rank).expect("the leader seats only ranks that it has admitted");
        let layout = Layout::new(lobby, members.len(), seating.slot_bytes);
        // SAFETY: the leader admits a rank once, so these are its only links.
        let local =
            unsafe { shm::Links::new(lobby.clone(), Segment::map(self.file, layout)?, &members, index) };
        let (process, origin) = (self.own.introduction.process, Origin::here());
        let roster = |neighbours, service| Roster {
            lobby: lobby.clone(),
            neighbours,
            service,
            rank,
            process,
            origin,
            _token: token,
        };
        if members.len() == size && (!is_isolated || size == 1) {
            let (topology, machine) = (Placement::topology(&placements), Machine::new(size, &placements));
            return Ok(Membership {
                topology,
                machine,
                links: Links::local(local),
                roster: roster(members, None),
            });
        }

        let papers = Papers { lobby, file: self.file, layout };
        let (opened, card) = self.open_network(index, members.len() == size, seating.seen_as())?;
        papers.post_card(&card)?;
        let table = self.wait_for(|| papers.table())??;
        let (service, listening) = self.start_service(table, opened)?;
        let seats = members.iter().copied().enumerate().filter(|&(_, member)| !is_isolated || member == rank);
        let roster = roster(seats.clone().map(|(_, member)| member).collect(), Some(service.clone()));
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
            verdict?;
            last_look = if is_due { Instant::now() } else { last_look };
            header.bell.sleep(ticket, if mpi::nudge(false) { TICK / 50 } else { TICK });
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

//! Bringing the ranks of one host together.

use super::process::Process;
use super::roster::Introduction;
use super::segment::Segment;
use super::{Doorbell, Links, PeerState, Roster};
use crate::UniqueId;
use crate::fork::Origin;
use crate::machine::Placement;
use crate::rendezvous::{self, Role, TICK};
use ccl_core::{Error, ErrorKind, Rank, RankList, Result, Topology};
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

/// How long a host stays after joining has failed, so that ranks started at about the same time learn why.
const LINGER: Duration = Duration::from_secs(1);

/// What a rank has once all have joined.
pub struct Membership {
    /// The same on every rank.
    pub topology: Topology,
    /// For moving data.
    pub links: Links,
    /// For waiting, and for failing.
    pub roster: Roster,
}

/// Joins as `rank` of the `size` ranks that have `id`, and waits for the others.
pub fn join(id: &UniqueId, rank: Rank, size: usize, timeout: Duration) -> Result<Membership> {
    assert!(rank < size);
    let started = Instant::now();
    let (placement, (process, token)) = (Placement::current(), Process::current()?);
    let no_answer = || Error::new(ErrorKind::Timeout, format_args!("no rank answered within {timeout:?}"));
    let (file, listener) = match rendezvous::meet(id, started, timeout)?.ok_or_else(no_answer)? {
        Role::Host(listener) => (Segment::create(size, placement.caches())?, Some(listener)),
        Role::Guest(file) => (File::from(file), None),
    };
    let segment = Arc::new(Segment::map(&file)?);
    introduce(&segment, rank, size, Introduction { process, placement }).map_err(|e| refuse(&segment, e))?;
    let roster = Roster { segment: segment.clone(), rank, process, origin: Origin::here(), _token: token };
    let mut vigil = Vigil { roster: &roster, started, timeout, roll_called: started };
    if let Some(listener) = listener {
        let mut failed = None;
        let keep_waiting = || match vigil.check() {
            Err(e)
                if e.kind() == ErrorKind::Timeout
                    || failed.get_or_insert_with(Instant::now).elapsed() > LINGER =>
            {
                Err(e)
            }
            _ => Ok(()),
        };
        // The socket closes before the host counts itself in, so the id is free again when any rank returns.
        rendezvous::host(id, listener, file.as_fd(), size - 1, keep_waiting)
            .map_err(|e| refuse(&segment, e))?;
    }
    let joined = &segment.header().joined;
    if joined.fetch_add(1, AcqRel) as usize == size - 1 {
        roster.wake_everyone();
    }
    loop {
        let ticket = roster.doorbell().arm();
        let verdict = vigil.check();
        if joined.load(Acquire) as usize == size {
            break;
        }
        verdict?;
        roster.doorbell().sleep(ticket, TICK);
    }
    let placements: Vec<_> =
        segment.records().iter().filter_map(|it| Some(it.arrival.get()?.placement)).collect();
    // SAFETY: `introduce` succeeds once for a rank, so these are its only links.
    let links = unsafe { Links::new(segment, rank) };
    Ok(Membership { topology: Placement::topology(&placements), links, roster })
}

fn introduce(segment: &Segment, rank: Rank, size: usize, introduction: Introduction) -> Result<()> {
    let invalid = |message: String| Err(Error::new(ErrorKind::InvalidUsage, message));
    if segment.ranks() != size {
        return invalid(format!(
            "rank {rank} joined as one of {size} ranks, and another as one of {}",
            segment.ranks()
        ));
    }
    if !segment.records()[rank].arrival.post(introduction) {
        return invalid(format!("rank {rank} joined twice"));
    }
    if let Some(node) = introduction.placement.node() {
        segment.place(rank, node);
    }
    Ok(())
}

/// Makes joining fail on every rank, with the first reason that any gave.
fn refuse(segment: &Segment, error: Error) -> Error {
    let refusal = &segment.header().refusal;
    refusal.post((&error).into());
    Doorbell::ring_all(segment.records().iter().map(|record| &record.doorbell));
    refusal.get().map_or(error, Error::from)
}

/// Looks for reasons to stop waiting for the others.
struct Vigil<'a> {
    roster: &'a Roster,
    started: Instant,
    timeout: Duration,
    roll_called: Instant,
}

impl Vigil<'_> {
    fn check(&mut self) -> Result<()> {
        let segment = &self.roster.segment;
        if let Some(refusal) = segment.header().refusal.get() {
            return Err(refusal.into());
        }
        if self.roll_called.elapsed() < TICK {
            return Ok(());
        }
        self.roll_called = Instant::now();
        let ranks = 0..segment.ranks();
        if let Some(dead) =
            ranks.clone().find(|&rank| matches!(self.roster.state(rank, true), PeerState::Ended(_)))
        {
            return Err(refuse(
                segment,
                Error::new(ErrorKind::PeerLost, format_args!("rank {dead} died while joining")),
            ));
        }
        let absent =
            RankList(ranks.filter(|&rank| segment.records()[rank].arrival.get().is_none()).collect());
        if self.started.elapsed() >= self.timeout {
            let message = format!("{absent} did not join within {:?}", self.timeout);
            return Err(refuse(segment, Error::new(ErrorKind::Timeout, message)));
        }
        Ok(())
    }
}

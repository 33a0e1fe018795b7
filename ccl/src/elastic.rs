//! Going on with fewer ranks, or with more.
//!
//! Each survivor derives an id from the ranks that it takes for alive, and joins with it. Joining completes only
//! among ranks that agree, and one that hears of a further death starts again. News of deaths reaches all, so they
//! end up agreeing, and no rank has to lead.
//!
//! A death can still let joining succeed on some ranks and fail on others. So a successor is only a *candidate* until
//! a rank has seen that all its members joined it. That rank posts its choice before it returns, and the others,
//! who have all kept that candidate, follow.

use crate::Communicator;
use crate::communicator::check_size;
use ccl_core::{Error, ErrorKind, LogLevel, Rank, RankList, Result};
use ccl_transport::{JOIN_TIMEOUT, Roster, UniqueId};
use std::time::{Duration, Instant};

/// How often a rank that moves looks for deaths and postings.
const PAUSE: Duration = Duration::from_millis(1);

impl Communicator {
    /// Ends this communicator, and joins a new one of the ranks that have neither died nor left, in the same order.
    /// All of those must call it, usually because a call failed. It waits for them as joining does.
    ///
    /// All survivors get the same communicator, even if more ranks die meanwhile. One that dies at the last moment
    /// may still be in it, and then its first call fails. A call that failed on some ranks may have succeeded on
    /// others, so survivors should first agree on where they stand.
    ///
    /// ```
    /// use ccl::{Communicator, Op, UniqueId};
    ///
    /// let id = UniqueId::new()?;
    /// let work = |rank| -> ccl::Result<()> {
    ///     let world = Communicator::join(&id, rank, 3)?;
    ///     if rank != 0 {
    ///         world.barrier().expect_err("rank 0 has left");
    ///         let rest = world.shrink()?;
    ///         assert_eq!(rest.former_ranks(), [1, 2]);
    ///         rest.allreduce(&mut [1.0], Op::Sum)?;
    ///     }
    ///     Ok(())
    /// };
    /// std::thread::scope(|scope| [0, 1, 2].map(|rank| scope.spawn(move || work(rank).unwrap())).map(drop));
    /// # Ok::<(), ccl::Error>(())
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.shrink_without(&[])
    }

    /// [`shrink`](Self::shrink), also without ranks that live but are stuck. All survivors must name the same live
    /// ones, and those must not call it.
    pub fn shrink_without(&self, excluded: &[Rank]) -> Result<Self> {
        if let Some(rank) = excluded.iter().find(|&&rank| rank >= self.size() || rank == self.rank()) {
            let (own, last) = (self.rank(), self.size() - 1);
            return Err(Error::argument(format_args!(
                "rank {own} cannot exclude rank {rank}: it must be another of 0 to {last}"
            )));
        }
        Move::start(self, excluded)?.shrink()
    }

    /// Ends this communicator, and joins a new one of `size` ranks in which its ranks keep their numbers. All must
    /// call it with the same new `id`. The newcomers [`join`](Self::join) with that id, as the further ranks.
    ///
    /// If a rank dies meanwhile, or a newcomer doesn't come in time, all get what [`shrink`](Self::shrink) gives
    /// instead, after a warning. So look at the result's size.
    ///
    /// A newcomer may thus have joined what the others gave up. If it fails before a collective that needs all
    /// ranks has succeeded, it must leave: by shrinking it could end up apart from them.
    pub fn grow(&self, id: &UniqueId, size: usize) -> Result<Self> {
        if size < self.size() {
            return Err(Error::argument(format_args!(
                "size is {size}, but there are {} ranks already",
                self.size()
            )));
        }
        check_size(size)?;
        let mut step = Move::start(self, &[])?;
        let everyone = Vec::from_iter(0..self.size());
        let check = |step: &Move| match everyone
            .iter()
            .find(|&&it| step.roster.is_gone(it) || step.roster.posting(it).is_shrinking())
        {
            Some(rank) => {
                Err(Error::new(ErrorKind::PeerLost, format_args!("rank {rank} has gone, or has given up")))
            }
            None => Ok(()),
        };
        step.attempt(id, &everyone, size, check).or_else(|error| {
            self.check_wanted()?;
            step.take_chosen().map_or_else(
                || {
                    self.executor
                        .log
                        .write(LogLevel::Warn, format_args!("cannot grow to {size} ranks: {error}"));
                    Move { started: Instant::now(), ..step }.shrink()
                },
                Ok,
            )
        })
    }

    /// After [`shrink`](Self::shrink) or [`grow`](Self::grow), the number that each rank had before, in order.
    /// Newcomers have none, and get an empty list, as does any other communicator.
    pub fn former_ranks(&self) -> &[Rank] {
        &self.former_ranks
    }
}

/// One rank's way from a communicator to its successor.
struct Move<'a> {
    old: &'a Communicator,
    roster: &'a Roster,
    excluded: &'a [Rank],
    /// The successors that it has joined, the latest last.
    candidates: Vec<Communicator>,
    started: Instant,
    _alone: std::sync::MutexGuard<'a, ()>,
}

impl<'a> Move<'a> {
    fn start(old: &'a Communicator, excluded: &'a [Rank]) -> Result<Self> {
        let (roster, rank) = (&old.executor.roster, old.rank());
        let refuse = |message| Error::new(ErrorKind::InvalidUsage, message);
        old.executor.check_process()?;
        let alone = old
            .moving
            .try_lock()
            .map_err(|_| refuse("another thread is shrinking or growing the communicator"))?;
        if roster.posting(rank).chosen != 0 {
            return Err(refuse("the communicator has been shrunk or grown already"));
        }
        old.end(Error::new(
            ErrorKind::Aborted,
            format_args!("rank {rank} ended the communicator to shrink or grow it"),
        ));
        Ok(Self { old, roster, excluded, candidates: Vec::new(), started: Instant::now(), _alone: alone })
    }

    fn shrink(mut self) -> Result<Communicator> {
        self.roster.post_shrinking();
        let limit = self.limit();
        loop {
            self.old.check_wanted()?;
            // A rank that has chosen may leave at once, so its choice is looked for after its absence is seen.
            let members = self.survivors();
            if let Some(chosen) = self.take_chosen() {
                return Ok(chosen);
            }
            self.roster.invite(&members)?;
            if let Some(id) = self.roster.successor_id(&members) {
                let check = |this: &Self| match this.survivors() == members
                    && this.roster.successor_id(&members).as_ref() == Some(&id)
                {
                    true => Ok(()),
                    false => Err(Error::new(ErrorKind::Aborted, "the survivors have changed")),
                };
                match self.attempt(&id, &members, members.len(), check) {
                    Err(error) if matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Aborted) => {}
                    Err(error) if error.kind() != ErrorKind::Timeout => return Err(error),
                    Err(_) => {}
                    chosen => return chosen,
                }
            }
            if self.started.elapsed() >= limit {
                let absent =
                    members.iter().copied().filter(|&rank| !self.roster.posting(rank).is_shrinking());
                let message = format_args!(
                    "{} did not shrink the communicator alike within {limit:?}",
                    RankList(absent.collect())
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn limit(&self) -> Duration {
        self.old.executor.timeout().unwrap_or(JOIN_TIMEOUT)
    }

    fn survivors(&self) -> Vec<Rank> {
        self.roster.call_roll(2 * PAUSE);
        let is_out =
            |rank| rank != self.old.rank() && (self.roster.is_gone(rank) || self.excluded.contains(&rank));
        (0..self.old.size()).filter(|&rank| !is_out(rank)).collect()
    }

    /// Joins a successor of `size` ranks whose first are `members`, and waits for those. `check` may call it off.
    fn attempt(
        &mut self,
        id: &UniqueId,
        members: &[Rank],
        size: usize,
        check: impl Fn(&Self) -> Result<()>,
    ) -> Result<Communicator> {
        let rank = members.iter().take_while(|&&member| member != self.old.rank()).count();
        let go_on = |this: &Self| match this.chosen() {
            Some(_) => Err(Error::new(ErrorKind::Aborted, "the others have chosen")),
            None => {
                this.old.check_wanted()?;
                this.roster.call_roll(2 * PAUSE);
                check(this)
            }
        };
        let mut candidate = self.old.join_alike(self.old.device(), id, rank, size, Some(&|| go_on(self)))?;
        candidate.former_ranks = members.to_vec();
        let mark = candidate.executor.roster.mark();
        self.candidates.push(candidate);
        self.roster.post(|posting| posting.joined = mark);
        let joined = Instant::now();
        while !members.iter().all(|&member| self.roster.posting(member).joined == mark) {
            if let Err(error) = go_on(self) {
                return self.take_chosen().ok_or(error);
            }
            if joined.elapsed() >= self.limit() {
                return Err(Error::new(ErrorKind::Timeout, "not all ranks confirmed that they had joined"));
            }
            // A member that has given this candidate up will not join it after all.
            let latest = &self.candidates[self.candidates.len() - 1].executor.roster;
            if let Some(rank) = (0..members.len()).find(|&rank| latest.is_gone(rank)) {
                return Err(Error::new(ErrorKind::PeerLost, format_args!("rank {} gave up", members[rank])));
            }
            std::thread::sleep(PAUSE / 4);
        }
        Ok(self.choose(self.candidates.len() - 1))
    }

    /// The candidate that another rank has chosen. Only members of the latest count: it was formed without the others.
    fn chosen(&self) -> Option<usize> {
        let index_of = |mark| self.candidates.iter().position(|it| it.executor.roster.mark() == mark);
        let choices =
            self.candidates.last()?.former_ranks.iter().map(|&member| self.roster.posting(member).chosen);
        choices.filter(|&mark| mark != 0).find_map(index_of)
    }

    fn take_chosen(&mut self) -> Option<Communicator> {
        self.chosen().map(|index| self.choose(index))
    }

    fn choose(&mut self, index: usize) -> Communicator {
        let chosen = self.candidates.swap_remove(index);
        self.roster.post(|posting| posting.chosen = chosen.executor.roster.mark());
        chosen
    }
}

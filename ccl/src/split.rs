//! Dividing a communicator's ranks among new ones.

use crate::Communicator;
use ccl_core::{Error, ErrorKind, Rank, Result};
use ccl_transport::{PeerState, TICK, UniqueId};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// A member may end right after it has joined the child, while the others are a moment behind.
const GRACE: Duration = Duration::from_millis(500);

impl Communicator {
    /// Joins a new communicator of the ranks that pass the same `color`, ordered by `key` and then by their
    /// rank here. All ranks must call it, and those with no colour get `None`.
    ///
    /// The child is on this communicator's GPU, if it has one, and is independent of it afterwards. It has the
    /// same settings.
    ///
    /// ```
    /// use ccl::{Communicator, Op};
    ///
    /// let sums = Communicator::run_threads(4, |world| {
    ///     let pair = world.split(Some(world.rank() as u32 / 2), 0)?.expect("every rank has a colour");
    ///     let mut sum = [world.rank() as u32];
    ///     pair.allreduce(&mut sum, Op::Sum)?;
    ///     Ok(sum[0])
    /// })?;
    /// assert_eq!(sums, [1, 1, 5, 5]);
    /// # Ok::<(), ccl::Error>(())
    /// ```
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let settings = &self.executor.settings;
        let color_code = color.map_or(-1, i64::from);
        let choices = self.executor.gather_all([color_code, key.into()])?;
        let mut members = Vec::from_iter((0..self.size()).filter(|&rank| choices[rank][0] == color_code));
        members.sort_by_key(|&rank| (choices[rank][1], rank));
        let offered_id = match self.topology().hosts().len() {
            _ if color.is_none() || members[0] != self.rank() => Ok([0; UniqueId::BYTES]),
            1 => UniqueId::local().map(|id| id.to_bytes()),
            _ => UniqueId::hosted(settings).map(|id| id.to_bytes()),
        };
        let ids = self.executor.gather_all(offered_id.map_err(|error| self.executor.fail(error))?)?;
        if color.is_none() {
            return Ok(None);
        }

        let rank = members.iter().take_while(|&&member| member != self.rank()).count();
        let id = UniqueId::from_bytes(&ids[members[0]])?;
        let troubled_since = Cell::new(None);
        let check = || {
            self.executor.check_failure()?;
            let Some(error) = self.trouble_among(&members) else { return Ok(()) };
            let since = troubled_since.get().unwrap_or_else(Instant::now);
            troubled_since.set(Some(since));
            if since.elapsed() < GRACE { Ok(()) } else { Err(error) }
        };
        self.join_alike(&id, rank, members.len(), Some(&check)).map(Some).map_err(|error| {
            // The child knows ranks by its own numbers, and may have seen only one that gave up.
            let cause = self.trouble_among(&members).filter(|_| error.kind() == ErrorKind::PeerLost);
            self.executor.fail(cause.unwrap_or(error))
        })
    }

    /// Why a member of the child may never come, if one has died or failed.
    fn trouble_among(&self, members: &[Rank]) -> Option<Error> {
        let roster = &self.executor.roster;
        roster.call_roll(TICK / 2);
        let trouble = |&member: &Rank| match roster.state(member, false) {
            PeerState::Present(_) => None,
            PeerState::Failed(error) => Some(error),
            PeerState::Gone(how) => {
                Some(Error::new(ErrorKind::PeerLost, format_args!("{how} during a split")))
            }
        };
        // A member that has left the parent has been through the split.
        members
            .iter()
            .take_while(|_| roster.has_bad_news())
            .filter(|&&it| !roster.has_left(it))
            .find_map(trouble)
    }
}

//! Dividing a communicator's ranks among new ones.

use crate::Communicator;
use crate::gpu::Device;
use crate::trace::Joining;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Error, ErrorKind, Rank, Result};
use ccl_transport::{PeerState, TICK, UniqueId};
use std::cell::Cell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// A member may end right after it has joined the child, while the others are a moment behind.
const GRACE: Duration = Duration::from_millis(500);

const NO_COLOR: i64 = -1;

/// What a rank asks of a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    color: i64,
    key: i32,
    /// The context that it offers for a child on the same links, or 0 for an independent one.
    context: u32,
}

/// For each colour, the lowest and the highest context that its ranks offer.
fn offers(choices: &[Choice]) -> HashMap<i64, RangeInclusive<u32>> {
    let mut offers = HashMap::new();
    for &Choice { color, context, .. } in choices.iter().filter(|choice| choice.color != NO_COLOR) {
        let range = offers.entry(color).or_insert(context..=context);
        *range = context.min(*range.start())..=context.max(*range.end());
    }
    offers
}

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
        self.split_into(color, key, false, self.device())
    }

    /// [`split`](Self::split), into children that use this communicator's connections, shared memory and threads.
    /// That takes one short collective call, and the children cost little to keep. Each may be dropped at any time,
    /// and so may the parent.
    ///
    /// Those that share fail together: after an error, [`abort`](Self::abort), [`shrink`](Self::shrink) or
    /// [`grow`](Self::grow) in one of them, all of them fail on that rank, and on the ranks that need it.
    ///
    /// The child is independent, as after `split`, if one of its ranks calls that instead, and once the 8191
    /// numbers are used up that tell apart those that share. A split takes one, or a few. On a GPU each child has
    /// memory and a thread of its own all the same.
    ///
    /// ```
    /// use ccl::{Communicator, Op};
    ///
    /// let sums = Communicator::run_threads(4, |world| {
    ///     let row = world.split_shared(Some(world.rank() as u32 / 2), 0)?.expect("every rank has a colour");
    ///     let column = world.split_shared(Some(world.rank() as u32 % 2), 0)?.expect("likewise");
    ///     let mut sum = [world.rank() as u32];
    ///     row.allreduce(&mut sum, Op::Sum)?;
    ///     column.allreduce(&mut sum, Op::Sum)?;
    ///     Ok(sum[0])
    /// })?;
    /// assert_eq!(sums, [6; 4]);
    /// # Ok::<(), ccl::Error>(())
    /// ```
    pub fn split_shared(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.split_into(color, key, true, self.device())
    }

    /// A communicator of the same ranks that can also [`enqueue`](Self::enqueue) calls on `device`. All ranks must call
    /// it. It shares with this one, as after [`split_shared`](Self::split_shared).
    pub fn on_device(&self, device: &Device) -> Result<Self> {
        self.duplicate(Some(device))
    }

    pub(crate) fn duplicate(&self, device: Option<&Device>) -> Result<Self> {
        Ok(self.split_into(Some(0), 0, true, device)?.expect("every rank has a colour"))
    }

    fn split_into(
        &self,
        color: Option<u32>,
        key: i32,
        shares: bool,
        device: Option<&Device>,
    ) -> Result<Option<Self>> {
        self.executor.check_failure()?;
        let joining = Joining::now(Some(&self.executor.tracer));
        // A rank with no colour takes one too, which keeps its numbers in step with the others'.
        let context = shares.then(|| self.executor.roster.take_context(0)).flatten();
        let own =
            Choice { color: color.map_or(NO_COLOR, i64::from), key, context: context.map_or(0, u32::from) };
        let choices = self.agree(own)?;
        let mut members = Vec::from_iter((0..self.size()).filter(|&rank| choices[rank].color == own.color));
        members.sort_by_key(|&rank| (choices[rank].key, rank));
        let offers = offers(&choices);
        let context = offers.get(&own.color).map(|offers| *offers.start() as u16);
        if offers.values().any(|offers| *offers.start() == 0) {
            let id = self.exchange_ids(members[0], context == Some(0))?;
            if context == Some(0) {
                return self.join_child(device, &UniqueId::from_bytes(&id)?, &members).map(Some);
            }
        }
        let Some(context) = context else { return Ok(None) };
        let mut executor =
            self.executor.share(context, &members).map_err(|error| self.executor.fail(error))?;
        executor.start_tracing(joining);
        Self::around(executor.into()).attached_to(device).map(Some)
    }

    /// Every rank's choice, once the ranks of each colour offer the same context, or one of them offers none.
    ///
    /// A rank has taken the context that it offers, so no other split can get it there. Where offers differ, all try
    /// for the highest. Splits on other threads may be doing the same, so from the third round each skips a few,
    /// by a rule of its own.
    fn agree(&self, mut own: Choice) -> Result<Vec<Choice>> {
        let (roster, mut most_skipped) = (&self.executor.roster, 0);
        let mut skips = fastrand::Rng::with_seed(roster.context().into());
        let is_open = |offers: &RangeInclusive<u32>| (1..*offers.end()).contains(offers.start());
        loop {
            let choices = self.executor.gather_all(own)?;
            let offers = offers(&choices);
            if !offers.values().any(is_open) {
                return Ok(choices);
            }
            let skipped = skips.u32(..=most_skipped);
            let aim = offers.get(&own.color).filter(|it| is_open(it)).map(|offers| offers.end() + skipped);
            if let Some(aim) = aim.filter(|&aim| aim != own.context) {
                own.context = roster.take_context(aim as usize).map_or(0, u32::from);
            }
            most_skipped += 4;
        }
    }

    /// The id that `maker` has made. All ranks must call it, and those that will join a child say so.
    fn exchange_ids(&self, maker: Rank, joins: bool) -> Result<[u8; UniqueId::BYTES]> {
        let offered_id = match self.topology().hosts().len() {
            _ if !joins || maker != self.rank() => Ok([0; _]),
            1 => UniqueId::local().map(|id| id.to_bytes()),
            _ => UniqueId::hosted(&self.executor.settings).map(|id| id.to_bytes()),
        };
        Ok(self.executor.gather_all(offered_id.map_err(|error| self.executor.fail(error))?)?[maker])
    }

    fn join_child(&self, device: Option<&Device>, id: &UniqueId, members: &[Rank]) -> Result<Self> {
        let rank = members.iter().take_while(|&&member| member != self.rank()).count();
        let troubled_since = Cell::new(None);
        let check = || {
            self.executor.check_failure()?;
            let Some(error) = self.trouble_among(members) else { return Ok(()) };
            let since = troubled_since.get().unwrap_or_else(Instant::now);
            troubled_since.set(Some(since));
            if since.elapsed() < GRACE { Ok(()) } else { Err(error) }
        };
        self.join_alike(device, id, rank, members.len(), Some(&check)).map_err(|error| {
            // The child knows ranks by its own numbers, and may have seen only one that gave up.
            let cause = self.trouble_among(members).filter(|_| error.kind() == ErrorKind::PeerLost);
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

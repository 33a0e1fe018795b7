//! A schedule with its implicit order made explicit, so that its steps can run side by side.
//!
//! Each transfer gets a *lane*, which tells it from others between the same two ranks. Each task lists the
//! earlier tasks that touch the same blocks. It may work on element `i` once they have all passed element `i`,
//! so a long message is pipelined through all tasks at once.

use crate::schedule::{Place, Schedule, Step};
use crate::{Rank, Stage};
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::ops::Range;

/// One end of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    /// The rank at the other end.
    pub peer: Rank,
    /// How many transfers in this direction between the two come earlier in the schedule.
    pub lane: u16,
}

/// A step, ready to run.
#[derive(Clone, Debug)]
pub struct Task {
    /// The block whose length the task has.
    pub extent: Place,
    /// `None` for a copy of elements.
    pub fold: Option<Stage>,
    /// What it reads, in folding order.
    pub sources: Vec<Place>,
    /// The local place that it writes.
    pub target: Option<Place>,
    /// Its part of [`Plan::receives`]: one for each source that is a peer, in the same order.
    pub receives: Range<usize>,
    /// Its part of [`Plan::sends`].
    pub sends: Range<usize>,
    /// The earlier tasks that it must not overtake.
    pub follows: Vec<usize>,
    /// The later tasks that read the scratch it writes. Scratch is a window, so it must not lap them.
    pub feeds: Vec<usize>,
    /// Whether its peers may read the source for themselves, at any time until the call returns.
    pub lendable: bool,
}

/// What the executor runs and the checker proves.
#[derive(Clone, Debug)]
pub struct Plan {
    /// In the schedule's order, which is one safe order to run them in.
    pub tasks: Vec<Task>,
    /// Every incoming transfer.
    pub receives: Vec<Port>,
    /// Every outgoing transfer.
    pub sends: Vec<Port>,
    /// One for each of those.
    pub returns: Vec<Return>,
    /// The blocks that the input is cut into.
    pub input_blocks: usize,
    /// The blocks that the output is cut into.
    pub output_blocks: usize,
    /// The blocks of scratch.
    pub scratch_blocks: usize,
    /// The calls that it is for.
    pub variant: Variant,
}

/// How an outgoing transfer stands to those that come back from its peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Return {
    /// For a first transfer of input: the block in which the last one back is stored, if the peer may write that at any
    /// time, because no other task touches it.
    pub invites: Option<Place>,
    /// For a last transfer: the first one back, as an index into [`Plan::receives`].
    pub invited_on: Option<usize>,
}

/// What a plan depends on apart from its schedule. It changes nothing that a peer sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    /// Whether the input and the output overlap, so that more tasks must keep their order.
    pub in_place: bool,
    /// Whether accumulators are [wider](crate::DataType::widens) than elements. If not, no task widens any.
    pub widens: bool,
}

impl Plan {
    /// Prepares `rank`'s schedule.
    pub fn new(schedule: &Schedule, rank: Rank, variant: Variant) -> Self {
        let Variant { in_place, widens } = variant;
        let schedule = if widens { schedule } else { &schedule.without_widening() };
        let memory = |place: Place| match place {
            Place::Input(block) if in_place => schedule.alias(block, rank).map_or(place, Place::Output),
            _ => place,
        };
        let (mut all_receives, mut all_sends) = (Ports::default(), Ports::default());
        let reduces = schedule.steps.iter().any(|step| step.fold.is_some());
        let mut history = History::default();
        let mut tasks = Vec::<Task>::new();
        for Step { extent, fold, sources, destinations } in &schedule.steps {
            let copies_onto_itself = |target: &Place| fold.is_none() && memory(sources[0]) == *target;
            let target = local(destinations).next().filter(|target| !copies_onto_itself(target));
            let (receives, sends) = (all_receives.add(sources), all_sends.add(destinations));
            if target.is_none() && sends.is_empty() {
                continue;
            }
            let mut follows = history.record(tasks.len(), local(sources).map(memory), target);
            // A peer has read an input by the time that it answers with the reduction.
            if let (true, None, &[Place::Peer(from)]) = (reduces, fold, &sources[..]) {
                follows.retain(|&earlier| {
                    let to = &all_sends.ports[tasks[earlier].sends.clone()];
                    !(tasks[earlier].lendable && matches!(to, [only] if only.peer == from))
                });
            }
            for &earlier in &follows {
                tasks[earlier].lendable = false;
                if matches!(tasks[earlier].target, Some(Place::Scratch(_))) {
                    let this = tasks.len();
                    tasks[earlier].feeds.push(this);
                }
            }
            let lendable = fold.is_none() && receives.is_empty() && !sends.is_empty() && follows.is_empty();
            let (extent, fold, sources, feeds) = (*extent, *fold, sources.clone(), Vec::new());
            tasks.push(Task { extent, fold, sources, target, receives, sends, follows, feeds, lendable });
        }
        let Schedule { input_blocks, output_blocks, scratch_blocks, .. } = *schedule;
        Self {
            returns: returns(&tasks, &all_receives.ports, &all_sends),
            tasks,
            receives: all_receives.ports,
            sends: all_sends.ports,
            input_blocks,
            output_blocks,
            scratch_blocks,
            variant,
        }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for task in &self.tasks {
            let peers = self.sends[task.sends.clone()].iter().map(|port| Place::Peer(port.peer));
            let destinations: Vec<_> = task.target.into_iter().chain(peers).collect();
            let verb = if task.fold.is_some() { "fold" } else { "copy" };
            write!(f, "\n  {verb} {:?} to {destinations:?}", task.sources)?;
        }
        Ok(())
    }
}

fn returns(tasks: &[Task], receives: &[Port], sends: &Ports) -> Vec<Return> {
    let followed: HashSet<_> = tasks.iter().flat_map(|task| &task.follows).collect();
    let (mut first_back, mut last_stored) = (HashMap::new(), HashMap::new());
    for (index, task) in tasks.iter().enumerate() {
        let is_alone = task.follows.is_empty() && !followed.contains(&index);
        let stored = task.target.filter(|_| is_alone && task.fold.is_none() && task.sends.is_empty());
        for port in task.receives.clone() {
            first_back.entry(receives[port].peer).or_insert(port);
            last_stored.insert(receives[port].peer, stored);
        }
    }
    let of = |task: &Task, Port { peer, lane }| Return {
        invites: last_stored.get(&peer).copied().flatten().filter(|_| lane == 0 && task.lendable),
        invited_on: first_back.get(&peer).copied().filter(|_| lane + 1 == sends.lanes_used[&peer]),
    };
    tasks
        .iter()
        .flat_map(|task| sends.ports[task.sends.clone()].iter().map(move |&port| of(task, port)))
        .collect()
}

fn local(places: &[Place]) -> impl Iterator<Item = Place> {
    places.iter().copied().filter(|place| !matches!(place, Place::Peer(_)))
}

/// The transfers in one direction.
#[derive(Default)]
struct Ports {
    ports: Vec<Port>,
    lanes_used: HashMap<Rank, u16>,
}

impl Ports {
    fn add(&mut self, places: &[Place]) -> Range<usize> {
        let start = self.ports.len();
        for place in places {
            if let &Place::Peer(peer) = place {
                let used = self.lanes_used.entry(peer).or_default();
                self.ports.push(Port { peer, lane: *used });
                *used = used
                    .checked_add(1)
                    .expect("a schedule has only a few transfers to one peer for each rank");
            }
        }
        start..self.ports.len()
    }
}

/// Which tasks last touched each block.
#[derive(Default)]
struct History {
    writer: HashMap<Place, usize>,
    readers: HashMap<Place, Vec<usize>>,
}

impl History {
    /// Records a task's accesses, and returns the earlier tasks that conflict with them.
    fn record(
        &mut self,
        task: usize,
        reads: impl Iterator<Item = Place>,
        write: Option<Place>,
    ) -> Vec<usize> {
        let mut conflicts = Vec::new();
        for place in reads {
            conflicts.extend(self.writer.get(&place));
            self.readers.entry(place).or_default().push(task);
        }
        if let Some(place) = write {
            conflicts.extend(self.writer.insert(place, task));
            conflicts
                .extend(self.readers.remove(&place).into_iter().flatten().filter(|&reader| reader != task));
        }
        conflicts.sort_unstable();
        conflicts.dedup();
        conflicts
    }
}

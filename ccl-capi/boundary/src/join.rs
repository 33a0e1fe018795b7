//! Making a communicator: on the caller's thread, beside other joins of that thread, or in the background.

use crate::config::Options;
use crate::ledger::{self, Entry};
use crate::member::Task;
use crate::table::Reservation;
use crate::{Failure, Handle, Member, Result, Traits};
use ccl::gpu::Device;
use ccl::{Communicator, Error, ErrorKind, Rank, UniqueId};
use std::ffi::c_int;
use std::sync::Arc;

/// Gives no communicator for an errand, or a split with no colour.
type Make = Box<dyn FnOnce(Handle) -> ccl::Result<Option<Communicator>> + Send>;

/// A communicator that is yet to be made. Its handle is known already, and can be aborted.
pub struct Join {
    /// Joins with one parent are its collectives, and keep their order.
    parent: Option<Arc<Member>>,
    traits: Traits,
    child: Option<Child>,
    make: Make,
    /// Marks the parent while this goes on in the background.
    task: Option<Task>,
}

impl Join {
    /// A blocking join that `make` carries out.
    pub fn new(make: impl FnOnce() -> ccl::Result<Communicator> + Send + 'static) -> Result<Self> {
        let child = Some(Child::new(Handle::NULL)?);
        Ok(Self {
            parent: None,
            traits: Traits::DEFAULT,
            child,
            make: Box::new(|_| make().map(Some)),
            task: None,
        })
    }

    /// A call of [`Communicator::join_unless`], with the settings that are in the environment now.
    pub fn with_id(
        device: Option<Device>,
        id: UniqueId,
        rank: Rank,
        size: usize,
        options: Options,
    ) -> Result<Self> {
        Communicator::check_place(rank, size)?;
        let mut settings = ccl::settings_from_env()?;
        settings.timeout = options.timeout.unwrap_or(settings.timeout);
        let make = Box::new(move |handle| {
            let interrupt = || match ledger::is_joining(&ledger::lock(), handle) {
                true => Ok(()),
                false => Err(Error::new(ErrorKind::Aborted, format_args!("rank {rank} aborted"))),
            };
            Communicator::join_unless(device.as_ref(), &id, rank, size, &settings, Some(&interrupt)).map(Some)
        });
        let (traits, child) = (Traits::DEFAULT.with(options), Some(Child::new(Handle::NULL)?));
        Ok(Self { parent: None, traits, child, make, task: None })
    }

    /// Gives the communicator this label.
    pub fn on(mut self, device: c_int) -> Self {
        self.traits.device = device;
        self
    }

    /// A blocking collective of `parent` that, like a split, needs a thread for each rank, but makes no communicator.
    pub fn errand(
        parent: Handle,
        run: impl FnOnce(&Communicator) -> ccl::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let options = Options { is_blocking: Some(true), ..Options::default() };
        Self::from_parent(parent, false, options, move |parent| run(parent).map(|()| None))
    }

    /// A call of [`Communicator::split`] or [`Communicator::split_shared`].
    pub fn split(parent: Handle, color: Option<u32>, key: i32, options: Options) -> Result<Self> {
        Self::from_parent(parent, color.is_some(), options, move |parent| {
            let is_shared = parent.traits.with(options).is_shared;
            let child = if is_shared { parent.split_shared(color, key) } else { parent.split(color, key) }?;
            child.iter().zip(options.timeout).for_each(|(child, timeout)| child.set_timeout(timeout));
            Ok(child)
        })
    }

    /// A shrink or grow that `make` carries out. The parent ends anyway, so it takes the timeout and passes it on.
    pub fn successor(
        parent: Handle,
        options: Options,
        make: impl FnOnce(&Communicator) -> ccl::Result<Communicator> + Send + 'static,
    ) -> Result<Self> {
        Self::from_parent(parent, true, options, move |parent| {
            options.timeout.inspect(|&timeout| parent.set_timeout(timeout));
            make(parent).map(Some)
        })
    }

    fn from_parent(
        handle: Handle,
        has_child: bool,
        options: Options,
        make: impl FnOnce(&Member) -> ccl::Result<Option<Communicator>> + Send + 'static,
    ) -> Result<Self> {
        let parent = handle.share()?;
        Ok(Self {
            parent: Some(parent.clone()),
            traits: parent.traits.with(options),
            child: has_child.then(|| Child::new(handle)).transpose()?,
            make: Box::new(move |_| make(&parent)),
            task: None,
        })
    }

    pub(crate) fn is_blocking(&self) -> bool {
        self.traits.is_blocking
    }

    /// NULL if it makes no communicator.
    pub fn handle(&self) -> Handle {
        self.child.as_ref().map_or(Handle::NULL, |child| child.handle)
    }

    /// Leaves the handle in `place`, or NULL if it fails. Then it waits for the other ranks, or is in progress.
    pub fn start(self, place: &mut Handle) -> Result {
        *place = self.handle();
        let outcome = if self.is_blocking() { self.run() } else { Self::start_together(vec![self], false) };
        outcome.inspect_err(|failure| {
            if !failure.is_in_progress() {
                *place = Handle::NULL;
            }
        })
    }

    /// Starts all side by side. It waits for those that block, or if `must_wait` for all, and returns the first
    /// error. If any is left in the background it is in progress.
    pub fn start_together(joins: Vec<Self>, must_wait: bool) -> Result {
        let mut queues = Vec::<Vec<Self>>::new();
        let parent_of = |join: &Self| join.parent.as_ref().map(Arc::as_ptr);
        for mut join in joins {
            join.task = join.parent.as_ref().filter(|_| !join.traits.is_blocking).map(Task::new);
            match queues.iter_mut().find(|it| join.parent.is_some() && parent_of(&it[0]) == parent_of(&join))
            {
                Some(queue) => queue.push(join),
                None => queues.push(vec![join]),
            }
        }
        let is_awaited = |queue: &[Self]| must_wait || queue.iter().any(Self::is_blocking);
        let run = |queue: Vec<Self>| queue.into_iter().map(Self::run).fold(Ok(()), Result::and);
        if queues.len() == 1 && is_awaited(&queues[0]) {
            return run(queues.remove(0));
        }
        let start = |queue: Vec<Self>| (is_awaited(&queue), crate::spawn("ccl-init", move || run(queue)));
        let (mut outcome, mut rest) = (Ok(()), Ok(()));
        for (is_awaited, thread) in Vec::from_iter(queues.into_iter().map(start)) {
            match thread {
                Ok(_) if !is_awaited => rest = Err(Failure::in_progress()),
                thread => outcome = outcome.and(thread.and_then(|it| it.join().map_err(Failure::panic)?)),
            }
        }
        outcome.and(rest)
    }

    fn run(self) -> Result {
        let handle = self.handle();
        let made = crate::catch(|| Ok((self.make)(handle)?));
        match self.child {
            Some(child) => child.settle(made.map(|it| it.expect("it has a colour")), self.traits, self.task),
            None => made.map(drop),
        }
    }
}

/// A handle that is joining. Dropping it unsettled ends the handle.
struct Child {
    handle: Handle,
    reservation: Option<Reservation>,
}

impl Child {
    fn new(parent: Handle) -> Result<Self> {
        let reservation = Reservation::new()?;
        ledger::lock().insert(reservation.handle(), Entry::Joining { parent });
        Ok(Self { handle: reservation.handle(), reservation: Some(reservation) })
    }

    fn settle(mut self, made: Result<Communicator>, traits: Traits, task: Option<Task>) -> Result {
        let mut ledger = ledger::lock();
        // Under the lock, so that whoever sees either the parent or the child ready may use both.
        drop(task);
        match (made, ledger::is_joining(&ledger, self.handle)) {
            (Ok(communicator), true) => {
                ledger.remove(&self.handle);
                self.reservation.take().expect("it settles once").fill(Member::new(communicator, traits));
                Ok(())
            }
            (Ok(communicator), false) => {
                drop(ledger);
                communicator.abort();
                Ok(communicator.status()?)
            }
            (Err(failure), is_wanted) => {
                if is_wanted && !traits.is_blocking {
                    ledger::bury(&mut ledger, self.handle, failure.clone(), None);
                }
                Err(failure)
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let mut ledger = ledger::lock();
        if ledger::is_joining(&ledger, self.handle) {
            ledger.remove(&self.handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group;

    fn queue(join: Result<Join>) -> Handle {
        let mut handle = Handle::NULL;
        group::join(join.unwrap(), &mut handle).unwrap();
        handle
    }

    fn in_a_group(joins: impl IntoIterator<Item = Result<Join>>) -> Vec<Handle> {
        group::start();
        let handles = Vec::from_iter(joins.into_iter().map(queue));
        assert!(handles.iter().all(|handle| handle.share().is_err()));
        group::end().unwrap();
        handles
    }

    #[test]
    fn one_thread_joins_and_splits_for_all_ranks() {
        let id = UniqueId::new().unwrap();
        let worlds = in_a_group((0..3).map(|rank| {
            let id = id.clone();
            Join::new(move || Communicator::join(&id, rank, 3))
        }));
        let children = in_a_group(worlds.iter().zip([Some(0), None, Some(0)]).flat_map(|(world, color)| {
            let (rank, options) = (world.place().unwrap().0 as i32, Options::default());
            [Join::split(*world, color, 0, options), Join::split(*world, Some(0), -rank, options)]
        }));
        let place = |child: &Handle| child.share().ok().map(|child| (child.rank(), child.size()));
        let expected = [Some((0, 2)), Some((2, 3)), None, Some((1, 3)), Some((1, 2)), Some((0, 3))];
        assert_eq!(Vec::from_iter(children.iter().map(place)), expected);
    }

    #[test]
    fn a_failed_join_fails_its_group_and_leaves_a_dead_handle() {
        group::start();
        let handle = queue(Join::new(|| Communicator::join(&UniqueId::new()?, 1, 1)));
        assert!(group::end().is_err() && handle.share().is_err() && handle.destroy().is_err());
    }
}

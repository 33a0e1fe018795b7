//! Joins that one thread starts for several ranks, and that must therefore wait side by side.

use crate::handle::Reservation;
use crate::{Handle, Result};
use ccl::{Communicator, Error};
use std::sync::Arc;
use std::{panic, thread};

/// A communicator that is yet to be made. Its handle is known already, and is valid once the join has succeeded.
pub struct Join {
    /// The communicator that it splits. Splits of one parent are its collectives, and keep their order.
    parent: Option<usize>,
    reservation: Option<Reservation>,
    make: Box<dyn FnOnce() -> ccl::Result<Option<Communicator>> + Send>,
}

impl Join {
    /// A join that `make` carries out.
    pub fn new(make: impl FnOnce() -> ccl::Result<Communicator> + Send + 'static) -> Result<Self> {
        Ok(Self { parent: None, reservation: Some(Reservation::new()?), make: Box::new(|| make().map(Some)) })
    }

    /// A call of [`Communicator::split`].
    pub fn split(parent: Arc<Communicator>, color: Option<u32>, key: i32) -> Result<Self> {
        Ok(Self {
            parent: Some(Arc::as_ptr(&parent).addr()),
            reservation: color.map(|_| Reservation::new()).transpose()?,
            make: Box::new(move || parent.split(color, key)),
        })
    }

    /// NULL for a split with no colour.
    pub fn handle(&self) -> Handle {
        self.reservation.as_ref().map_or(Handle::NULL, Reservation::handle)
    }

    /// Waits for the other ranks.
    pub fn run(self) -> Result<Handle> {
        let made = self.reservation.zip((self.make)()?);
        Ok(made.map_or(Handle::NULL, |(reservation, communicator)| reservation.fill(communicator)))
    }

    /// Runs all to their ends, and returns the first error.
    pub fn run_together(joins: Vec<Self>) -> Result {
        let mut queues = Vec::<Vec<Self>>::new();
        for join in joins {
            match queues.iter_mut().find(|queue| join.parent.is_some() && queue[0].parent == join.parent) {
                Some(queue) => queue.push(join),
                None => queues.push(vec![join]),
            }
        }
        let start = |queue: Vec<Self>| {
            thread::Builder::new().spawn(|| queue.into_iter().try_for_each(|join| join.run().map(drop)))
        };
        let mut outcome = Ok(());
        for thread in Vec::from_iter(queues.into_iter().map(start)) {
            outcome = outcome.and(match thread {
                Ok(thread) => thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
                Err(error) => Err(Error::system("start a thread", error).into()),
            });
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group;
    use ccl::UniqueId;

    fn in_a_group(joins: impl IntoIterator<Item = Result<Join>>) -> Vec<Handle> {
        group::start();
        let handles = Vec::from_iter(joins.into_iter().map(|join| group::join(join.unwrap()).unwrap()));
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
            let world = world.share().unwrap();
            [
                Join::split(world.clone(), color, 0),
                Join::split(world.clone(), Some(0), -(world.rank() as i32)),
            ]
        }));
        let place = |child: &Handle| child.share().ok().map(|child| (child.rank(), child.size()));
        let expected = [Some((0, 2)), Some((2, 3)), None, Some((1, 3)), Some((1, 2)), Some((0, 3))];
        assert_eq!(Vec::from_iter(children.iter().map(place)), expected);
    }

    #[test]
    fn a_failed_join_fails_its_group_and_leaves_a_dead_handle() {
        group::start();
        let handle = group::join(Join::new(|| Communicator::join(&UniqueId::new()?, 1, 1)).unwrap()).unwrap();
        assert!(group::end().is_err() && handle.share().is_err() && handle.destroy().is_err());
    }
}

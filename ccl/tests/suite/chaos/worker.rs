//! One process's part: random calls until one fails, then shrinking, and growing back.

use super::{Event, Order, Report, Team, random_delay};
use crate::groups::message;
use crate::resources::{assert_holdings_return_to, holdings};
use crate::support::case::Case;
use crate::support::{move_to_host, settings, threads};
use ccl::{Call, Communicator, Error, Group, Op, Rank, Result, UniqueId};
use fastrand::Rng;
use std::cell::RefCell;
use std::os::unix::net::UnixDatagram;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

const MOST_BYTES: usize = 1 << 20;
const MOST_DELAY: Duration = Duration::from_millis(3);
const STEPS_IN_A_ROW: usize = 4;

/// What all processes share.
pub struct Plan {
    pub seed: u64,
    pub size: usize,
    pub started: Instant,
    pub inbox: UnixDatagram,
    outbox: UnixDatagram,
}

impl Plan {
    pub fn new(seed: u64, size: usize) -> Self {
        let (inbox, outbox) = UnixDatagram::pair().unwrap();
        Self { seed, size, started: Instant::now(), inbox, outbox }
    }
}

pub struct Worker<'a> {
    plan: &'a Plan,
    orders: UnixDatagram,
    /// For what differs between ranks.
    own_random: RefCell<Rng>,
}

/// How a worker's time in one communicator ends, if no call fails.
enum End {
    Grow(UniqueId),
    Leave,
}

impl<'a> Worker<'a> {
    pub fn new(plan: &'a Plan, orders: UnixDatagram, seed: u64) -> Self {
        orders.set_nonblocking(true).unwrap();
        Self { plan, orders, own_random: Rng::with_seed(seed).into() }
    }

    pub fn live(&self, id: &UniqueId, team: Team, rank: Rank) {
        // The first communicator may load libraries, which stay.
        threads(2, |world| world.barrier().unwrap());
        move_to_host(rank + team.generation as usize);
        let before = holdings();
        let give_up = |error: &Error| self.report(Event::GaveUp(error.to_string()));
        let joined = Communicator::join_with(id, rank, team.names.len(), &settings(&[]));
        // Until a call has succeeded, the others may have gone on without this newcomer.
        if let Ok(world) = joined.inspect_err(give_up)
            && world.barrier().inspect_err(give_up).is_ok()
        {
            self.serve(world, team);
        }
        assert_holdings_return_to(before);
    }

    fn serve(&self, mut world: Communicator, mut team: Team) {
        let mut has_greeted = true;
        loop {
            self.report(Event::Moved(team.clone()));
            let greeting = if std::mem::take(&mut has_greeted) { Ok(()) } else { world.barrier() };
            world = match greeting.and_then(|()| self.work(&world, &team)) {
                Ok(End::Leave) => return,
                Ok(End::Grow(id)) => {
                    self.report(Event::Growing);
                    world.grow(&id, self.plan.size).unwrap()
                }
                Err(error) => {
                    self.report(Event::Failed(error.to_string()));
                    world.shrink().unwrap()
                }
            };
            team = successor(&team, world.former_ranks().iter().copied(), world.size());
        }
    }

    fn work(&self, world: &Communicator, team: &Team) -> Result<End> {
        let mut random = Rng::with_seed(self.plan.seed << 32 | u64::from(team.generation));
        loop {
            let mut checked = 0;
            for _ in 0..STEPS_IN_A_ROW {
                let order = self.next_order();
                order.into_iter().for_each(|order| self.report(Event::Obeying(order)));
                match order {
                    Some(Order::Exit) => std::process::exit(0),
                    Some(Order::Leave) => return Ok(End::Leave),
                    Some(Order::Abort) => return Err(self.abort_during_steps(world, &mut random)),
                    Some(Order::Mismatch) => return Err(self.make_another_call(world)),
                    None => checked += self.step(world, &mut random)?,
                }
            }
            world.barrier()?;
            if world.size() < self.plan.size {
                return self.invite(world, team, random.usize(..world.size())).map(End::Grow);
            }
            self.report(Event::Progressed(checked));
        }
    }

    fn invite(&self, world: &Communicator, team: &Team, maker: Rank) -> Result<UniqueId> {
        if world.rank() != maker {
            let mut id = [0; UniqueId::BYTES];
            return world.broadcast(&mut id, maker).map(|()| UniqueId::from_bytes(&id).unwrap());
        }
        let id = UniqueId::new().unwrap();
        self.report(Event::Invited(successor(team, 0..world.size(), self.plan.size), id.to_string()));
        // It grows even if this fails and the others shrink, because an id that is never used keeps its port open.
        _ = world.broadcast(&mut id.to_bytes(), maker);
        Ok(id)
    }

    /// A collective, or a group of several with messages around a ring. Returns how many results it has checked.
    fn step(&self, world: &Communicator, random: &mut Rng) -> Result<usize> {
        let (rank, size) = (world.rank(), world.size());
        if self.own_random.borrow_mut().u8(..8) == 0 {
            sleep(self.delay());
        }
        let mut first = Case::random(random, size, MOST_BYTES).prepare(world);
        if random.bool() {
            world.run(first.call())?;
            first.check(world);
            return Ok(1);
        }
        let mut trials = vec![first];
        trials.extend((0..random.usize(..3)).map(|_| Case::random(random, size, MOST_BYTES).prepare(world)));
        let (distance, number, length) =
            (random.usize(..size), random.usize(..1000), 1 << random.usize(..18));
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let (outgoing, mut incoming) = (message(rank, number, length), vec![0u32; length]);
        let mut group = Group::new();
        group.add(world, Call::recv(&mut incoming, from))?;
        trials.iter_mut().try_for_each(|trial| group.add(world, trial.call()))?;
        group.add(world, Call::send(&outgoing, to))?;
        group.run()?;
        trials.iter().for_each(|trial| trial.check(world));
        assert!(incoming == message(from, number, length), "{world:?} got a wrong message");
        Ok(trials.len() + 1)
    }

    fn abort_during_steps(&self, world: &Communicator, random: &mut Rng) -> Error {
        let delay = self.delay();
        let error = scope(|scope| {
            scope.spawn(|| (sleep(delay), world.abort()));
            self.step(world, random).err()
        });
        error.unwrap_or_else(|| world.barrier().unwrap_err())
    }

    /// It needs every rank, so it must fail.
    fn make_another_call(&self, world: &Communicator) -> Error {
        let mut data = vec![0u8; odd_count(world.rank())];
        world.allreduce(&mut data, Op::Sum).err().unwrap_or_else(|| {
            assert_eq!(world.size(), 1, "a mismatched call succeeded");
            world.abort();
            world.barrier().unwrap_err()
        })
    }

    fn delay(&self) -> Duration {
        random_delay(&mut self.own_random.borrow_mut(), MOST_DELAY)
    }

    fn next_order(&self) -> Option<Order> {
        let mut bytes = [0; 8];
        self.orders.recv(&mut bytes).ok().map(|_| postcard::from_bytes(&bytes).unwrap())
    }

    fn report(&self, event: Event) {
        let report = Report { pid: std::process::id() as _, time: self.plan.started.elapsed(), event };
        self.plan.outbox.send(&postcard::to_vec(&report).unwrap()).unwrap();
    }
}

/// The count of a mismatched call. No step has one so large.
pub fn odd_count(rank: Rank) -> usize {
    MOST_BYTES + 1 + rank
}

/// The team of `size` ranks whose first are those that `stay`.
fn successor(team: &Team, stay: impl Iterator<Item = Rank>, size: usize) -> Team {
    let (generation, mut names) = (team.generation + 1, Vec::from_iter(stay.map(|rank| team.names[rank])));
    names.extend((names.len()..size).map(|rank| (generation, rank)));
    Team { generation, names }
}

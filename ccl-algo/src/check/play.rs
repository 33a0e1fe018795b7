//! The symbolic machine that runs plans.

use super::Wiring;
use super::meaning::{Length, Meaning};
use super::value::{Expressions, Form, Value};
use ccl_core::plan::{Plan, Task};
use ccl_core::schedule::Place;
use ccl_core::{Rank, Topology};
use std::collections::{BinaryHeap, HashMap};

/// Which task runs next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Each rank's tasks one after another.
    AsWritten,
    /// The latest task that can run, which exposes missing dependencies.
    Backward,
    /// Any task that can run, drawn with this seed.
    Shuffled(u64),
}

#[derive(Clone, Copy)]
enum Message {
    Copied(Value),
    /// The receiver reads the sender's memory when it comes to the message.
    Lent(Place),
}

/// One rank's state.
struct Player {
    /// The blocks of input, output and scratch.
    memory: [Vec<Option<Value>>; 3],
    /// For each of its receives.
    inbox: Vec<Option<(Message, Length)>>,
    /// For each task, how many tasks and messages it still waits for.
    awaited: Vec<usize>,
    /// Pairs of a task and one that waits for it, sorted.
    followers: Vec<(usize, usize)>,
}

struct Machine<'a> {
    meaning: &'a Meaning<'a>,
    plans: &'a [Plan],
    wiring: &'a Wiring,
    order: Order,
    random: fastrand::Rng,
    expressions: Expressions,
    players: Vec<Player>,
    /// The tasks that can run: priority, rank and index.
    ready: BinaryHeap<(usize, Rank, usize)>,
}

pub fn play(meaning: &Meaning, plans: &[Plan], wiring: &Wiring, order: Order) -> Result<(), String> {
    let players = plans.iter().map(|plan| Player::new(plan, order)).collect();
    let random = fastrand::Rng::with_seed(if let Order::Shuffled(seed) = order { seed } else { 0 });
    let (expressions, ready) = Default::default();
    let mut machine = Machine { meaning, plans, wiring, order, random, expressions, players, ready };
    machine.load_inputs();
    machine.run()?;
    machine.verify_outputs()
}

impl Player {
    fn new(plan: &Plan, order: Order) -> Self {
        // Each task also waits for the start.
        let mut awaited: Vec<_> = plan.tasks.iter().map(|task| 1 + task.receives.len()).collect();
        let mut followers = Vec::new();
        for (index, task) in plan.tasks.iter().enumerate() {
            let previous = index.checked_sub(1);
            for &earlier in if order == Order::AsWritten { previous.as_slice() } else { &task.follows } {
                awaited[index] += 1;
                // A task that has lent its source has not finished with it, so nothing may follow it.
                if order == Order::AsWritten || !plan.tasks[earlier].lendable {
                    followers.push((earlier, index));
                }
            }
        }
        followers.sort_unstable();
        let memory =
            [plan.input_blocks, plan.output_blocks, plan.scratch_blocks].map(|count| vec![None; count]);
        Self { memory, inbox: vec![None; plan.receives.len()], awaited, followers }
    }
}

impl Machine<'_> {
    fn load_inputs(&mut self) {
        for (rank, plan) in self.plans.iter().enumerate().filter(|&(rank, _)| self.meaning.has_input(rank)) {
            for block in 0..plan.input_blocks {
                *self.block(rank, Place::Input(block)) = Some(Value::input(rank, block));
            }
        }
    }

    fn run(&mut self) -> Result<(), String> {
        for (rank, plan) in self.plans.iter().enumerate() {
            (0..plan.tasks.len()).for_each(|index| self.release(rank, index));
        }
        while let Some((_, rank, index)) = self.ready.pop() {
            let task = &self.plans[rank].tasks[index];
            self.run_task(rank, task).map_err(|fault| format!("task {index} of rank {rank} {fault}"))?;
            let followers = &self.players[rank].followers;
            let [first, end] = [index, index + 1].map(|task| followers.partition_point(|pair| pair.0 < task));
            (first..end).for_each(|at| self.release(rank, self.players[rank].followers[at].1));
        }
        for (rank, player) in self.players.iter().enumerate() {
            if let Some(index) = player.awaited.iter().position(|&awaited| awaited > 0) {
                return Err(format!("deadlock: task {index} of rank {rank} never runs"));
            }
        }
        Ok(())
    }

    /// Notes that one of the things that a task waits for has happened.
    fn release(&mut self, rank: Rank, index: usize) {
        let awaited = &mut self.players[rank].awaited[index];
        *awaited -= 1;
        if *awaited == 0 {
            let priority = if let Order::Shuffled(_) = self.order { self.random.usize(..) } else { index };
            self.ready.push((priority, rank, index));
        }
    }

    fn run_task(&mut self, rank: Rank, task: &Task) -> Result<(), String> {
        let (plan, meaning) = (&self.plans[rank], self.meaning);
        let length = meaning.length(rank, task.extent).ok_or("has no length")?;
        let mut places = task.sources.iter().chain(&task.target);
        if let Some(place) = places.find(|&&place| meaning.length(rank, place).is_some_and(|l| l != length)) {
            return Err(format!("is not as long as {place:?}"));
        }
        let mut ports = task.receives.clone();
        let mut sources = Vec::with_capacity(task.sources.len());
        for &source in &task.sources {
            sources.push(match source {
                Place::Peer(_) => self.receive(rank, ports.next().ok_or("lacks a port")?, length)?,
                place => self.read(rank, place)?,
            });
        }
        let value = match (task.fold, &sources[..]) {
            _ if sources.len() > Topology::MAX_GROUP => return Err("has too many sources".into()),
            (Some(stage), _) => {
                self.expressions.run(stage, &sources, plan.variant.widens).ok_or("misreads a source")?
            }
            (None, &[value]) if value.form != Form::Accumulators => value,
            (None, _) => return Err("copies accumulators, or several sources".into()),
        };
        match task.target {
            Some(Place::Input(_)) => return Err("writes the input".into()),
            Some(Place::Output(_)) if !meaning.has_output(rank) => {
                return Err("writes an absent output".into());
            }
            Some(place) if matches!(place, Place::Scratch(_)) != (value.form == Form::Accumulators) => {
                return Err(format!("writes the wrong width to {place:?}"));
            }
            Some(place) => *self.block(rank, place) = Some(value),
            None => {}
        }
        let lends = task.lendable && self.order != Order::AsWritten;
        let message = if lends { Message::Lent(task.sources[0]) } else { Message::Copied(value) };
        for receiver in &self.wiring.receivers(rank)[task.sends.clone()] {
            self.players[receiver.rank].inbox[receiver.port] = Some((message, length));
            self.release(receiver.rank, receiver.task);
        }
        Ok(())
    }

    fn receive(&mut self, rank: Rank, port: usize, length: Length) -> Result<Value, String> {
        let peer = self.plans[rank].receives[port].peer;
        match self.players[rank].inbox[port].ok_or("receives one message twice")? {
            (_, sent) if sent != length => Err(format!("is not as long as rank {peer}'s message")),
            (Message::Copied(value), _) => Ok(value),
            (Message::Lent(place), _) => self.read(peer, place),
        }
    }

    fn read(&mut self, rank: Rank, place: Place) -> Result<Value, String> {
        self.block(rank, place).ok_or_else(|| format!("reads {place:?}, which holds nothing"))
    }

    fn block(&mut self, rank: Rank, place: Place) -> &mut Option<Value> {
        let [input, output, scratch] = &mut self.players[rank].memory;
        match if self.plans[rank].variant.in_place {
            self.meaning.memory_in_place(rank, place)
        } else {
            place
        } {
            Place::Input(block) => &mut input[block],
            Place::Output(block) => &mut output[block],
            Place::Scratch(block) => &mut scratch[block],
            Place::Peer(_) | Place::Empty => unreachable!("a task with a length touches only blocks"),
        }
    }

    fn verify_outputs(&mut self) -> Result<(), String> {
        let (meaning, expressions) = (self.meaning, &mut self.expressions);
        // By block of input: the first rank's result, if that is right.
        let mut reductions = HashMap::new();
        for (rank, player) in self.players.iter().enumerate().filter(|&(rank, _)| meaning.has_output(rank)) {
            for (block, &held) in player.memory[1].iter().enumerate() {
                let promised = match meaning.reduced_block(rank, block) {
                    Some(block) => *reductions.entry(block).or_insert_with(|| {
                        held.filter(|&value| meaning.is_reduction(expressions, value, block))
                    }),
                    None => Some(meaning.moved(rank, block)),
                };
                if held.is_none() || held != promised {
                    return Err(format!("block {block} of rank {rank}'s output is wrong"));
                }
            }
        }
        Ok(())
    }
}

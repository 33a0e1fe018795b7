//! The symbolic machine that runs plans.

use super::meaning::{Length, Meaning, Value, Values};
use ccl_core::Rank;
use ccl_core::plan::{Plan, Port, Task};
use ccl_core::schedule::Place;
use std::collections::HashMap;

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

struct Machine<'a> {
    meaning: &'a Meaning<'a>,
    plans: &'a [Plan],
    order: Order,
    values: Values,
    memory: HashMap<(Rank, Place), Value>,
    /// By receiver, and the port that it receives on.
    messages: HashMap<(Rank, Port), (Message, Length)>,
    finished: Vec<Vec<bool>>,
}

pub fn play(meaning: &Meaning, plans: &[Plan], order: Order) -> Result<(), String> {
    let finished = plans.iter().map(|plan| vec![false; plan.tasks.len()]).collect();
    let (values, memory, messages) = Default::default();
    let mut machine = Machine { meaning, plans, order, values, memory, messages, finished };
    machine.load_inputs();
    machine.run()?;
    machine.verify_outputs()
}

impl Machine<'_> {
    fn load_inputs(&mut self) {
        for (rank, plan) in self.plans.iter().enumerate().filter(|&(rank, _)| self.meaning.has_input(rank)) {
            for block in 0..plan.input_blocks {
                let place = self.meaning.memory(rank, Place::Input(block));
                self.memory.insert((rank, place), self.values.input(rank, block));
            }
        }
    }

    fn run(&mut self) -> Result<(), String> {
        let tasks_of = |(rank, plan): (Rank, &Plan)| (0..plan.tasks.len()).map(move |index| (rank, index));
        let mut waiting: Vec<_> = self.plans.iter().enumerate().flat_map(tasks_of).collect();
        match self.order {
            Order::AsWritten => {}
            Order::Backward => waiting.reverse(),
            Order::Shuffled(seed) => fastrand::Rng::with_seed(seed).shuffle(&mut waiting),
        }
        while let Some(&(rank, index)) = waiting.first() {
            let before = waiting.len();
            for &(rank, index) in &waiting {
                if self.can_run(rank, index) {
                    let task = &self.plans[rank].tasks[index];
                    self.run_task(rank, task)
                        .map_err(|fault| format!("task {index} of rank {rank} {fault}"))?;
                    self.finished[rank][index] = true;
                }
            }
            waiting.retain(|&(rank, index)| !self.finished[rank][index]);
            if waiting.len() == before {
                return Err(format!("deadlock: task {index} of rank {rank} never runs"));
            }
        }
        match self.messages.keys().next() {
            Some((rank, port)) => Err(format!("rank {rank} never receives a message of rank {}", port.peer)),
            None => Ok(()),
        }
    }

    fn can_run(&self, rank: Rank, index: usize) -> bool {
        let (plan, finished) = (&self.plans[rank], &self.finished[rank]);
        let task = &plan.tasks[index];
        // A task that has lent its source has not finished with it, so nothing may follow it.
        let is_free = match self.order {
            Order::AsWritten => index == 0 || finished[index - 1],
            _ => task.follows.iter().all(|&earlier| finished[earlier] && !plan.tasks[earlier].lendable),
        };
        is_free
            && plan.receives[task.receives.clone()]
                .iter()
                .all(|&port| self.messages.contains_key(&(rank, port)))
    }

    fn run_task(&mut self, rank: Rank, task: &Task) -> Result<(), String> {
        let (plan, meaning) = (&self.plans[rank], self.meaning);
        let length = meaning.length(rank, task.extent).ok_or("has no length")?;
        let mut places = task.sources.iter().chain(&task.target);
        if let Some(place) = places.find(|&&place| meaning.length(rank, place).is_some_and(|l| l != length)) {
            return Err(format!("is not as long as {place:?}"));
        }
        let mut ports = plan.receives[task.receives.clone()].iter();
        let mut sources = Vec::new();
        for &source in &task.sources {
            sources.push(match source {
                Place::Peer(_) => self.receive(rank, *ports.next().ok_or("lacks a port")?, length)?,
                place => self.read(rank, place)?,
            });
        }
        let value = match (task.fold, &sources[..]) {
            (Some(stage), _) => self.values.fold(stage, sources),
            (None, &[value]) => value,
            (None, _) => return Err("copies several sources".into()),
        };
        match task.target {
            Some(Place::Input(_)) => return Err("writes the input".into()),
            Some(Place::Output(_)) if !meaning.has_output(rank) => {
                return Err("writes an absent output".into());
            }
            Some(place) => _ = self.memory.insert((rank, place), value),
            None => {}
        }
        let lends = task.lendable && self.order != Order::AsWritten;
        let message = if lends { Message::Lent(task.sources[0]) } else { Message::Copied(value) };
        for port in &plan.sends[task.sends.clone()] {
            self.messages.insert((port.peer, Port { peer: rank, lane: port.lane }), (message, length));
        }
        Ok(())
    }

    fn receive(&mut self, rank: Rank, port: Port, length: Length) -> Result<Value, String> {
        match self.messages.remove(&(rank, port)).ok_or("receives one message twice")? {
            (_, sent) if sent != length => Err(format!("is not as long as rank {}'s message", port.peer)),
            (Message::Copied(value), _) => Ok(value),
            (Message::Lent(place), _) => self.read(port.peer, place),
        }
    }

    fn read(&self, rank: Rank, place: Place) -> Result<Value, String> {
        let value = self.memory.get(&(rank, self.meaning.memory(rank, place)));
        value.copied().ok_or_else(|| format!("reads {place:?}, which holds nothing"))
    }

    fn verify_outputs(&mut self) -> Result<(), String> {
        let (meaning, values) = (self.meaning, &mut self.values);
        let mut reductions = HashMap::new();
        for (rank, plan) in self.plans.iter().enumerate().filter(|&(rank, _)| meaning.has_output(rank)) {
            for block in 0..plan.output_blocks {
                let promised = match meaning.reduced_block(rank, block) {
                    Some(block) => {
                        *reductions.entry(block).or_insert_with(|| meaning.reduction(values, block))
                    }
                    None => meaning.moved(values, rank, block),
                };
                if self.memory.get(&(rank, Place::Output(block))) != Some(&promised) {
                    return Err(format!("block {block} of rank {rank}'s output is wrong"));
                }
            }
        }
        Ok(())
    }
}

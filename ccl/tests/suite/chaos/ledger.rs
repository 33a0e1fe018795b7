//! What has happened to each worker, and whether what it reports can be right.

use super::tally::Tally;
use super::worker::odd_count;
use super::{Event, Name, Order, Pid, Report, Team};
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Joining,
    Working,
    Shrinking,
    Growing,
}

struct Life {
    name: Name,
    phase: Phase,
    /// Its latest team, and since when.
    team: Option<(Team, Duration)>,
    /// One that it has yet to recover from.
    order: Option<Order>,
    has_progressed: bool,
    /// When it was killed, or said that it would go.
    gone: Option<Duration>,
    is_killed: bool,
    is_reaped: bool,
}

pub struct Ledger {
    started: Instant,
    lives: BTreeMap<Pid, Life>,
    /// The aborts and mismatches, each with its generation and rank.
    misdeeds: Vec<(u32, usize, Order)>,
    history: VecDeque<String>,
    pub tally: Tally,
}

impl Ledger {
    pub fn new(started: Instant) -> Self {
        let (lives, misdeeds, history, tally) = Default::default();
        Self { started, lives, misdeeds, history, tally }
    }

    fn present(&self) -> impl Iterator<Item = (Pid, &Life)> {
        self.lives.iter().filter(|(_, it)| it.gone.is_none() && !it.is_reaped).map(|(&pid, it)| (pid, it))
    }

    /// Those that have got into a team, in the order of their ranks.
    pub fn members(&self) -> Vec<Pid> {
        let mut members = Vec::from_iter(self.present().filter(|(_, it)| it.team.is_some()));
        members.sort_by_key(|(_, it)| it.name);
        members.into_iter().map(|(pid, _)| pid).collect()
    }

    /// The members that have no order to go.
    pub fn stayers(&self) -> impl Iterator<Item = Pid> {
        let stays = |pid: &Pid| !matches!(self.lives[pid].order, Some(Order::Exit | Order::Leave));
        self.members().into_iter().filter(stays)
    }

    pub fn those(&self, phase: Phase) -> Vec<Pid> {
        self.present().filter(|(_, it)| it.phase == phase).map(|(pid, _)| pid).collect()
    }

    pub fn is_taken(&self, name: Name) -> bool {
        self.present().any(|(_, it)| it.name == name)
    }

    pub fn have_leavers_ended(&self) -> bool {
        self.lives.values().all(|it| it.gone.is_none() || it.is_reaped)
    }

    pub fn is_calm(&self, size: usize) -> bool {
        let is_calm = |it: &Life| it.has_progressed && it.order.is_none();
        self.present().filter(|(_, it)| is_calm(it)).count() == size
    }

    pub fn forget_progress(&mut self) {
        self.lives.values_mut().for_each(|it| it.has_progressed = false);
    }

    pub fn dismiss_newcomers(&mut self) -> Vec<Pid> {
        let newcomers = self.those(Phase::Joining);
        newcomers.iter().for_each(|&pid| self.mark_killed(pid));
        newcomers
    }

    /// Whatever fails from here on needs a new cause.
    pub fn end_round(&mut self) {
        self.lives.retain(|_, it| !it.is_reaped);
        self.misdeeds.clear();
        self.tally.end_round();
    }

    pub fn note_start(&mut self, pid: Pid, name: Name) {
        self.write(format!("{pid} starts as {name:?}"));
        let (phase, team, order, gone) = (Phase::Joining, None, None, None);
        let [has_progressed, is_killed, is_reaped] = [false; _];
        self.lives.insert(pid, Life { name, phase, team, order, has_progressed, gone, is_killed, is_reaped });
    }

    pub fn note_kill(&mut self, pid: Pid) {
        let life = &self.lives[&pid];
        let is_first = life.team.as_ref().is_some_and(|(team, _)| team.names[0] == life.name);
        self.tally.count_fault(format!(
            "Kill{} while {:?}",
            if is_first { " rank 0" } else { "" },
            life.phase
        ));
        self.mark_killed(pid);
    }

    fn mark_killed(&mut self, pid: Pid) {
        self.write(format!("{pid} is killed"));
        let life = self.lives.get_mut(&pid).unwrap();
        (life.gone, life.is_killed) = (Some(self.started.elapsed()), true);
    }

    pub fn note_stop(&mut self, pid: Pid) {
        self.write(format!("{pid} is stopped"));
        self.tally.count_stop();
    }

    pub fn note_order(&mut self, pid: Pid, order: Order) {
        self.lives.get_mut(&pid).unwrap().order = Some(order);
    }

    pub fn note_end(&mut self, pid: Pid, status: i32) {
        let life = self.lives.get_mut(&pid).unwrap();
        let is_expected = status == 0 || life.is_killed && status == libc::SIGKILL;
        assert!(is_expected, "{pid} found a wrong result or a leak, or crashed: status {status}");
        life.is_reaped = true;
    }

    pub fn hear(&mut self, Report { pid, time, event }: Report) {
        if !matches!(event, Event::Progressed(_)) {
            self.write(format!("{pid} at {time:.4?}: {event:?}"));
        }
        let Some(life) = self.lives.get_mut(&pid) else { return };
        life.has_progressed = matches!(event, Event::Progressed(_));
        match event {
            Event::Invited(..) => {}
            Event::Growing => life.phase = Phase::Growing,
            Event::GaveUp(_) => _ = life.gone.get_or_insert(time),
            Event::Progressed(results) => self.tally.results += results,
            Event::Obeying(order) => {
                let (team, _) = life.team.as_ref().unwrap();
                let rank = team.names.iter().position(|&name| name == life.name).unwrap();
                life.order = None;
                match order {
                    Order::Exit | Order::Leave => _ = life.gone.get_or_insert(time),
                    Order::Abort | Order::Mismatch => self.misdeeds.push((team.generation, rank, order)),
                }
                self.tally.count_fault(format!("{order:?}"));
            }
            Event::Failed(error) => {
                life.phase = Phase::Shrinking;
                let (team, since) = life.team.clone().unwrap();
                let death = self.check_blame(&team, &error);
                self.tally.note_failure(team.generation, death.map(|death| death.max(since)), time);
            }
            Event::Moved(team) => {
                life.phase = Phase::Working;
                let former = life.team.replace((team.clone(), time));
                self.check_agreement(pid, &team, former.map(|(team, _)| team));
                self.tally.note_move(team.generation, time);
            }
        }
    }

    /// The error must name a rank that did what it says. Returns when that rank died, if it did.
    fn check_blame(&self, team: &Team, error: &str) -> Option<Duration> {
        for (pid, life) in self.lives.iter().filter(|(_, it)| it.gone.is_some()) {
            let Some(rank) = team.names.iter().position(|&name| name == life.name) else { continue };
            if error.starts_with(&format!("rank {rank} (pid {pid} on ")) && error.contains(") died") {
                return life.gone;
            }
            if error.starts_with(&format!("rank {rank} left")) {
                return None;
            }
        }
        let is_named = |&(generation, rank, order): &(u32, usize, Order)| {
            let count = odd_count(rank);
            let is_mismatch = order == Order::Mismatch && error.contains(" differs: ");
            generation == team.generation
                && (error == format!("rank {rank} aborted")
                    || is_mismatch && error.contains(&format!("rank {rank} called allreduce(count {count},")))
        };
        assert!(self.misdeeds.iter().any(is_named), "this blames nobody who is at fault: {error}");
        None
    }

    /// Survivors must have the same team, and leave none of them out.
    fn check_agreement(&self, pid: Pid, team: &Team, former: Option<Team>) {
        if self.lives[&pid].gone.is_some() {
            return;
        }
        for (other, life) in self.present() {
            let Some((theirs, _)) = &life.team else { continue };
            assert!(theirs.generation != team.generation || theirs == team, "{pid} and {other} have parted");
            let was_in = former.as_ref().is_some_and(|former| former.names.contains(&life.name));
            assert!(!was_in || team.names.contains(&life.name), "{pid} has left {other} out");
        }
    }

    fn write(&mut self, line: String) {
        self.history.drain(..self.history.len().saturating_sub(60));
        self.history.push_back(format!("{:.4?} {line}", self.started.elapsed()));
    }

    pub fn recent_history(&self) -> String {
        let states = self.present().map(|(pid, it)| format!("{pid}, {:?}, is {:?}", it.name, it.phase));
        Vec::from_iter(self.history.iter().cloned().chain(states)).join("\n")
    }
}

//! Starting workers, and injecting faults. A *round* has one or more faults, and ends when a full team works again.

use super::ledger::{Ledger, Phase};
use super::worker::{Plan, Worker};
use super::{Event, Order, Pid, Report, Team, random_delay};
use crate::support::{Child, settings, signal};
use ccl::{Rank, UniqueId};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

const MOST_DELAY: Duration = Duration::from_millis(30);
const LONGEST_STOP: Duration = Duration::from_millis(600);

struct Supervisor<'a> {
    plan: &'a Plan,
    random: Rng,
    ledger: Ledger,
    /// The workers that have not been reaped, and where each takes orders.
    running: BTreeMap<Pid, UnixDatagram>,
    /// While a team waits for newcomers.
    invitation: Option<(Team, UniqueId)>,
    patience: Duration,
}

pub fn run(plan: &Plan, faults: usize) {
    let patience = settings(&[]).timeout.unwrap() / 2;
    let (random, ledger) = (Rng::with_seed(plan.seed), Ledger::new(plan.started));
    let mut it = Supervisor { plan, random, ledger, running: BTreeMap::new(), invitation: None, patience };
    it.start(&UniqueId::local().unwrap(), &Team { generation: 0, names: vec![(0, 0)] }, 0);
    it.await_calm();
    while it.ledger.tally.faults() < faults {
        it.round();
        it.await_calm();
    }
    let summary = it.ledger.tally.to_string();
    for pid in it.ledger.members() {
        it.order(pid, Order::Leave);
    }
    it.serve_until("all end", |it| it.ledger.members().is_empty() && it.ledger.have_leavers_ended());
    print!("\nchaos: seed {}, {} ranks\n{summary}", plan.seed, plan.size);
}

impl Supervisor<'_> {
    fn round(&mut self) {
        let delay = random_delay(&mut self.random, MOST_DELAY);
        self.serve_for(delay);
        let victim = self.choose(self.ledger.members());
        match self.random.u8(..10) {
            0 => return self.stop(victim),
            1 => self.order(victim, Order::Abort),
            2 => self.order(victim, Order::Mismatch),
            3 => self.order(victim, Order::Exit),
            4 => self.order(victim, Order::Leave),
            5 => {
                self.kill(victim);
                let second = self.choose(self.ledger.members());
                self.kill(second);
            }
            6 => self.kill(self.ledger.members()[0]),
            _ => self.kill(victim),
        }
        // Further faults strike while the survivors recover.
        while self.random.bool() {
            let phase = *self.random.choice(&[Phase::Shrinking, Phase::Growing, Phase::Joining]).unwrap();
            self.ledger.forget_progress();
            self.serve_until("the survivors move", |it| it.is_calm() || !it.ledger.those(phase).is_empty());
            let delay = random_delay(&mut self.random, MOST_DELAY / 3);
            self.serve_for(delay);
            let victim = self.random.choice(self.ledger.those(phase));
            match victim {
                Some(victim) if self.random.u8(..8) == 0 => self.stop(victim),
                Some(victim) => self.kill(victim),
                None => {}
            }
        }
    }

    fn choose(&mut self, among: Vec<Pid>) -> Pid {
        self.random.choice(among).unwrap()
    }

    /// It spares the last member that would stay.
    fn kill(&mut self, victim: Pid) {
        if self.ledger.stayers().any(|pid| pid != victim) {
            self.ledger.note_kill(victim);
            signal(victim, libc::SIGKILL);
        }
    }

    fn stop(&mut self, victim: Pid) {
        self.ledger.note_stop(victim);
        signal(victim, libc::SIGSTOP);
        let length = LONGEST_STOP.mul_f64(self.random.f64().powi(2));
        self.serve_for(length);
        if self.running.contains_key(&victim) {
            signal(victim, libc::SIGCONT);
        }
    }

    fn order(&mut self, pid: Pid, order: Order) {
        self.ledger.note_order(pid, order);
        self.running[&pid].send(&postcard::to_vec(&order).unwrap()).unwrap();
    }

    fn start(&mut self, id: &UniqueId, team: &Team, rank: Rank) {
        let ((ours, theirs), seed) = (UnixDatagram::pair().unwrap(), self.random.u64(..));
        let Child(pid) = Child::fork(|| Worker::new(self.plan, theirs, seed).live(id, team.clone(), rank));
        self.running.insert(pid, ours);
        self.ledger.note_start(pid, team.names[rank]);
    }

    fn is_calm(&self) -> bool {
        self.ledger.is_calm(self.plan.size)
    }

    fn await_calm(&mut self) {
        self.ledger.forget_progress();
        self.serve_until("a full team works", Self::is_calm);
        // They wait for a team that has gone on without them.
        for pid in self.ledger.dismiss_newcomers() {
            signal(pid, libc::SIGKILL);
        }
        self.ledger.end_round();
    }

    fn serve_for(&mut self, length: Duration) {
        let end = Instant::now() + length;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.serve(left);
        }
    }

    fn serve_until(&mut self, what: &str, is_so: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !is_so(self) {
            assert!(started.elapsed() < self.patience, "a hang: waited {:?} until {what}", self.patience);
            self.serve(Duration::from_millis(10));
        }
    }

    /// Handles one report if it comes in time, and any worker that has ended.
    fn serve(&mut self, patience: Duration) {
        let mut bytes = [0; 4096];
        // A socket's timeout is rounded up to the kernel's tick.
        let is_short = patience < Duration::from_millis(10);
        self.plan.inbox.set_nonblocking(is_short).unwrap();
        self.plan.inbox.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
        match self.plan.inbox.recv(&mut bytes) {
            Ok(length) => self.hear(postcard::from_bytes(&bytes[..length]).unwrap()),
            Err(_) if is_short => std::thread::sleep(patience.min(Duration::from_micros(200))),
            Err(_) => {}
        }
        for pid in Vec::from_iter(self.running.keys().copied()) {
            let mut status = 0;
            // SAFETY: the process is our child, and `status` is writable.
            if unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG) } == pid {
                self.running.remove(&pid);
                self.ledger.note_end(pid, status);
            }
        }
        // A newcomer that is gone may never have come, and the team would wait for it.
        if let Some((team, id)) = self.invitation.clone() {
            for (rank, &name) in team.names.iter().enumerate() {
                if name.0 == team.generation && !self.ledger.is_taken(name) {
                    self.start(&id, &team, rank);
                }
            }
        }
    }

    fn hear(&mut self, report: Report) {
        match &report.event {
            Event::Invited(team, id) => self.invitation = Some((team.clone(), id.parse().unwrap())),
            Event::Moved(team) => _ = self.invitation.take_if(|it| it.0.generation <= team.generation),
            _ => {}
        }
        self.ledger.hear(report);
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, lately:\n{}", self.plan.seed, self.ledger.recent_history());
        }
        for &pid in self.running.keys() {
            signal(pid, libc::SIGKILL);
            Child(pid).succeeds();
        }
    }
}

//! The meeting of one communicator's hosts, as the meeting point sees it. It does no I/O.

use super::protocol::{Notice, Report, Roll, died};
use super::table::{Host, Table};
use crate::key::Key;
use ccl_core::{Error, ErrorKind, Rank, Result};
use std::net::IpAddr;
use tokio::sync::mpsc::UnboundedSender;

#[derive(Default)]
pub struct Meeting {
    roll: Roll,
    leaders: Vec<Leader>,
    entries: Vec<(usize, Host)>,
    keeper: Option<Rank>,
    /// The address at which another host reached this one.
    reached_at: Option<IpAddr>,
    refusal: Option<Error>,
}

struct Leader {
    notices: UnboundedSender<Notice>,
    /// Known from its first report.
    rank: Option<Rank>,
    /// `None` for the point's own host.
    address: Option<IpAddr>,
    is_done: bool,
}

impl Meeting {
    /// Seats a leader whose connection runs between these addresses. One that comes too late gets no seat.
    pub fn enter(&mut self, notices: UnboundedSender<Notice>, from: IpAddr, to: IpAddr) -> Option<usize> {
        if self.is_complete() {
            return None;
        }
        let is_remote = !from.is_loopback() && from != to;
        self.reached_at = self.reached_at.or(is_remote.then_some(to));
        let refusal = self.refusal.as_ref().map(|error| Notice::Refused(error.into()));
        self.keeper
            .map(Notice::KeptBy)
            .into_iter()
            .chain(refusal)
            .for_each(|notice| _ = notices.send(notice));
        self.leaders.push(Leader { notices, rank: None, address: is_remote.then_some(from), is_done: false });
        Some(self.leaders.len() - 1)
    }

    pub fn hear(&mut self, seat: usize, report: Report) {
        if self.refusal.is_none()
            && let Err(error) = self.act(seat, report)
        {
            self.refuse(error);
        }
    }

    pub fn refuse(&mut self, error: Error) {
        if self.refusal.is_none() {
            self.tell_all(Notice::Refused((&error).into()));
            self.refusal = Some(error);
        }
    }

    /// A leader's connection has ended.
    pub fn leave(&mut self, seat: usize) {
        if let Leader { rank: Some(rank), is_done: false, .. } = self.leaders[seat] {
            self.refuse(died(rank));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.roll.is_full() && self.refusal.is_none()
    }

    /// Whether it failed for a reason that hosts which are about to come should hear.
    pub fn should_linger(&self) -> bool {
        self.refusal.as_ref().is_some_and(|error| error.kind() != ErrorKind::Timeout)
    }

    fn act(&mut self, seat: usize, report: Report) -> Result<()> {
        match report {
            Report::Arrived(claim) => {
                self.leaders[seat].rank.get_or_insert(claim.rank);
                self.roll.admit(claim)?;
                if claim.keeps_point && self.keeper.is_none() {
                    self.keeper = Some(claim.rank);
                    self.tell_all(Notice::KeptBy(claim.rank));
                }
                for leader in self.roll.is_full().then_some(&self.leaders).into_iter().flatten() {
                    _ = leader.notices.send(Notice::Complete(leader.address.or(self.reached_at)));
                }
            }
            Report::WhoIsAbsent => _ = self.leaders[seat].notices.send(Notice::Absent(self.roll.absent().0)),
            Report::Entry(host) => {
                self.entries.push((seat, *host));
                if self.entries.len() == self.leaders.iter().filter(|leader| leader.rank.is_some()).count() {
                    self.send_table()?;
                }
            }
            Report::Refused(reason) => return Err(reason.into()),
            Report::Done => self.leaders[seat].is_done = true,
        }
        Ok(())
    }

    fn send_table(&mut self) -> Result<()> {
        self.entries.sort_by_key(|(_, host)| host.cards.first().map(|card| card.rank));
        let (seats, hosts): (Vec<_>, _) = self.entries.drain(..).unzip();
        let table = Table { salt: Key::random()?, hosts };
        self.tell_all(Notice::Coming);
        for heir in table.heirs(None) {
            _ = self.leaders[seats[heir]].notices.send(Notice::Table(table.clone()));
        }
        Ok(())
    }

    fn tell_all(&self, notice: Notice) {
        self.leaders.iter().for_each(|leader| _ = leader.notices.send(notice.clone()));
    }
}

//! The meeting of one communicator's hosts, as the meeting point sees it. It does no I/O.

use super::protocol::{Notice, Report, Roll, lost};
use super::table::{Host, Table};
use crate::key::Key;
use ccl_core::{Error, ErrorKind, Rank, Result};
use std::io;
use std::net::IpAddr;
use tokio::sync::mpsc::UnboundedSender;

#[derive(Default)]
pub struct Meeting {
    roll: Roll,
    leaders: Vec<Leader>,
    /// How many of the leaders have reported ranks, and no entry yet.
    entries_due: usize,
    has_sent_table: bool,
    keeper: Option<Rank>,
    /// The address at which another host reached this one.
    reached_at: Option<IpAddr>,
    refusal: Option<Error>,
}

struct Leader {
    notices: UnboundedSender<Notice>,
    /// Those on its host, itself first.
    ranks: Vec<Rank>,
    entry: Option<Box<Host>>,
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
        let address = is_remote.then_some(from);
        self.leaders.push(Leader { notices, ranks: Vec::new(), entry: None, address, is_done: false });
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
    pub fn leave(&mut self, seat: usize, cause: &io::Error) {
        let leader = &self.leaders[seat];
        if let Some(&rank) = leader.ranks.first().filter(|_| !leader.is_done) {
            self.refuse(lost(rank, cause));
        }
    }

    pub fn is_complete(&self) -> bool {
        self.roll.is_full() && self.refusal.is_none()
    }

    /// Whether the table is on its way down the tree, so that leaders need the point to hear of a break in it.
    pub fn has_sent_table(&self) -> bool {
        self.has_sent_table
    }

    /// Whether it failed for a reason that hosts which are about to come should hear.
    pub fn should_linger(&self) -> bool {
        self.refusal.as_ref().is_some_and(|error| error.kind() != ErrorKind::Timeout)
    }

    fn act(&mut self, seat: usize, report: Report) -> Result<()> {
        match report {
            Report::Arrived(claim) => {
                self.roll.admit(claim)?;
                self.entries_due += usize::from(self.leaders[seat].ranks.is_empty());
                self.leaders[seat].ranks.push(claim.rank);
                if claim.keeps_point && self.keeper.is_none() {
                    self.keeper = Some(claim.rank);
                    self.tell_all(Notice::KeptBy(claim.rank));
                }
                for leader in self.roll.is_full().then_some(&self.leaders).into_iter().flatten() {
                    _ = leader.notices.send(Notice::Complete(leader.address.or(self.reached_at)));
                }
            }
            Report::WhoIsAbsent => _ = self.leaders[seat].notices.send(Notice::Absent(self.absent())),
            Report::Entry(host) => {
                let leader = &mut self.leaders[seat];
                let is_due = self.roll.is_full() && !self.has_sent_table && !leader.ranks.is_empty();
                if !is_due || leader.entry.replace(host).is_some() {
                    return Err(Error::new(ErrorKind::InvalidUsage, "a host described itself out of turn"));
                }
                self.entries_due -= 1;
                if self.entries_due == 0 {
                    self.send_table()?;
                }
            }
            Report::Refused(reason) => return Err(reason.into()),
            Report::Done => self.leaders[seat].is_done = true,
        }
        Ok(())
    }

    /// The ranks that have not come, or once all have, those whose hosts are behind.
    fn absent(&self) -> Vec<Rank> {
        if !self.roll.is_full() {
            return self.roll.absent().0;
        }
        let behind = self.leaders.iter().filter(|leader| leader.entry.is_none() && !leader.is_done);
        let mut ranks: Vec<_> = behind.flat_map(|leader| leader.ranks.iter().copied()).collect();
        ranks.sort();
        ranks
    }

    fn send_table(&mut self) -> Result<()> {
        let entry = |(seat, leader): (usize, &mut Leader)| Some((seat, *leader.entry.take()?));
        let mut entries: Vec<_> = self.leaders.iter_mut().enumerate().filter_map(entry).collect();
        entries.sort_by_key(|(_, host)| host.first_rank());
        let (seats, hosts): (Vec<_>, _) = entries.into_iter().unzip();
        let table = Table { salt: Key::random()?, hosts };
        self.has_sent_table = true;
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

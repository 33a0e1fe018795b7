//! The sending half of the links.

use super::{Links, Span, Way};
use crate::message::{Arrival, Reply, Space};
use crate::{Channel, Label, Share, shm};
use ccl_core::Rank;
use ccl_core::plan::Port;

impl Links {
    /// Room for one payload of `bytes` that goes to all of `ports`, if there is any now. It must be published.
    #[inline(always)]
    pub fn reserve(&mut self, ports: &[Port], channel: Channel, bytes: usize) -> Option<Space> {
        match &mut self.span {
            None => self.local.reserve(ports, channel, bytes),
            Some(span) => span.reserve(&mut self.local, ports, channel, bytes),
        }
    }

    /// Room for an answer in the very memory that `arrival` came in, if that is possible. The answer must be as
    /// long as the arrival, and must be published before the arrival is consumed.
    #[inline(always)]
    pub fn reserve_over(&mut self, ports: &[Port], arrival: &mut Arrival) -> Option<Space> {
        // Between hosts a whole fold never answers a neighbour alone.
        self.span.is_none().then(|| self.local.reserve_over(ports, arrival))?
    }

    /// Sends what was written to `space`, on each port's lane of the label's channel.
    #[inline(always)]
    pub fn publish(&mut self, ports: &[Port], label: Label, space: Space) {
        match &mut self.span {
            None => self.local.publish(ports, label, space),
            Some(span) => span.publish(&mut self.local, label, space),
        }
    }

    /// Passes each peer for which a message of a call still needs this rank, before it is sure to arrive.
    #[inline(always)]
    pub fn unsent(&self, call: Channel, share: Share, mut each: impl FnMut(Rank)) {
        if let Some(span) = &self.span {
            span.remote.unsent(call, share, &mut each);
        }
    }

    /// Ends a short call. Returns false if some of its messages need more than a moment to be sent.
    #[inline(always)]
    pub fn flush(&mut self, call: Channel) -> bool {
        self.span.as_mut().is_none_or(|span| span.remote.flush(call))
    }

    pub(crate) fn lend(&mut self, peer: Rank, label: Label, data: *const u8) -> bool {
        let Way::Local(seat) = self.way(peer) else { return false };
        self.local.lend(seat, label, data)
    }

    pub(crate) fn stop_lending(&mut self, peer: Rank) {
        if let Way::Local(seat) = self.way(peer) {
            self.local.stop_lending(seat);
        }
    }

    pub(crate) fn reply(&mut self, peer: Rank, channel: Channel, reply: Reply) -> bool {
        match (self.way_mut(peer), reply) {
            (Way::Local(seat), _) => return self.local.reply(seat, channel, reply),
            (Way::Remote(remote), Reply::Limit(limit)) => remote.send_limit(peer, channel, limit),
            (Way::Remote(_), Reply::Borrowed(_)) => unreachable!("loans stay on their host"),
        }
        true
    }
}

impl Span {
    fn reserve(
        &mut self,
        local: &mut shm::Links,
        ports: &[Port],
        channel: Channel,
        bytes: usize,
    ) -> Option<Space> {
        self.near.clear();
        self.far.clear();
        for &port in ports {
            match self.seats[port.peer] {
                Some(seat) => self.near.push(Port { peer: seat.into(), ..port }),
                None => self.far.push(port),
            }
        }
        // All are asked, so that their connections are made side by side.
        if !self.far.iter().fold(true, |all, port| self.remote.has_room(port.peer, channel) & all) {
            return None;
        }
        if self.near.is_empty() {
            Some(self.remote.reserve(bytes))
        } else {
            local.reserve(&self.near, channel, bytes)
        }
    }

    /// The network reads the space first, because a neighbour may overwrite it.
    fn publish(&mut self, local: &mut shm::Links, label: Label, space: Space) {
        self.remote.publish(&self.far, label, space);
        if !self.near.is_empty() {
            local.publish(&self.near, label, space);
        }
    }
}

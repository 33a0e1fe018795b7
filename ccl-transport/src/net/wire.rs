//! What carries packets between hosts.

use super::header::Header;
use super::inbox::{Inbox, Payload};
use crate::service::Alarm;
use crate::{Channel, Label};
use ccl_core::Rank;

/// The message that a receiver looks for.
#[derive(Clone, Copy)]
pub struct Want {
    /// Its channel, and the signature that it should have.
    pub label: Label,
    /// How much of the transfer it can take now.
    pub bytes: usize,
    /// Where those bytes belong, if they may be put there at once, or null.
    pub to: *mut u8,
}

/// TCP or a fabric. Nothing blocks, and a failure is noted in the peer's tray.
pub trait Wire: Send {
    /// The most payload in a packet.
    fn most_payload(&self) -> usize;

    /// Whether it sends a payload from wherever that lies, without first copying it to the inbox's pool.
    fn sends_in_place(&self) -> bool {
        false
    }

    /// Starts a round of sending and receiving, and carries on with what earlier ones left.
    fn poll(&mut self, inbox: &mut Inbox);

    /// Whether a packet to `peer` would be on its way at once. If there is no connection yet, it asks for one.
    fn has_room(&mut self, peer: Rank, inbox: &mut Inbox) -> bool;

    /// Sends a packet, or keeps it until it can.
    ///
    /// # Safety
    /// The payload must be as long as the header says.
    unsafe fn send(&mut self, peer: Rank, header: Header, payload: Payload, inbox: &mut Inbox);

    /// Fetches from `peer` until the wanted message is in the inbox, or with `None` all that has come.
    ///
    /// # Safety
    /// The wanted memory must stay valid, and be left alone, until that message is consumed or the rank has failed.
    unsafe fn receive(&mut self, peer: Rank, want: Option<Want>, inbox: &mut Inbox);

    /// Passes each peer for which a packet of a wanted call still needs this rank, before it is sure to arrive.
    fn unsent(&self, is_wanted: &dyn Fn(Rank, Channel) -> bool, inbox: &Inbox, each: &mut dyn FnMut(Rank));

    /// Sets the alarm for anything that concerns these peers. Returns false if the caller should only nap.
    fn watch(&mut self, peers: &[Rank], alarm: &Alarm, inbox: &Inbox) -> bool;

    /// Whether all has come that `peer`, which has gone, ever sent. `None` if the wire can't tell.
    fn is_exhausted(&self, peer: Rank, inbox: &Inbox) -> Option<bool>;

    /// Stops using the inbox's memory. Returns false if a library may go on using it.
    fn close(&mut self) -> bool {
        true
    }
}

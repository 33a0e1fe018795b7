//! Packets as MPI's nonblocking sends and receives.
//!
//! MPI keeps [`Endpoint::send`]'s promise only while its connection has room. It may complete a short send by
//! copying it to a queue, which then moves only during this process's later calls. `MPI_Issend` would close that
//! gap, but would add a round trip to every collective, and make each send wait for its receiver to poll.

use super::comm::Shared;
use super::table::{self, Event};
use crate::fabric::{Completion, Endpoint, Limits, Packet, Wait};
use ccl_core::{Rank, Result};
use std::ffi::c_int;
use std::sync::Arc;

pub struct MpiEndpoint {
    shared: Arc<Shared>,
    is_cancelled: bool,
}

impl MpiEndpoint {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, is_cancelled: false }
    }

    /// Returns whether MPI has let go of every packet. It cannot take back a send, or a receive that has begun,
    /// and a thread that may not call it can cancel nothing.
    fn cancel(&mut self) -> bool {
        let Shared { mpi, context, .. } = *self.shared;
        self.is_cancelled = true;
        match mpi.gate.enter() {
            // SAFETY: the gate is held, and this is the context's one endpoint.
            Ok(_pass) => unsafe { (mpi.table.cancel)(context) },
            Err(_) => mpi.gate.is_closed(),
        }
    }

    /// The caller must hold the gate.
    #[inline]
    fn completion(&self, event: &Event) -> Completion {
        let &Event { ticket, code, peer, bytes, is_send } = event;
        let mpi = self.shared.mpi;
        match (is_send, code) {
            (true, table::SUCCESS) => Completion::Sent { ticket },
            (false, table::SUCCESS) => Completion::Received { ticket, bytes: bytes as usize },
            (true, _) => {
                let error = mpi.error(code, format_args!("send to rank {peer} through MPI"));
                Completion::NotSent { ticket, error }
            }
            (false, _) => {
                let sender = ccl_core::RankList(Rank::try_from(peer).into_iter().collect());
                let error = mpi.error(code, format_args!("receive from {sender} through MPI"));
                Completion::NotReceived { ticket, error }
            }
        }
    }
}

impl Endpoint for MpiEndpoint {
    fn limits(&self) -> Limits {
        Limits { packet_bytes: c_int::MAX as usize, sends: table::SENDS, receives: table::RECEIVES }
    }

    unsafe fn register(&mut self, _: *mut u8, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn send(&mut self, peer: Rank, packet: Packet) -> Result<bool> {
        let Shared { mpi, context, .. } = *self.shared;
        let Some(_pass) = mpi.gate.try_enter()? else { return Ok(false) };
        let Packet { data, bytes, ticket, .. } = packet;
        // SAFETY: the gate is held, this is the context's one endpoint, and the caller vouches for the packet.
        let code = unsafe { (mpi.table.send)(context, peer as c_int, data, bytes as c_int, ticket) };
        mpi.check(code, format_args!("send to rank {peer} through MPI")).map(|()| true)
    }

    unsafe fn receive(&mut self, room: Packet) -> Result<bool> {
        let Shared { mpi, context, .. } = *self.shared;
        let Some(_pass) = mpi.gate.try_enter()? else { return Ok(false) };
        // SAFETY: as in `send`.
        let code = unsafe { (mpi.table.receive)(context, room.data, room.bytes as c_int, room.ticket) };
        mpi.check(code, format_args!("post a receive to MPI")).map(|()| true)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        let Shared { mpi, context, .. } = *self.shared;
        let Some(_pass) = mpi.gate.try_enter()? else { return Ok(()) };
        let (mut events, mut count) = (std::ptr::dangling(), 0);
        // SAFETY: the gate is held, and this is the context's one endpoint.
        let code = unsafe { (mpi.table.poll)(context, &mut events, &mut count) };
        mpi.check(code, format_args!("poll MPI"))?;
        // SAFETY: the events last until this endpoint's next call.
        let events = unsafe { std::slice::from_raw_parts(events, count) };
        completions.extend(events.iter().map(|event| self.completion(event)));
        Ok(())
    }

    fn wait(&mut self) -> Wait<'_> {
        Wait::Nap
    }

    fn close(mut self: Box<Self>) -> bool {
        self.cancel()
    }
}

impl Drop for MpiEndpoint {
    fn drop(&mut self) {
        if !self.is_cancelled {
            self.cancel();
        }
    }
}

//! What callers keep of the calls that they left in a queue.

use ccl_core::Rank;

/// Stands for one call, or for a group's calls on one communicator, until it is released.
#[derive(Clone, Copy, Default)]
pub struct Ticket(u32);

#[derive(Default)]
pub struct Stub {
    pub unfinished: usize,
    /// Whether its caller has come back for it. Until then a receive may wait for any time.
    pub is_awaited: bool,
    /// Whether it moves so much that waking the worker costs nothing in comparison.
    pub is_long: bool,
    /// Whether it waits for further calls to be fused with.
    pub is_held: bool,
    /// The peer that a receive from any rank has been matched with.
    pub source: Option<Rank>,
}

pub struct Tickets {
    stubs: Vec<Stub>,
    released: Vec<Ticket>,
    /// Over all tickets.
    unfinished: usize,
}

impl Tickets {
    pub fn new() -> Self {
        Self { stubs: Vec::with_capacity(4), released: Vec::with_capacity(4), unfinished: 0 }
    }

    pub fn issue(&mut self) -> Ticket {
        self.released.pop().unwrap_or_else(|| {
            self.stubs.push(Stub::default());
            Ticket(self.stubs.len() as u32 - 1)
        })
    }

    pub fn release(&mut self, ticket: Ticket) {
        self[ticket] = Stub::default();
        self.released.push(ticket);
    }

    #[inline]
    pub fn add(&mut self, ticket: Ticket, calls: usize) {
        self[ticket].unfinished += calls;
        self.unfinished += calls;
    }

    #[inline]
    pub fn finish(&mut self, ticket: Ticket) {
        self[ticket].unfinished -= 1;
        self.unfinished -= 1;
    }

    pub fn await_all(&mut self) {
        self.stubs.iter_mut().for_each(|stub| stub.is_awaited |= stub.unfinished > 0);
    }

    /// Whether all calls of the ticket have finished, or with `None` those of all tickets.
    #[inline(always)]
    pub fn is_finished(&self, ticket: Option<Ticket>) -> bool {
        ticket.map_or(self.unfinished, |ticket| self[ticket].unfinished) == 0
    }
}

impl std::ops::Index<Ticket> for Tickets {
    type Output = Stub;

    #[inline]
    fn index(&self, ticket: Ticket) -> &Stub {
        &self.stubs[ticket.0 as usize]
    }
}

impl std::ops::IndexMut<Ticket> for Tickets {
    #[inline]
    fn index_mut(&mut self, ticket: Ticket) -> &mut Stub {
        &mut self.stubs[ticket.0 as usize]
    }
}

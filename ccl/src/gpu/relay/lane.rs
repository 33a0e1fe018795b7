//! One queue of calls on its way through pinned memory.
//!
//! Its pieces pass three stages in order: being fetched, running on the host, and being stored.

use super::letter::Errand;
use super::piece::Piece;
use super::staging::{Slot, Staging};
use crate::Call;
use crate::executor::{Executor, Mode, Ticket, Until, drive};
use ccl_core::{Op, Result};
use ccl_device::gpu::{Mark, Porter};
use std::collections::VecDeque;
use std::iter::once;
use std::rc::Rc;

/// It must outlive its calls, unless their executor has failed.
pub struct Lane {
    errands: VecDeque<Rc<Errand>>,
    /// How much of each block of the first errand has been cut off, and how long the longest is.
    cut: usize,
    extent: Extent,
    /// Where ranks agree on that.
    longest: Vec<u64>,
    free: Vec<Slot>,
    fetching: VecDeque<(Piece, Mark)>,
    running: VecDeque<(Piece, Option<Ticket>)>,
    storing: VecDeque<(Piece, Mark)>,
}

/// In an uneven collective a rank doesn't know all blocks. So after the first piece, which shows that the ranks made
/// the same call, they find the longest.
#[derive(Clone, Copy)]
enum Extent {
    Known(usize),
    ToAsk,
    Asked(Option<Ticket>),
}

impl Lane {
    pub fn new(errands: VecDeque<Rc<Errand>>, free: Vec<Slot>) -> Self {
        let (fetching, running, storing) = Default::default();
        Self { errands, cut: 0, extent: Extent::Known(0), longest: vec![0], free, fetching, running, storing }
    }

    pub fn is_finished(&self) -> bool {
        self.errands.is_empty() && self.pieces().next().is_none()
    }

    pub fn is_copying(&self) -> bool {
        !self.fetching.is_empty() || !self.storing.is_empty()
    }

    /// The call on the host that it needs next.
    pub fn awaited(&self) -> Option<Ticket> {
        let asked = if let Extent::Asked(ticket) = self.extent { ticket } else { None };
        self.running.front().and_then(|&(_, ticket)| ticket).or(asked)
    }

    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        let copying = self.fetching.iter().chain(&self.storing).map(|(piece, _)| piece);
        copying.chain(self.running.iter().map(|(piece, _)| piece))
    }

    /// Returns whether anything has moved on.
    ///
    /// # Safety
    /// The errands' kernel must be waiting, and the slots must be this lane's alone.
    pub unsafe fn advance(
        &mut self,
        executor: &Executor,
        porter: &mut Porter,
        staging: &Staging,
    ) -> Result<bool> {
        let mut has_moved = false;
        while let Some((piece, _)) = self.storing.pop_front_if(|&mut (_, mark)| porter.has_reached(mark)) {
            self.free.push(piece.slot);
            has_moved = true;
        }
        if let Extent::Asked(ticket) = self.extent
            && has_ended(executor, ticket)?
        {
            (self.extent, has_moved) = (Extent::Known(self.longest[0] as usize), true);
        }
        while let Some(piece) = self.next_piece(staging) {
            // SAFETY: the caller vouches for the kernel, and the piece has taken its slot.
            unsafe { piece.fetch(porter) };
            self.fetching.push_back((piece, porter.mark()));
            has_moved = true;
        }
        while let Some((piece, _)) = self.fetching.pop_front_if(|&mut (_, mark)| porter.has_reached(mark)) {
            // SAFETY: it has been fetched, and keeps its slot until it has been stored.
            let ticket = unsafe { piece.start(executor) }?;
            if piece.errand.collective.is_uneven() && piece.stretch.start == 0 {
                self.ask(executor, piece.errand.longest())?;
            }
            self.running.push_back((piece, ticket));
            has_moved = true;
        }
        while let Some(&(_, ticket)) = self.running.front()
            && has_ended(executor, ticket)?
            && let Some((piece, _)) = self.running.pop_front()
        {
            // SAFETY: as above, and it has succeeded.
            unsafe { piece.store(porter) };
            self.storing.push_back((piece, porter.mark()));
            has_moved = true;
        }
        Ok(has_moved)
    }

    fn next_piece(&mut self, staging: &Staging) -> Option<Piece> {
        let Extent::Known(extent) = self.extent else { return None };
        if self.cut > 0 && self.cut >= extent {
            (_, self.cut) = (self.errands.pop_front(), 0);
        }
        let errand = self.errands.front()?.clone();
        if self.cut == 0 && self.pieces().any(|earlier| errand.touches(&earlier.errand.output.span())) {
            return None;
        }
        let slot = self.free.pop()?;
        if self.cut == 0 {
            self.extent =
                if errand.collective.is_uneven() { Extent::ToAsk } else { Extent::Known(errand.longest()) };
        }
        let stretch = self.cut..self.cut + staging.piece_bytes(errand.collective);
        self.cut = stretch.end;
        Some(Piece { errand, stretch, slot })
    }

    fn ask(&mut self, executor: &Executor, own: usize) -> Result<()> {
        let longest = &mut self.longest;
        longest[0] = own as u64;
        // The vector is left alone until the call has ended.
        self.extent = Extent::Asked(executor.submit(&Call::allreduce(longest, Op::Max), Mode::Asynchronous)?);
        Ok(())
    }
}

/// If it has, the ticket is given back.
fn has_ended(executor: &Executor, ticket: Option<Ticket>) -> Result<bool> {
    let Some(ticket) = ticket else { return Ok(true) };
    let has_ended = drive(once((executor, Some(ticket))), Until::Polled)?;
    if has_ended {
        executor.release(ticket);
    }
    Ok(has_ended)
}

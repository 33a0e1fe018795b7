//! The same stretch of each block of a call, which is a call of its own on the host.

use super::letter::{Errand, Side};
use super::staging::Slot;
use crate::call::Lengths;
use crate::executor::{Executor, Mode, Ticket};
use crate::{Call, CustomOp, Shape};
use ccl_core::{Collective, Holds, Result};
use ccl_device::gpu::{Porter, Scalar};
use std::ops::Range;
use std::rc::Rc;

pub struct Piece {
    pub errand: Rc<Errand>,
    /// In bytes from the start of each block, and it may pass a block's end.
    pub stretch: Range<usize>,
    /// It has the parts of the blocks, packed.
    pub slot: Slot,
}

impl Piece {
    /// Each block's part: its address on the GPU, its offset in the slot, and its length.
    fn parts(&self, side: &Side) -> impl Iterator<Item = (usize, usize, usize)> {
        side.blocks().scan(0, |end, block| {
            let bytes = block.len().min(self.stretch.end).saturating_sub(self.stretch.start);
            Some((block.start + self.stretch.start, std::mem::replace(end, *end + bytes), bytes))
        })
    }

    /// # Safety
    /// The errand's kernel must be waiting, and the slot must be this piece's.
    pub unsafe fn fetch(&self, porter: &mut Porter) {
        let Self { errand, slot, .. } = self;
        // SAFETY: the errand's buffers are valid while its kernel runs, and the parts fit the slot.
        let mut copy = |to: usize, from: usize, bytes| unsafe { porter.copy(to as _, from as _, bytes) };
        self.parts(&errand.input).for_each(|(from, offset, bytes)| copy(slot.input + offset, from, bytes));
        if let Some(Scalar::At(from)) = errand.scalar {
            copy(slot.scalar, from, errand.data_type.size());
        }
    }

    /// Returns a ticket unless it has ended.
    ///
    /// # Safety
    /// It must have been fetched, and must keep its slot until it has ended or the executor has failed.
    pub unsafe fn start(&self, executor: &Executor) -> Result<Option<Ticket>> {
        let Errand { collective, data_type, op, scalar, root, ref input, ref output } = *self.errand;
        let width = data_type.size();
        let [send_counts, recv_counts] =
            [input, output].map(|side| Vec::from_iter(self.parts(side).map(|(.., bytes)| bytes / width)));
        let counts = if input.holds == Holds::OneBlock || recv_counts.is_empty() {
            &send_counts
        } else {
            &recv_counts
        };
        let count = counts.first().copied().unwrap_or(0);
        let (send_counts, recv_counts) = (&send_counts, &recv_counts);
        let shape = Shape { collective, data_type, op, root, count, send_counts, recv_counts };
        let recv = if self.is_kept() { self.slot.input } else { self.slot.output };
        // SAFETY: the slot holds the parts that were counted.
        let mut call = unsafe { Call::from_raw(shape, self.slot.input as _, recv as _) };
        let whole = self.errand.longest() / width;
        if !collective.is_uneven() && whole != count {
            call.lengths = Lengths::PieceOf(whole);
        }
        let custom = scalar.map(|scalar| match scalar {
            Scalar::Given(bits) => CustomOp::premul_sum_bytes(data_type, &bits.to_le_bytes()[..width]),
            // SAFETY: it has been fetched.
            Scalar::At(_) => Ok(unsafe { CustomOp::premul_sum_at(data_type, self.slot.scalar as _) }),
        });
        let custom = custom.transpose()?;
        call.custom = custom.as_ref();
        executor.submit(&call, Mode::Asynchronous)
    }

    /// Whether its output is its input, as on the root of a broadcast.
    fn is_kept(&self) -> bool {
        self.errand.collective == Collective::Broadcast && self.errand.input.holds == Holds::OneBlock
    }

    /// # Safety
    /// As for [`fetch`](Self::fetch), and it must have succeeded.
    pub unsafe fn store(&self, porter: &mut Porter) {
        let Self { errand, slot, .. } = self;
        let from = match self.is_kept() {
            true if errand.input.base == errand.output.base => return,
            true => slot.input,
            false => slot.output,
        };
        for (to, offset, bytes) in self.parts(&errand.output) {
            // SAFETY: as in `fetch`.
            unsafe { porter.copy(to as _, (from + offset) as _, bytes) };
        }
    }
}

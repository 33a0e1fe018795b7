//! A call that has been checked against a communicator, with its buffers measured.

mod check;

use crate::CustomOp;
use crate::reduction::{Definition, Rule};
use crate::trace::Entry;
use ccl_core::plan::Variant;
use ccl_core::schedule::Place;
use ccl_core::{Algorithm, Collective, DataType, Op, Rank, Signature};
use ccl_device::gpu::Scalar;
use std::ptr::NonNull;

/// Everything about a call that is needed to run it. It borrows only the buffers.
pub struct Job {
    pub collective: Collective,
    pub data_type: DataType,
    /// The bytes in an element of its buffers.
    pub width: usize,
    /// The sum, where there is a custom operation.
    pub op: Op,
    pub custom: Option<CustomOp>,
    /// The root or peer, and 0 where there is none.
    pub root: Rank,
    pub tag: u32,
    /// The count that all ranks agree on, and 0 in an uneven collective.
    pub count: usize,
    /// The same, unless it is a piece of a longer call.
    pub whole_count: usize,
    pub input: Region,
    pub output: Region,
    pub in_place: bool,
    /// Whether it was given lists of addresses.
    pub is_listed: bool,
    /// Whether it is only the barrier before MPI runs the call.
    pub is_direct: bool,
    pub trace: Option<Box<Entry>>,
}

// SAFETY: its buffers stay borrowed until it has finished, whichever thread sees to that.
unsafe impl Send for Job {}

/// A buffer, cut into blocks. Positions and lengths are in elements.
pub struct Region {
    pub base: *mut u8,
    pub total: usize,
    /// The length of equal blocks, of which the last ones may be cut short.
    pub block: usize,
    /// Where uneven blocks start, and where the last one ends. Empty for equal blocks.
    pub starts: Vec<usize>,
    /// The caller's list of the blocks' addresses, if they lie apart. `base` is then null.
    pub list: Option<NonNull<*mut u8>>,
}

impl Region {
    /// Where a block starts, and its length.
    #[inline]
    pub fn span(&self, block: usize) -> (usize, usize) {
        if self.starts.is_empty() {
            let start = (block * self.block).min(self.total);
            (start, self.block.min(self.total - start))
        } else {
            (self.starts[block], self.starts[block + 1] - self.starts[block])
        }
    }
}

impl Job {
    /// Cuts the buffers into `blocks`, if they are one block for the caller and several for the algorithm.
    pub fn divide(&mut self, algorithm: Algorithm, blocks: usize) {
        use {Algorithm::*, Collective::*};
        if !matches!(
            (self.collective, algorithm),
            (Allreduce | Reduce | Broadcast, Blockwise | Ring | DoubleTree)
        ) {
            return;
        }
        // Whole cache lines, so that each block is aligned as well as the buffer is.
        let block = self.count.div_ceil(blocks).next_multiple_of(64);
        (self.input.block, self.output.block) = (block, block);
    }

    #[inline]
    pub fn rule(&self) -> Option<&Rule> {
        self.custom.as_ref().map(|custom| &custom.definition().rule)
    }

    /// That of a pre-multiplied sum.
    pub fn scalar(&self) -> Option<Scalar> {
        self.custom.as_ref()?.definition().scalar
    }

    /// The type in which elements travel and are folded.
    #[inline]
    pub fn wire_type(&self) -> DataType {
        if let Some(&Rule::PremulSum(summed_in, _)) = self.rule() { summed_in } else { self.data_type }
    }

    /// Whether that is wider than the type in its buffers.
    #[inline]
    pub fn is_widened(&self) -> bool {
        self.wire_type() != self.data_type
    }

    #[inline]
    pub fn wire_width(&self) -> usize {
        if self.is_widened() { self.wire_type().size() } else { self.width }
    }

    #[inline]
    pub fn accumulator_width(&self) -> usize {
        if self.custom.is_some() { self.wire_width() } else { self.data_type.accumulator_size(self.op) }
    }

    /// The length of the longer buffer.
    #[inline]
    pub fn larger_bytes(&self) -> usize {
        self.input.total.max(self.output.total) * self.width
    }

    /// Which of its schedule's plans it needs.
    #[inline]
    pub fn variant(&self) -> Variant {
        Variant { in_place: self.in_place, widens: self.accumulator_width() > self.wire_width() }
    }

    /// The addresses of the input and the output.
    #[inline]
    pub fn bases(&self) -> [*mut u8; 2] {
        [self.input.base, self.output.base]
    }

    /// Where a block starts in the input or output, in bytes, and its length in elements.
    #[inline]
    pub fn block(&self, place: Place) -> (usize, usize) {
        let (start, length) = match place {
            Place::Input(block) => self.input.span(block),
            Place::Output(block) => self.output.span(block),
            Place::Empty => (0, 0),
            _ => unreachable!("scratch and peers are not the caller's blocks"),
        };
        (start * self.width, length)
    }

    /// The address of a block of input or output.
    #[inline]
    pub fn address(&self, place: Place) -> *mut u8 {
        let region = if let Place::Output(_) = place { &self.output } else { &self.input };
        match (region.list, place) {
            // SAFETY: the list has an address for each block, and stays borrowed as the buffers do.
            (Some(list), Place::Input(block) | Place::Output(block)) => unsafe { list.add(block).read() },
            _ => region.base.wrapping_add(self.block(place).0),
        }
    }

    /// What all ranks must agree on.
    pub fn signature(&self, algorithm: Algorithm) -> Signature {
        let plain = Signature::new(self.collective, self.data_type, self.op, algorithm, self.root)
            .with_count(self.whole_count);
        match self.custom.as_ref().map(CustomOp::definition) {
            None => plain,
            Some(Definition { rule: Rule::PremulSum(..), .. }) => plain.with_premul_sum(),
            Some(&Definition { bitwise: Some(op), .. }) => plain.with_bitwise(op),
            Some(_) => plain.with_function(self.width as u16),
        }
    }

    /// What the two ends of a transfer of `length` elements must agree on, given the call's signature.
    #[inline]
    pub fn signature_of(&self, call: Signature, length: usize) -> Signature {
        if self.collective.is_uneven() { call.with_count(length) } else { call }
    }
}

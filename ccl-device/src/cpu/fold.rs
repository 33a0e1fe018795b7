//! The loop that folds, and the handle that runs one instance of it.

use std::ops::Range;

use super::float_mode;
use super::format::Format;
use super::operation::Operation;
use super::register::Register;
use super::targets::{AHEAD, LINE, Targets};
use branches::prefetch_read_data;

/// An instance of [`fold`], compiled for one instruction set.
pub type Kernel = unsafe fn(sources: &[*const u8], to: &Targets, range: Range<usize>, ranks: usize);

/// From this many elements on, aligning the stores gains more than a second call of the kernel costs.
const WORTH_ALIGNING: usize = 1024;

/// An entry of the table of kernels.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub(super) kernel: Kernel,
    pub(super) result_size: u8,
    pub(super) is_float: bool,
}

/// The kernel for one data type, operation and stage.
///
/// The thread is in the default floating-point mode while this exists. Reading the mode takes as long as a
/// short fold, and so can be done while the sources are still on their way.
pub struct Fold {
    entry: Entry,
    _mode: Option<float_mode::Restore>,
}

impl Fold {
    #[inline]
    pub(super) fn new(entry: Entry) -> Self {
        Self { entry, _mode: entry.is_float.then(float_mode::use_default) }
    }

    /// Folds `count` elements of the sources from left to right, and stores the result in the targets.
    ///
    /// An average that this stage finishes is divided by `ranks`. Pointers need no alignment.
    ///
    /// # Safety
    ///
    /// There must be at least one source and one rank. Unless `count` is 0, each source must be readable and
    /// each target writable for `count` elements or accumulators, as the stage says. A target may be the very
    /// same range as a source, but must not otherwise overlap a source or the other target.
    #[inline]
    pub unsafe fn run(&self, sources: &[*const u8], to: Targets, count: usize, ranks: usize) {
        debug_assert!(!sources.is_empty() && ranks > 0);
        // SAFETY: the caller vouches for the ranges, and a `Fold` exists only if the CPU has its
        // instructions.
        unsafe {
            if to.stream || count >= WORTH_ALIGNING {
                self.run_aligned(sources, to, count, ranks);
            } else {
                (self.entry.kernel)(sources, &to, 0..count, ranks);
            }
        }
    }

    /// Folds up to the first cache line of `to.main`, then the rest.
    unsafe fn run_aligned(&self, sources: &[*const u8], to: Targets, count: usize, ranks: usize) {
        let (gap, shift) = (to.bytes_before_line(), self.entry.result_size.trailing_zeros());
        let can_align = gap.trailing_zeros() >= shift;
        let (head, to) = if can_align { (count.min(gap >> shift), to) } else { (0, to.cached()) };
        // SAFETY: the two ranges make up the caller's, and only one that starts a cache line is streamed.
        unsafe {
            if head > 0 {
                (self.entry.kernel)(sources, &to.cached(), 0..head, ranks);
            }
            (self.entry.kernel)(sources, &to, head..count, ranks);
        }
        to.fence();
    }
}

/// Folds a range of numbers of format `S` into numbers of format `T`, by operation `O` in registers `R`.
///
/// Whole blocks come first. The rest goes in pieces whose lengths are powers of two, through the same
/// registers and arithmetic. Unlike a masked access, a piece takes part in store forwarding, and stays out of
/// the next cache line, which another core may be writing. Each block or piece is read before it is written,
/// so folding in place is safe.
///
/// # Safety
///
/// As for [`Fold::run`], on a CPU that has `R`. When streaming, the range must start a cache line of
/// `to.main`.
#[inline(always)]
pub unsafe fn fold<R: Register, S: Format<R>, O: Operation<R>, T: Format<R>>(
    sources: &[*const u8],
    to: Targets,
    range: Range<usize>,
    ranks: usize,
) {
    const { assert!(S::LANES == T::LANES && S::LANES.is_power_of_two()) };
    let Some((&first, others)) = sources.split_first() else { return };
    let operation = O::new(ranks);
    let mut cursor = Cursor { read: range.start * size_of::<S>(), written: range.start * size_of::<T>() };
    let mut left = range.len();

    // SAFETY: each step covers no more than the `left` numbers at the cursor, and a piece is at most half a
    // block.
    unsafe {
        // The hottest case gets loops with no test inside. Streaming is bound by memory, and needs none.
        match *others {
            [second] if !to.stream && to.mirror.is_null() => {
                left = cursor.pairs::<R, S, O, T>([first, second], to.main_only(), &operation, left);
            }
            [second] if !to.stream => {
                left = cursor.pairs::<R, S, O, T>([first, second], to.cached(), &operation, left);
            }
            _ => {}
        }
        while left >= S::LANES {
            cursor.prefetch::<R, S>(sources, left, 1);
            cursor.step::<R, S, O, T>(first, others, to, &operation, None);
            left -= S::LANES;
        }
        while left > 0 {
            let piece = 1 << left.ilog2();
            cursor.step::<R, S, O, T>(first, others, to, &operation, Some(piece));
            left ^= piece;
        }
    }
}

/// The offsets in bytes of the next number, in the sources and in the targets.
struct Cursor {
    read: usize,
    written: usize,
}

impl Cursor {
    /// Folds two sources, two blocks at a time. Returns how many of the `left` numbers remain.
    #[inline(always)]
    unsafe fn pairs<R: Register, S: Format<R>, O: Operation<R>, T: Format<R>>(
        &mut self,
        [first, second]: [*const u8; 2],
        to: Targets,
        operation: &O,
        mut left: usize,
    ) -> usize {
        while left >= 2 * S::LANES {
            // SAFETY: the caller vouches for the CPU, and for `left` numbers at the cursor.
            unsafe {
                self.prefetch::<R, S>(&[first, second], left, 2);
                self.step::<R, S, O, T>(first, &[second], to, operation, None);
                self.step::<R, S, O, T>(first, &[second], to, operation, None);
            }
            left -= 2 * S::LANES;
        }
        left
    }

    /// Asks for so many blocks some way ahead, unless that is past the `left` numbers.
    #[inline(always)]
    fn prefetch<R, S: Format<R>>(&self, sources: &[*const u8], left: usize, blocks: usize) {
        let bytes = blocks * S::LANES * size_of::<S>();
        if left * size_of::<S>() >= AHEAD + bytes {
            for source in sources {
                for line in 0..bytes.div_ceil(LINE) {
                    prefetch_read_data::<_, 0>(source.wrapping_add(self.read + AHEAD + line * LINE));
                }
            }
        }
    }

    /// Folds the next block, or only a `piece` of so many numbers, and moves past it.
    #[inline(always)]
    unsafe fn step<R: Register, S: Format<R>, O: Operation<R>, T: Format<R>>(
        &mut self,
        first: *const u8,
        others: &[*const u8],
        to: Targets,
        operation: &O,
        piece: Option<usize>,
    ) {
        let lanes = piece.unwrap_or(S::LANES);
        let (read, written) = (lanes.wrapping_mul(size_of::<S>()), lanes.wrapping_mul(size_of::<T>()));
        // SAFETY: the caller vouches for the CPU, and for `lanes` numbers at the cursor.
        unsafe {
            let [mut low, mut high] = self.load::<R, S>(first, piece);
            for &source in others {
                let next = self.load::<R, S>(source, piece);
                [low, high] = [O::combine(low, next[0]), O::combine(high, next[1])];
            }
            let result = T::narrow([operation.finish(low), operation.finish(high)]);
            match piece {
                None => to.store(self.written, result),
                Some(_) => to.store_piece(self.written, result, written),
            }
        }
        self.read = self.read.wrapping_add(read);
        self.written = self.written.wrapping_add(written);
    }

    #[inline(always)]
    unsafe fn load<R, S: Format<R>>(&self, source: *const u8, piece: Option<usize>) -> [R; 2] {
        let from = source.wrapping_add(self.read);
        // SAFETY: the caller vouches for the CPU, and for the block or piece at the cursor.
        unsafe {
            S::widen(match piece {
                None => S::Block::load(from),
                Some(lanes) => S::Block::load_piece(from, lanes.wrapping_mul(size_of::<S>())),
            })
        }
    }
}

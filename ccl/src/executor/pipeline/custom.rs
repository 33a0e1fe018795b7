//! What a [custom operation](crate::CustomOp) adds to a piece. The plan, and so the order of folding, stays as it is.
//!
//! A user's function takes the place of the fold. A pre-multiplied sum is a plain sum whose inputs are multiplied
//! as they are read. For f16 and bf16 it is a sum of f32, narrowed as it reaches the output.

use super::CacheLine;
use crate::executor::Executor;
use crate::executor::piece::Piece;
use crate::job::Job;
use crate::reduction::{Function, Rule};
use ccl_core::plan::Task;
use ccl_core::schedule::Place;
use ccl_core::{Error, ErrorKind, Op, Result, Stage};
use ccl_device::cpu::{Kernels, Targets};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

/// What a function's slices are aligned to.
const ALIGNMENT: usize = 16;

/// A piece of a job with a custom operation.
pub struct Custom<'a> {
    pub executor: &'a Executor,
    pub job: &'a Job,
    pub task: &'a Task,
    /// The piece's first element within the task, and its number of elements.
    pub at: usize,
    pub count: usize,
}

/// Room for pieces of one length.
struct Benches {
    next: *mut u8,
    stride: usize,
}

impl Benches {
    fn new(memory: &mut Vec<CacheLine>, benches: usize, bytes: usize) -> Self {
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        memory.resize(memory.len().max(benches * lines), CacheLine([0; 64]));
        Self { next: memory.as_mut_ptr().cast(), stride: lines * size_of::<CacheLine>() }
    }

    fn take(&mut self) -> *mut u8 {
        let following = self.next.wrapping_add(self.stride);
        std::mem::replace(&mut self.next, following)
    }
}

impl Custom<'_> {
    /// Replaces the sources and the target by what the piece should use. Returns how many sources are left.
    ///
    /// # Safety
    /// The sources must hold the piece.
    pub unsafe fn prepare(
        &self,
        rule: &Rule,
        sources: &mut [*const u8],
        target: &mut *mut u8,
        memory: &mut Vec<CacheLine>,
    ) -> Result<usize> {
        let is_own = |place: &Place| matches!(place, Place::Input(_) | Place::Output(_));
        let bytes = self.count * self.job.wire_width();
        let mut benches =
            Benches::new(memory, 1 + self.task.sources.iter().filter(|it| is_own(it)).count().max(1), bytes);
        // SAFETY: the caller vouches for the sources, and each bench holds the piece.
        unsafe {
            match rule {
                Rule::Function(_) if sources.len() == 1 => {}
                Rule::Function(function) => {
                    sources[0] = self.apply(function, sources, &mut benches)?;
                    return Ok(1);
                }
                Rule::PremulSum(_, factors) => {
                    for (source, place) in
                        sources.iter_mut().zip(&self.task.sources).filter(|(_, it)| is_own(it))
                    {
                        *source = self.load(
                            *source,
                            matches!(place, Place::Input(_)).then_some(&factors[..]),
                            benches.take(),
                        );
                    }
                    if self.job.is_widened() && self.task.target.as_ref().is_some_and(is_own) {
                        *target = benches.take();
                    }
                }
            }
        }
        Ok(sources.len())
    }

    /// Narrows a piece into `output`, if it was given another target.
    ///
    /// # Safety
    /// The piece must have been written, and `output` must hold it.
    pub unsafe fn finish(&self, piece: &Piece, output: *mut u8) {
        if piece.target != output {
            let narrow = self.kernels().fold(self.job.data_type, Op::Sum, Stage::Last);
            // SAFETY: the caller vouches for both.
            unsafe { narrow.run(&[piece.target], Targets::only(output, false), self.count, 1) };
        }
    }

    fn kernels(&self) -> Kernels {
        self.executor.kernels_for(self.job.data_type)
    }

    /// Where the caller's elements lie as they are summed: widened, and multiplied by any `factors`.
    unsafe fn load(&self, mut from: *const u8, factors: Option<&[u8]>, bench: *mut u8) -> *const u8 {
        let (kernels, width) = (self.kernels(), self.job.wire_width());
        // SAFETY: `from` and the bench hold the piece, and no run is longer than the factors.
        unsafe {
            if self.job.is_widened() {
                kernels.fold(self.job.data_type, Op::Sum, Stage::First).run(
                    &[from],
                    Targets::only(bench, false),
                    self.count,
                    1,
                );
                from = bench;
            }
            let Some(factors) = factors else { return from };
            let multiply = kernels.fold(self.job.wire_type(), Op::Prod, Stage::Whole);
            for offset in (0..self.count * width).step_by(factors.len()) {
                let count = (factors.len() / width).min(self.count - offset / width);
                multiply.run(
                    &[from.add(offset), factors.as_ptr()],
                    Targets::only(bench.add(offset), false),
                    count,
                    1,
                );
            }
        }
        bench
    }

    /// Folds the sources with a function, and returns where the result lies.
    unsafe fn apply(
        &self,
        function: &Function,
        sources: &[*const u8],
        benches: &mut Benches,
    ) -> Result<*const u8> {
        let (result, spare, bytes) = (benches.take(), benches.take(), self.count * self.job.width);
        let offset = self.job.block(self.task.extent).0 + self.at * self.job.width;
        // SAFETY: each source and bench holds the piece, and nothing else points to the benches.
        let fold = || unsafe {
            result.copy_from_nonoverlapping(sources[0], bytes);
            for &(mut source) in &sources[1..] {
                if !source.addr().is_multiple_of(ALIGNMENT) {
                    spare.copy_from_nonoverlapping(source, bytes);
                    source = spare;
                }
                function(
                    slice::from_raw_parts_mut(result, bytes),
                    slice::from_raw_parts(source, bytes),
                    offset,
                );
            }
        };
        if bytes > 0 && catch_unwind(AssertUnwindSafe(fold)).is_err() {
            let message = format_args!("the reduction function of rank {} panicked", self.executor.rank);
            return Err(Error::new(ErrorKind::InvalidUsage, message));
        }
        Ok(result)
    }
}

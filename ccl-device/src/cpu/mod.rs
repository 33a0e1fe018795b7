//! Folds and copies on the CPU, with the same bits on every instruction set.
//!
//! There is one loop that folds (`fold`) and one that copies (`copy`). They are generic over a `register`,
//! the `operation` on its lanes, and the `format` of numbers in memory. Each file in `isa` supplies those for
//! one instruction set, and `table` picks an instance for each data type, operation and stage.

mod byte_float;
mod copy;
mod float_mode;
mod fold;
mod format;
mod integer_average;
mod isa;
mod operation;
mod register;
mod table;
mod targets;

use std::fmt;

use ccl_core::{DataType, Instructions, Op, Stage};

pub use fold::Fold;
pub use targets::Targets;

/// The kernels of an instruction set that this CPU has. Displays as the set's name.
#[derive(Clone, Copy)]
pub struct Kernels(&'static isa::InstructionSet);

impl Kernels {
    /// The fastest kernels that this CPU can run.
    pub fn best() -> Self {
        Self::up_to(None)
    }

    /// The fastest that use nothing newer than `newest`, if that is given.
    pub fn up_to(newest: Option<Instructions>) -> Self {
        let is_allowed = |set: &&isa::InstructionSet| newest.is_none_or(|newest| set.level <= newest);
        Self(isa::detected().find(is_allowed).unwrap_or(&isa::PORTABLE))
    }

    /// All the kernels that this CPU can run, best first.
    pub fn available() -> Vec<Self> {
        isa::detected().map(Self).collect()
    }

    /// Looks up the kernel for one stage of a reduction.
    #[inline]
    pub fn fold(self, data_type: DataType, op: Op, stage: Stage) -> Fold {
        Fold::new(self.0.folds.get(data_type, op, stage))
    }

    /// Copies `bytes` bytes to the targets, in one pass over the source.
    ///
    /// # Safety
    ///
    /// Unless `bytes` is 0, `source` must be readable and the targets writable for `bytes` bytes, and none of
    /// them may overlap.
    #[inline]
    pub unsafe fn copy(self, source: *const u8, to: Targets, bytes: usize) {
        // SAFETY: the caller vouches for the ranges, and `self` exists only if the CPU has its instructions.
        unsafe {
            if bytes <= copy::SHORT {
                copy::short(source, to, bytes);
            } else if to.mirror.is_null() && !to.stream {
                source.copy_to_nonoverlapping(to.main, bytes);
            } else {
                (self.0.copy)(source, &to, bytes);
            }
        }
    }

    /// Whether [`stage`](Self::stage) of so many bytes takes over cache lines without first fetching them.
    #[inline]
    pub fn stages_without_fetching(self, bytes: usize) -> bool {
        bytes >= copy::STRING_MOVE_FROM && copy::has_string_move()
    }

    /// Copies to memory that another core may have read last.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    #[inline]
    pub unsafe fn stage(self, source: *const u8, to: *mut u8, bytes: usize) {
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if self.stages_without_fetching(bytes) {
                return copy::string_move(source, to, bytes);
            }
            self.copy(source, Targets { main: to, mirror: std::ptr::null_mut(), stream: false }, bytes);
        }
    }
}

impl PartialEq for Kernels {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Kernels {}

impl fmt::Display for Kernels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.0.name)
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Kernels").field(&self.0.name).finish()
    }
}

//! The instruction sets, and which of them this CPU has.

use std::ops::Range;

use super::format::Format;
use super::operation::Operation;
use super::register::Register;
use super::table::Table;
use super::{Targets, copy};

/// Declares a type whose kernels may use the given CPU features.
macro_rules! compiled {
    ($name:ident $(, $features:literal)?) => {
        pub struct $name;

        impl $crate::cpu::isa::Compiled for $name {
            $(#[target_feature(enable = $features)])?
            unsafe fn fold<R, S, O, T>(
                sources: &[*const u8],
                to: &$crate::cpu::Targets,
                range: std::ops::Range<usize>,
                ranks: usize,
            ) where
                R: $crate::cpu::register::Register,
                S: $crate::cpu::format::Format<R>,
                O: $crate::cpu::operation::Operation<R>,
                T: $crate::cpu::format::Format<R>,
            {
                // SAFETY: the caller's promise.
                unsafe { $crate::cpu::fold::fold::<R, S, O, T>(sources, *to, range, ranks) }
            }

            $(#[target_feature(enable = $features)])?
            unsafe fn copy<L>(source: *const u8, to: &$crate::cpu::Targets, bytes: usize)
            where
                L: $crate::cpu::register::Register,
            {
                // SAFETY: the caller's promise.
                unsafe { $crate::cpu::copy::long::<L>(source, *to, bytes) }
            }
        }
    };
}

/// Defines inline functions that may use the given CPU features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! helpers {
    ($features:literal; $($function:item)*) => {$(
        #[inline]
        #[target_feature(enable = $features)]
        $function
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod avx512_bf16;
#[cfg(target_arch = "x86_64")]
mod avx512_fp16;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

pub use portable::{PORTABLE, Portable};

/// Marks a branch as rare, so that it stays a branch and lies outside the loop.
#[cfg(target_arch = "x86_64")]
#[cold]
#[inline]
fn rarely() {}

/// The generic loops, inlined into functions that may use one set of CPU features.
pub trait Compiled {
    /// See [`super::fold::fold`].
    unsafe fn fold<R: Register, S: Format<R>, O: Operation<R>, T: Format<R>>(
        sources: &[*const u8],
        to: &Targets,
        range: Range<usize>,
        ranks: usize,
    );

    /// See [`copy::long`].
    unsafe fn copy<L: Register>(source: *const u8, to: &Targets, bytes: usize);
}

/// An instruction set's kernels. They may run only where `is_present` says so.
pub struct InstructionSet {
    pub name: &'static str,
    pub level: ccl_core::Instructions,
    is_present: fn() -> bool,
    pub folds: Table,
    pub copy: copy::Kernel,
}

static BEST_FIRST: &[&InstructionSet] = &[
    #[cfg(target_arch = "x86_64")]
    &avx512_fp16::AVX512_FP16,
    #[cfg(target_arch = "x86_64")]
    &avx512_bf16::AVX512_BF16,
    #[cfg(target_arch = "x86_64")]
    &avx512::AVX512,
    #[cfg(target_arch = "x86_64")]
    &avx2::AVX2,
    #[cfg(target_arch = "aarch64")]
    &neon::NEON,
    &PORTABLE,
];

/// The instruction sets that this CPU has, best first.
pub fn detected() -> impl Iterator<Item = &'static InstructionSet> {
    BEST_FIRST.iter().copied().filter(|set| (set.is_present)())
}

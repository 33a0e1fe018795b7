//! AVX-512 with the instruction that rounds to `bf16`.
//!
//! The dot product of this extension is of no use here: it flushes subnormals, whatever the mode.

use std::arch::x86_64::*;

use bytemuck::cast;
use ccl_core::DataType;
use half::bf16;

use super::avx512::{self, Avx512};
use super::{Compiled, InstructionSet};
use crate::cpu::format::Format;
use crate::cpu::table::{self, Table};

compiled!(Avx512Bf16, "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16");

pub const FOLDS: Table =
    avx512::FOLDS.with_row(DataType::Bf16, table::floats::<Avx512Bf16, __m512i, NativeBf16, f32>());

pub static AVX512_BF16: InstructionSet =
    InstructionSet { name: "avx512-bf16", is_present, folds: FOLDS, copy: Avx512::copy::<__m512i> };

pub fn is_present() -> bool {
    avx512::is_present() && is_x86_feature_detected!("avx512bf16")
}

/// A `bf16` that the CPU rounds.
#[repr(transparent)]
struct NativeBf16(bf16);

impl Format<__m512i> for NativeBf16 {
    type Block = __m512i;

    #[inline(always)]
    unsafe fn widen(block: __m512i) -> [__m512i; 2] {
        // SAFETY: the caller's CPU has AVX-512.
        unsafe { bf16::widen(block) }
    }

    /// The instruction flushes subnormals and keeps a NaN's payload, so a block with either is rounded without it.
    #[inline(always)]
    unsafe fn narrow(accumulators: [__m512i; 2]) -> __m512i {
        const QUIET_NAN: i32 = 0x01;
        const SUBNORMAL: i32 = 0x20;
        const SIGNALLING_NAN: i32 = 0x80;
        const AWKWARD: i32 = QUIET_NAN | SUBNORMAL | SIGNALLING_NAN;

        let [low, high] = [cast(accumulators[0]), cast(accumulators[1])];
        // SAFETY: this format is used only in kernels for CPUs with AVX-512 and its BF16 extension.
        unsafe {
            if _mm512_fpclass_ps_mask::<AWKWARD>(low) | _mm512_fpclass_ps_mask::<AWKWARD>(high) == 0 {
                cast(_mm512_cvtne2ps_pbh(high, low))
            } else {
                bf16::narrow(accumulators)
            }
        }
    }
}

//! AVX-512 with the instruction that rounds to `bf16`.
//!
//! The dot product of this extension is of no use here: it flushes subnormals, whatever the mode. The
//! conversion of two registers at once is barely faster than two of one, and fails under emulation, so it too
//! is left out.

use std::arch::x86_64::*;

use bytemuck::cast;
use ccl_core::DataType;
use half::bf16;

use super::avx512::{self, Avx512};
use super::{Compiled, InstructionSet};
use crate::cpu::format::{Format, Interleaved};
use crate::cpu::table::{self, Table};

compiled!(Avx512Bf16, "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16");

pub const FOLDS: Table = avx512::FOLDS
    .with_row(DataType::Bf16, table::floats::<Avx512Bf16, __m512i, NativeBf16, f32>())
    .with_whole::<Avx512Bf16, __m512i, Interleaved<NativeBf16>>(DataType::Bf16);

pub static AVX512_BF16: InstructionSet = InstructionSet {
    name: "avx512-bf16",
    level: ccl_core::Instructions::Avx512bf,
    is_present,
    folds: FOLDS,
    copy: Avx512::copy::<__m512i>,
};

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

    #[inline(always)]
    unsafe fn narrow(accumulators: [__m512i; 2]) -> __m512i {
        // SAFETY: this format is used only in kernels for CPUs with the BF16 extension.
        unsafe {
            match round(accumulators) {
                Some([low, high]) => _mm512_inserti64x4::<1>(low, _mm512_castsi512_si256(high)),
                None => bf16::narrow(accumulators),
            }
        }
    }
}

impl Format<__m512i> for Interleaved<NativeBf16> {
    type Block = __m512i;

    #[inline(always)]
    unsafe fn widen(block: __m512i) -> [__m512i; 2] {
        // SAFETY: the caller's CPU has AVX-512.
        unsafe { Interleaved::<bf16>::widen(block) }
    }

    #[inline(always)]
    unsafe fn narrow(accumulators: [__m512i; 2]) -> __m512i {
        const ALTERNATING: [u16; 32] = [
            0, 32, 1, 33, 2, 34, 3, 35, 4, 36, 5, 37, 6, 38, 7, 39, 8, 40, 9, 41, 10, 42, 11, 43, 12, 44, 13,
            45, 14, 46, 15, 47,
        ];
        // SAFETY: this format is used only in kernels for CPUs with the BF16 extension.
        unsafe {
            match round(accumulators) {
                Some([even, odd]) => _mm512_permutex2var_epi16(even, cast(ALTERNATING), odd),
                None => Interleaved::<bf16>::narrow(accumulators),
            }
        }
    }
}

/// Rounds each register into its own low half. Declines a block that holds a subnormal, which the instruction
/// would flush, or a NaN, whose payload it would keep.
#[inline]
#[target_feature(enable = "avx512dq,avx512bf16")]
fn round([low, high]: [__m512i; 2]) -> Option<[__m512i; 2]> {
    const QUIET_NAN: i32 = 0x01;
    const SUBNORMAL: i32 = 0x20;
    const SIGNALLING_NAN: i32 = 0x80;
    const AWKWARD: i32 = QUIET_NAN | SUBNORMAL | SIGNALLING_NAN;

    let (low, high) = (cast(low), cast(high));
    let awkward = _mm512_fpclass_ps_mask::<AWKWARD>(low) | _mm512_fpclass_ps_mask::<AWKWARD>(high);
    if awkward != 0 {
        super::rarely();
        return None;
    }
    let convert = |lanes| _mm512_castsi256_si512(cast(_mm512_cvtneps_pbh(lanes)));
    Some([convert(low), convert(high)])
}

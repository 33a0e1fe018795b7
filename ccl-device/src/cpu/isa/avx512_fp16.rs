//! AVX-512 with arithmetic in `f16`.
//!
//! That arithmetic rounds at every step, so it serves only a whole sum or product of two sources. There it
//! gives the bits of the way through `f32`, whose 24 digits are the 2 × 11 + 2 that make rounding twice
//! harmless.

use std::arch::x86_64::*;
use std::ops::Range;

use ccl_core::{DataType, Op, Stage};
use half::f16;

use super::avx512::Avx512;
use super::{Compiled, InstructionSet, avx512_bf16};
use crate::cpu::Targets;
use crate::cpu::format::Format;
use crate::cpu::operation::{Operation, Prod, Sum};

compiled!(Avx512Fp16, "avx512f,avx512bw,avx512dq,avx512vl,avx512fp16");

pub static AVX512_FP16: InstructionSet = InstructionSet {
    name: "avx512-fp16",
    level: ccl_core::Instructions::Avx512fp16,
    is_present: || avx512_bf16::is_present() && is_x86_feature_detected!("avx512fp16"),
    folds: avx512_bf16::FOLDS
        .with(DataType::F16, Op::Sum, Stage::Whole, by_sources::<NativeSum, Sum<f32>>)
        .with(DataType::F16, Op::Prod, Stage::Whole, by_sources::<NativeProd, Prod<f32>>),
    copy: Avx512::copy::<__m512i>,
};

unsafe fn by_sources<Native: Operation<__m512i>, Widened: Operation<__m512i>>(
    sources: &[*const u8],
    to: &Targets,
    range: Range<usize>,
    ranks: usize,
) {
    // SAFETY: the caller's promise, which holds for either kernel.
    unsafe {
        if sources.len() == 2 {
            Avx512Fp16::fold::<__m512i, NativeF16, Native, NativeF16>(sources, to, range, ranks);
        } else {
            Avx512::fold::<__m512i, f16, Widened, f16>(sources, to, range, ranks);
        }
    }
}

/// An `f16` that is its own accumulator.
#[repr(transparent)]
struct NativeF16(f16);

impl Format<__m512i> for NativeF16 {
    type Block = [__m512i; 2];

    #[inline(always)]
    unsafe fn widen(block: [__m512i; 2]) -> [__m512i; 2] {
        block
    }

    #[inline]
    #[target_feature(enable = "avx512fp16")]
    unsafe fn narrow([low, high]: [__m512i; 2]) -> [__m512i; 2] {
        let canonical = |bits| {
            let lanes = _mm512_castsi512_ph(bits);
            _mm512_mask_set1_epi16(bits, _mm512_cmp_ph_mask::<_CMP_UNORD_Q>(lanes, lanes), 0x7e00)
        };
        [canonical(low), canonical(high)]
    }
}

macro_rules! native_operations {
    ($($name:ident: $instruction:ident),*) => {$(
        struct $name;

        impl Operation<__m512i> for $name {
            #[inline(always)]
            fn new(_ranks: usize) -> Self {
                Self
            }

            #[inline]
            #[target_feature(enable = "avx512fp16")]
            unsafe fn combine(left: __m512i, right: __m512i) -> __m512i {
                _mm512_castph_si512($instruction(_mm512_castsi512_ph(left), _mm512_castsi512_ph(right)))
            }
        }
    )*};
}
native_operations!(NativeSum: _mm512_add_ph, NativeProd: _mm512_mul_ph);

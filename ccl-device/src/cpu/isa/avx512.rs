//! AVX-512 as Skylake has it: 64-byte registers. The arithmetic is explained in [`super::avx2`].

use std::arch::x86_64::*;

use bytemuck::cast;
use ccl_core::DataType;
use half::{bf16, f16};

use super::{Compiled, InstructionSet, avx2};
use crate::cpu::byte_float::byte_floats;
use crate::cpu::format::{Format, Interleaved};
use crate::cpu::register::{NAN_F32, NAN_F64, Register, float_lanes, lanes};
use crate::cpu::table::Table;

compiled!(Avx512, "avx512f,avx512bw,avx512dq,avx512vl");

pub const FOLDS: Table =
    Table::new::<Avx512, __m512i>().with_whole::<Avx512, __m512i, Interleaved<bf16>>(DataType::Bf16);

pub static AVX512: InstructionSet = InstructionSet {
    name: "avx512",
    level: ccl_core::Instructions::Avx512f,
    is_present,
    folds: FOLDS,
    copy: Avx512::copy::<__m512i>,
};

pub fn is_present() -> bool {
    avx2::is_present()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

byte_floats!(__m512i, __m256i);

impl Register for __m512i {
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for the CPU, the bytes and their alignment.
        unsafe { _mm512_stream_si512(to.cast(), self) }
    }

    #[inline(always)]
    unsafe fn load_piece(from: *const u8, bytes: usize) -> Self {
        // SAFETY: a piece that is not the whole register fits in half of it.
        unsafe {
            if bytes >= 64 {
                Self::load(from)
            } else {
                _mm512_zextsi256_si512(__m256i::load_piece(from, bytes))
            }
        }
    }

    #[inline(always)]
    unsafe fn store_piece(self, to: *mut u8, bytes: usize) {
        // SAFETY: a piece that is not the whole register fits in half of it.
        unsafe {
            if bytes >= 64 { self.store(to) } else { _mm512_castsi512_si256(self).store_piece(to, bytes) }
        }
    }
}

lanes! { __m512i, "avx512bw,avx512dq";
    i8: _mm512_add_epi8, mul_8, _mm512_min_epi8, _mm512_max_epi8;
    u8: _mm512_add_epi8, mul_8, _mm512_min_epu8, _mm512_max_epu8;
    i16: _mm512_add_epi16, _mm512_mullo_epi16, _mm512_min_epi16, _mm512_max_epi16;
    u16: _mm512_add_epi16, _mm512_mullo_epi16, _mm512_min_epu16, _mm512_max_epu16;
    i32: _mm512_add_epi32, _mm512_mullo_epi32, _mm512_min_epi32, _mm512_max_epi32;
    u32: _mm512_add_epi32, _mm512_mullo_epi32, _mm512_min_epu32, _mm512_max_epu32;
    i64: _mm512_add_epi64, _mm512_mullo_epi64, _mm512_min_epi64, _mm512_max_epi64;
    u64: _mm512_add_epi64, _mm512_mullo_epi64, _mm512_min_epu64, _mm512_max_epu64;
    f32: _mm512_add_ps, _mm512_mul_ps, min_f32, max_f32;
    f64: _mm512_add_pd, _mm512_mul_pd, min_f64, max_f64;
}

float_lanes! { __m512i, "avx512bw,avx512dq";
    f32: _mm512_set1_ps, _mm512_div_ps, canonical_f32;
    f64: _mm512_set1_pd, _mm512_div_pd, canonical_f64;
}

helpers! { "avx512bw,avx512dq";
    fn mul_8(a: __m512i, b: __m512i) -> __m512i {
        let even_bytes = _mm512_set1_epi16(0xff);
        let even = _mm512_and_si512(even_bytes, _mm512_mullo_epi16(a, b));
        let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(a), _mm512_andnot_si512(even_bytes, b));
        _mm512_or_si512(even, odd)
    }

    fn min_f32(a: __m512, b: __m512) -> __m512 {
        _mm512_or_ps(_mm512_min_ps(a, b), _mm512_min_ps(b, a))
    }

    fn min_f64(a: __m512d, b: __m512d) -> __m512d {
        _mm512_or_pd(_mm512_min_pd(a, b), _mm512_min_pd(b, a))
    }

    fn max_f32(a: __m512, b: __m512) -> __m512 {
        let numbers = _mm512_cmp_ps_mask::<_CMP_ORD_Q>(a, b);
        _mm512_mask_and_ps(_mm512_set1_ps(NAN_F32), numbers, _mm512_max_ps(a, b), _mm512_max_ps(b, a))
    }

    fn max_f64(a: __m512d, b: __m512d) -> __m512d {
        let numbers = _mm512_cmp_pd_mask::<_CMP_ORD_Q>(a, b);
        _mm512_mask_and_pd(_mm512_set1_pd(NAN_F64), numbers, _mm512_max_pd(a, b), _mm512_max_pd(b, a))
    }

    fn canonical_f32(a: __m512) -> __m512 {
        _mm512_mask_mov_ps(a, _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a), _mm512_set1_ps(NAN_F32))
    }

    fn canonical_f64(a: __m512d) -> __m512d {
        _mm512_mask_mov_pd(a, _mm512_cmp_pd_mask::<_CMP_UNORD_Q>(a, a), _mm512_set1_pd(NAN_F64))
    }

    /// Leaves a `bf16` in the high half of each lane. Adding half a step carries at a tie; a hair less
    /// doesn't.
    fn round_to_bf16(a: __m512i) -> __m512i {
        let bits = cast(canonical_f32(cast(a)));
        let odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x1_0000));
        let ties_down = _mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff));
        _mm512_mask_add_epi32(ties_down, odd, bits, _mm512_set1_epi32(0x8000))
    }
}

impl Format<__m512i> for f16 {
    type Block = __m512i;

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn widen(block: __m512i) -> [__m512i; 2] {
        let (low, high) = (_mm512_castsi512_si256(block), _mm512_extracti64x4_epi64::<1>(block));
        [cast(_mm512_cvtph_ps(low)), cast(_mm512_cvtph_ps(high))]
    }

    #[inline]
    #[target_feature(enable = "avx512bw,avx512dq")]
    unsafe fn narrow([low, high]: [__m512i; 2]) -> __m512i {
        let round = |lanes| _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(canonical_f32(cast(lanes)));
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(round(low)), round(high))
    }
}

const ODD_WORDS: __mmask32 = 0xaaaa_aaaa;

impl Format<__m512i> for Interleaved<bf16> {
    type Block = __m512i;

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn widen(block: __m512i) -> [__m512i; 2] {
        [_mm512_slli_epi32::<16>(block), _mm512_and_si512(block, _mm512_set1_epi32(!0xffff))]
    }

    #[inline]
    #[target_feature(enable = "avx512bw,avx512dq")]
    unsafe fn narrow([even, odd]: [__m512i; 2]) -> __m512i {
        _mm512_mask_blend_epi16(ODD_WORDS, _mm512_srli_epi32::<16>(round_to_bf16(even)), round_to_bf16(odd))
    }
}

impl Format<__m512i> for bf16 {
    type Block = __m512i;

    #[inline]
    #[target_feature(enable = "avx512bw")]
    unsafe fn widen(block: __m512i) -> [__m512i; 2] {
        let spread = |indices| _mm512_maskz_permutexvar_epi16(ODD_WORDS, cast(indices), block);
        [spread(const { word_indices(0, 1, 2) }), spread(const { word_indices(16, 1, 2) })]
    }

    #[inline]
    #[target_feature(enable = "avx512bw,avx512dq")]
    unsafe fn narrow([low, high]: [__m512i; 2]) -> __m512i {
        let high_halves = cast(const { word_indices(1, 2, 1) });
        _mm512_permutex2var_epi16(round_to_bf16(low), high_halves, round_to_bf16(high))
    }
}

/// Indices for a permutation of 16-bit words: from `first`, rising by `step`, each `repeats` times.
const fn word_indices(first: usize, step: usize, repeats: usize) -> [u16; 32] {
    let mut indices = [0; 32];
    let mut word = 0;
    while word < indices.len() {
        indices[word] = (first + word / repeats * step) as u16;
        word += 1;
    }
    indices
}

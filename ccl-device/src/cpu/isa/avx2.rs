//! AVX2 with F16C: 32-byte registers.

use std::arch::x86_64::*;

use bytemuck::cast;
use ccl_core::DataType;
use half::{bf16, f16};

use super::{Compiled, InstructionSet};
use crate::cpu::byte_float::byte_floats;
use crate::cpu::format::{Format, Interleaved};
use crate::cpu::register::{NAN_F32, NAN_F64, Register, float_lanes, lanes};
use crate::cpu::table::Table;

compiled!(Avx2, "avx2,f16c");

pub static AVX2: InstructionSet = InstructionSet {
    name: "avx2",
    level: ccl_core::Instructions::F16c,
    is_present,
    folds: Table::new::<Avx2, __m256i>().with_whole::<Avx2, __m256i, Interleaved<bf16>>(DataType::Bf16),
    copy: Avx2::copy::<[__m256i; 2]>,
};

pub fn is_present() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
}

byte_floats!(__m256i, u128);

impl Register for __m256i {
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for the CPU, the bytes and their alignment.
        unsafe { _mm256_stream_si256(to.cast(), self) }
    }

    #[inline(always)]
    unsafe fn load_piece(from: *const u8, bytes: usize) -> Self {
        // SAFETY: each arm reads `bytes` bytes; the caller vouches for them and for the CPU.
        unsafe {
            _mm256_zextsi128_si256(match bytes {
                32.. => return Self::load(from),
                16.. => _mm_loadu_si128(from.cast()),
                8.. => _mm_cvtsi64_si128(i64::load(from)),
                4.. => _mm_cvtsi32_si128(i32::load(from)),
                2.. => _mm_cvtsi32_si128(u16::load(from).into()),
                _ => _mm_cvtsi32_si128(u8::load(from).into()),
            })
        }
    }

    #[inline(always)]
    unsafe fn store_piece(self, to: *mut u8, bytes: usize) {
        // SAFETY: each arm writes `bytes` bytes; the caller vouches for them and for the CPU.
        unsafe {
            let low = _mm256_castsi256_si128(self);
            match bytes {
                32.. => self.store(to),
                16.. => _mm_storeu_si128(to.cast(), low),
                8.. => _mm_cvtsi128_si64(low).store(to),
                4.. => _mm_cvtsi128_si32(low).store(to),
                2.. => (_mm_cvtsi128_si32(low) as u16).store(to),
                _ => (_mm_cvtsi128_si32(low) as u8).store(to),
            }
        }
    }
}

lanes! { __m256i, "avx2";
    i8: _mm256_add_epi8, mul_8, _mm256_min_epi8, _mm256_max_epi8;
    u8: _mm256_add_epi8, mul_8, _mm256_min_epu8, _mm256_max_epu8;
    i16: _mm256_add_epi16, _mm256_mullo_epi16, _mm256_min_epi16, _mm256_max_epi16;
    u16: _mm256_add_epi16, _mm256_mullo_epi16, _mm256_min_epu16, _mm256_max_epu16;
    i32: _mm256_add_epi32, _mm256_mullo_epi32, _mm256_min_epi32, _mm256_max_epi32;
    u32: _mm256_add_epi32, _mm256_mullo_epi32, _mm256_min_epu32, _mm256_max_epu32;
    i64: _mm256_add_epi64, mul_64, min_64::<0>, max_64::<0>;
    u64: _mm256_add_epi64, mul_64, min_64::<{ i64::MIN }>, max_64::<{ i64::MIN }>;
    f32: _mm256_add_ps, _mm256_mul_ps, min_f32, max_f32;
    f64: _mm256_add_pd, _mm256_mul_pd, min_f64, max_f64;
}

float_lanes! { __m256i, "avx2";
    f32: _mm256_set1_ps, _mm256_div_ps, canonical_f32;
    f64: _mm256_set1_pd, _mm256_div_pd, canonical_f64;
}

helpers! { "avx2";
    /// Multiplies the even and the odd bytes apart, as 16-bit lanes.
    fn mul_8(a: __m256i, b: __m256i) -> __m256i {
        let even_bytes = _mm256_set1_epi16(0xff);
        let even = _mm256_and_si256(even_bytes, _mm256_mullo_epi16(a, b));
        let odd = _mm256_mullo_epi16(_mm256_srli_epi16::<8>(a), _mm256_andnot_si256(even_bytes, b));
        _mm256_or_si256(even, odd)
    }

    /// Long multiplication in 32-bit digits.
    fn mul_64(a: __m256i, b: __m256i) -> __m256i {
        let (a_high, b_high) = (_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
        let cross = _mm256_add_epi64(_mm256_mul_epu32(a_high, b), _mm256_mul_epu32(a, b_high));
        _mm256_add_epi64(_mm256_mul_epu32(a, b), _mm256_slli_epi64::<32>(cross))
    }

    /// AVX2 compares only signed lanes. `FLIP` is the sign bit for unsigned ones, which gives them the same
    /// order.
    fn greater_64<const FLIP: i64>(a: __m256i, b: __m256i) -> __m256i {
        let flip = _mm256_set1_epi64x(FLIP);
        _mm256_cmpgt_epi64(_mm256_xor_si256(a, flip), _mm256_xor_si256(b, flip))
    }

    fn min_64<const FLIP: i64>(a: __m256i, b: __m256i) -> __m256i {
        _mm256_blendv_epi8(a, b, greater_64::<FLIP>(a, b))
    }

    fn max_64<const FLIP: i64>(a: __m256i, b: __m256i) -> __m256i {
        _mm256_blendv_epi8(b, a, greater_64::<FLIP>(a, b))
    }

    // An x86 minimum or maximum returns its second operand for two zeros or any NaN, so these ask both ways
    // round. The union of the answers' bits is -0 or a NaN. Their intersection is +0, but may lose a NaN.

    fn min_f32(a: __m256, b: __m256) -> __m256 {
        _mm256_or_ps(_mm256_min_ps(a, b), _mm256_min_ps(b, a))
    }

    fn min_f64(a: __m256d, b: __m256d) -> __m256d {
        _mm256_or_pd(_mm256_min_pd(a, b), _mm256_min_pd(b, a))
    }

    fn max_f32(a: __m256, b: __m256) -> __m256 {
        let nans = _mm256_cmp_ps::<_CMP_UNORD_Q>(a, b);
        _mm256_or_ps(_mm256_and_ps(_mm256_max_ps(a, b), _mm256_max_ps(b, a)), nans)
    }

    fn max_f64(a: __m256d, b: __m256d) -> __m256d {
        let nans = _mm256_cmp_pd::<_CMP_UNORD_Q>(a, b);
        _mm256_or_pd(_mm256_and_pd(_mm256_max_pd(a, b), _mm256_max_pd(b, a)), nans)
    }

    fn canonical_f32(a: __m256) -> __m256 {
        _mm256_blendv_ps(a, _mm256_set1_ps(NAN_F32), _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a))
    }

    fn canonical_f64(a: __m256d) -> __m256d {
        _mm256_blendv_pd(a, _mm256_set1_pd(NAN_F64), _mm256_cmp_pd::<_CMP_UNORD_Q>(a, a))
    }
}

impl Format<__m256i> for f16 {
    type Block = __m256i;

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn widen(block: __m256i) -> [__m256i; 2] {
        let (low, high) = (_mm256_castsi256_si128(block), _mm256_extracti128_si256::<1>(block));
        [cast(_mm256_cvtph_ps(low)), cast(_mm256_cvtph_ps(high))]
    }

    #[inline]
    #[target_feature(enable = "avx2,f16c")]
    unsafe fn narrow([low, high]: [__m256i; 2]) -> __m256i {
        let round = |lanes| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(canonical_f32(cast(lanes)));
        _mm256_set_m128i(round(high), round(low))
    }
}

impl Format<__m256i> for Interleaved<bf16> {
    type Block = __m256i;

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn widen(block: __m256i) -> [__m256i; 2] {
        [_mm256_slli_epi32::<16>(block), _mm256_and_si256(block, _mm256_set1_epi32(!0xffff))]
    }

    /// Rounds up where the dropped part exceeds half a step. An odd kept part nudges a tie over that line.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn narrow([mut even, mut odd]: [__m256i; 2]) -> __m256i {
        const ODD_WORDS: i32 = 0b1010_1010;
        const HALF_STEP: i16 = 1 << 15;

        if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(cast(even), cast(odd))) != 0 {
            super::rarely();
            [even, odd] = [cast(canonical_f32(cast(even))), cast(canonical_f32(cast(odd)))];
        }
        let kept = _mm256_blend_epi16::<ODD_WORDS>(_mm256_srli_epi32::<16>(even), odd);
        let dropped = _mm256_blend_epi16::<ODD_WORDS>(even, _mm256_slli_epi32::<16>(odd));
        let nudged = _mm256_or_si256(dropped, _mm256_and_si256(kept, _mm256_set1_epi16(1)));
        let excess = _mm256_sub_epi16(nudged, _mm256_set1_epi16(HALF_STEP));
        _mm256_sub_epi16(kept, _mm256_cmpgt_epi16(excess, _mm256_setzero_si256()))
    }
}

/// Shuffles work within each half of a register. Swapping the middle quarters keeps lanes in order.
const SWAP_MIDDLE: i32 = 0b11_01_10_00;

impl Format<__m256i> for bf16 {
    type Block = __m256i;

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn widen(block: __m256i) -> [__m256i; 2] {
        let (zero, block) = (_mm256_setzero_si256(), _mm256_permute4x64_epi64::<SWAP_MIDDLE>(block));
        [_mm256_unpacklo_epi16(zero, block), _mm256_unpackhi_epi16(zero, block)]
    }

    #[inline(always)]
    unsafe fn narrow([low, high]: [__m256i; 2]) -> __m256i {
        // SAFETY: the caller's CPU has AVX2.
        unsafe {
            let even = _mm256_shuffle_ps::<0b10_00_10_00>(cast(low), cast(high));
            let odd = _mm256_shuffle_ps::<0b11_01_11_01>(cast(low), cast(high));
            let accumulators: [__m256i; 2] = [cast(even), cast(odd)];
            _mm256_permute4x64_epi64::<SWAP_MIDDLE>(Interleaved::<bf16>::narrow(accumulators))
        }
    }
}

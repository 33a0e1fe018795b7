//! NEON: 16-byte registers. Its minimum and maximum already let NaN win and put -0 below +0.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::{bf16, f16};

use super::{Compiled, InstructionSet};
use crate::cpu::byte_float::byte_floats;
use crate::cpu::format::Format;
use crate::cpu::register::{NAN_F32, NAN_F64, Register, float_lanes, lanes};
use crate::cpu::table::Table;

compiled!(Neon, "neon");

pub static NEON: InstructionSet = InstructionSet {
    name: "neon",
    level: ccl_core::Instructions::F16c,
    is_present: || is_aarch64_feature_detected!("neon"),
    folds: Table::new::<Neon, uint8x16_t>(),
    copy: Neon::copy::<[[uint8x16_t; 2]; 2]>,
};

byte_floats!(uint8x16_t, u64);

impl Register for uint8x16_t {
    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for the CPU and for the 16 bytes, which are all that this writes.
        unsafe {
            let high = vget_high_u8(self);
            asm!("stnp {:d}, {:d}, [{}]", in(vreg) self, in(vreg) high, in(reg) to, options(nostack));
        }
    }

    #[inline(always)]
    unsafe fn load_piece(from: *const u8, bytes: usize) -> Self {
        // SAFETY: a piece that is not the whole register fits in half of it.
        unsafe { if bytes >= 16 { Self::load(from) } else { cast([u64::load_piece(from, bytes), 0]) } }
    }

    #[inline(always)]
    unsafe fn store_piece(self, to: *mut u8, bytes: usize) {
        // SAFETY: a piece that is not the whole register fits in half of it.
        unsafe {
            if bytes >= 16 { self.store(to) } else { cast::<_, [u64; 2]>(self)[0].store_piece(to, bytes) }
        }
    }
}

lanes! { uint8x16_t, "neon";
    i8: vaddq_s8, vmulq_s8, vminq_s8, vmaxq_s8;
    u8: vaddq_u8, vmulq_u8, vminq_u8, vmaxq_u8;
    i16: vaddq_s16, vmulq_s16, vminq_s16, vmaxq_s16;
    u16: vaddq_u16, vmulq_u16, vminq_u16, vmaxq_u16;
    i32: vaddq_s32, vmulq_s32, vminq_s32, vmaxq_s32;
    u32: vaddq_u32, vmulq_u32, vminq_u32, vmaxq_u32;
    i64: vaddq_s64, mul_64, min_i64, max_i64;
    u64: vaddq_u64, mul_64, min_u64, max_u64;
    f32: vaddq_f32, vmulq_f32, vminq_f32, vmaxq_f32;
    f64: vaddq_f64, vmulq_f64, vminq_f64, vmaxq_f64;
}

float_lanes! { uint8x16_t, "neon";
    f32: vdupq_n_f32, vdivq_f32, canonical_f32;
    f64: vdupq_n_f64, vdivq_f64, canonical_f64;
}

helpers! { "neon";
    fn mul_64(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
        [a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[1])]
    }

    fn min_i64(a: int64x2_t, b: int64x2_t) -> int64x2_t {
        vbslq_s64(vcltq_s64(a, b), a, b)
    }

    fn max_i64(a: int64x2_t, b: int64x2_t) -> int64x2_t {
        vbslq_s64(vcgtq_s64(a, b), a, b)
    }

    fn min_u64(a: uint64x2_t, b: uint64x2_t) -> uint64x2_t {
        vbslq_u64(vcltq_u64(a, b), a, b)
    }

    fn max_u64(a: uint64x2_t, b: uint64x2_t) -> uint64x2_t {
        vbslq_u64(vcgtq_u64(a, b), a, b)
    }

    fn canonical_f32(a: float32x4_t) -> uint32x4_t {
        vbslq_u32(vceqq_f32(a, a), cast(a), vdupq_n_u32(NAN_F32.to_bits()))
    }

    fn canonical_f64(a: float64x2_t) -> uint64x2_t {
        vbslq_u64(vceqq_f64(a, a), cast(a), vdupq_n_u64(NAN_F64.to_bits()))
    }

    /// Adding just under half a step, plus one if the kept part is odd, carries exactly when nearest-even
    /// rounds up.
    fn round_to_bf16(a: uint8x16_t) -> uint16x4_t {
        let bits = canonical_f32(cast(a));
        let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
        vaddhn_u32(vaddq_u32(bits, odd), vdupq_n_u32(0x7fff))
    }
}

/// Every AArch64 CPU has these conversions, but Rust's half-precision vectors ask for the optional `fp16`
/// feature.
impl Format<uint8x16_t> for f16 {
    type Block = uint8x16_t;

    #[inline(always)]
    unsafe fn widen(block: uint8x16_t) -> [uint8x16_t; 2] {
        let (low, high);
        // SAFETY: these touch only the named registers.
        unsafe {
            asm!(
                "fcvtl {0:v}.4s, {2:v}.4h",
                "fcvtl2 {1:v}.4s, {2:v}.8h",
                out(vreg) low, lateout(vreg) high, in(vreg) block,
                options(pure, nomem, nostack),
            );
        }
        [low, high]
    }

    #[inline(always)]
    unsafe fn narrow([low, high]: [uint8x16_t; 2]) -> uint8x16_t {
        let block;
        // SAFETY: the caller's CPU has NEON, and these touch only the named registers.
        unsafe {
            asm!(
                "fcvtn {0:v}.4h, {1:v}.4s",
                "fcvtn2 {0:v}.8h, {2:v}.4s",
                out(vreg) block, in(vreg) canonical_f32(cast(low)), in(vreg) canonical_f32(cast(high)),
                options(pure, nomem, nostack),
            );
        }
        block
    }
}

impl Format<uint8x16_t> for bf16 {
    type Block = uint8x16_t;

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn widen(block: uint8x16_t) -> [uint8x16_t; 2] {
        let (zero, block) = (vdupq_n_u16(0), cast(block));
        [cast(vzip1q_u16(zero, block)), cast(vzip2q_u16(zero, block))]
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn narrow([low, high]: [uint8x16_t; 2]) -> uint8x16_t {
        cast(vcombine_u16(round_to_bf16(low), round_to_bf16(high)))
    }
}

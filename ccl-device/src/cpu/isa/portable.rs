//! Plain Rust for any CPU, in groups of 16 bytes that the compiler can map to whatever vectors there are.

use bytemuck::{Pod, Zeroable, cast};
use half::{bf16, f16};

use super::{Compiled, InstructionSet};
use crate::cpu::byte_float::byte_floats;
use crate::cpu::format::{Float, Format};
use crate::cpu::register::{FloatLanes, Lanes, NAN_F32, NAN_F64, Register};
use crate::cpu::table::Table;

compiled!(Portable);

pub static PORTABLE: InstructionSet = InstructionSet {
    name: "portable",
    level: ccl_core::Instructions::Scalar,
    is_present: || true,
    folds: Table::new::<Portable, Group>(),
    copy: Portable::copy::<[[u128; 2]; 2]>,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Group([u32; 4]);

byte_floats!(Group, u64);

impl Register for Group {}

const fn lanes<T>() -> usize {
    size_of::<Group>() / size_of::<T>()
}

/// Defines methods that apply a function to each pair of lanes.
macro_rules! lane_by_lane {
    ($lane:ty; $($method:ident: $function:expr),*) => {$(
        #[inline]
        unsafe fn $method(self, other: Self) -> Self {
            let function: fn($lane, $lane) -> $lane = $function;
            let [mut left, right]: [[$lane; lanes::<$lane>()]; 2] = [cast(self), cast(other)];
            for lane in 0..left.len() {
                left[lane] = function(left[lane], right[lane]);
            }
            cast(left)
        }
    )*};
}

macro_rules! integers {
    ($($lane:ty),*) => {$(
        impl Lanes<$lane> for Group {
            lane_by_lane!($lane; add: <$lane>::wrapping_add, mul: <$lane>::wrapping_mul);
            lane_by_lane!($lane; min: Ord::min, max: Ord::max);
        }
    )*};
}
integers!(i8, u8, i16, u16, i32, u32, i64, u64);

macro_rules! floats {
    ($($lane:ty: $nan:expr),*) => {$(
        impl Lanes<$lane> for Group {
            // Choosing both ways round gives two answers only for zeros of unlike sign and for NaNs. The
            // union of their bits is then -0 or a NaN. The maximum is the same, with the signs turned.
            lane_by_lane! { $lane;
                add: |a, b| a + b,
                mul: |a, b| a * b,
                min: |a, b| {
                    let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
                    <$lane>::from_bits(one.to_bits() | other.to_bits())
                },
                max: |a, b| {
                    let (one, other) = (if a > b { a } else { b }, if b > a { b } else { a });
                    -<$lane>::from_bits((-one).to_bits() | (-other).to_bits())
                }
            }
        }

        impl FloatLanes<$lane> for Group {
            lane_by_lane!($lane; div: |a, b| a / b);

            #[inline]
            unsafe fn splat(value: $lane) -> Self {
                cast([value; lanes::<$lane>()])
            }

            #[inline]
            unsafe fn canonical(self) -> Self {
                // Chosen as bits, because a compiler may take one NaN to be as good as another.
                let numbers: [$lane; lanes::<$lane>()] = cast(self);
                cast(numbers.map(|lane| if lane.is_nan() { $nan.to_bits() } else { lane.to_bits() }))
            }
        }
    )*};
}
floats!(f32: NAN_F32, f64: NAN_F64);

/// Implements a 16-bit format from its conversions of one number. The only NaN to be rounded is the canonical
/// one.
macro_rules! narrow_floats {
    ($($narrow:ty: $widen:expr, $round:expr;)*) => {$(
        impl Format<Group> for $narrow {
            type Block = Group;

            #[inline(always)]
            unsafe fn widen(block: Group) -> [Group; 2] {
                let (numbers, mut lanes): ([$narrow; 8], _) = (cast(block), [0f32; 8]);
                for lane in 0..lanes.len() {
                    lanes[lane] = $widen(numbers[lane]);
                }
                cast(lanes)
            }

            #[inline(always)]
            unsafe fn narrow(accumulators: [Group; 2]) -> Group {
                // SAFETY: every CPU has these registers.
                let lanes: [f32; 8] = cast(unsafe { Float::<f32>::narrow(accumulators) });
                let mut numbers = [Self::ZERO; 8];
                for lane in 0..lanes.len() {
                    numbers[lane] = $round(lanes[lane]);
                }
                cast(numbers)
            }
        }
    )*};
}
narrow_floats! {
    f16: f16::to_f32_const, f16::from_f32_const;
    bf16: widen_bf16, round_to_bf16;
}

#[inline]
fn widen_bf16(number: bf16) -> f32 {
    f32::from_bits(u32::from(number.to_bits()) << 16)
}

/// Unlike the conversion in `half`, this has no branch to keep the compiler from using vectors.
#[inline]
fn round_to_bf16(number: f32) -> bf16 {
    let bits = number.to_bits();
    bf16::from_bits((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16)
}

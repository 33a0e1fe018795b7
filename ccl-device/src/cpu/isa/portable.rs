//! Plain Rust for any CPU, in groups of 16 bytes that the compiler can map to whatever vectors there are.

use bytemuck::{Pod, Zeroable, cast};
use half::{bf16, f16};

use super::{Compiled, InstructionSet};
use crate::cpu::format::Format;
use crate::cpu::register::{FloatLanes, Lanes, NAN_F32, NAN_F64, Register};
use crate::cpu::table::Table;

compiled!(Portable);

pub static PORTABLE: InstructionSet = InstructionSet {
    name: "portable",
    is_present: || true,
    folds: Table::new::<Portable, Group>(),
    copy: Portable::copy::<[[Group; 2]; 2]>,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Group([u32; 4]);

impl Register for Group {}

/// Defines methods that apply a function to each pair of lanes.
macro_rules! lane_by_lane {
    ($lane:ty; $($method:ident: $function:expr),*) => {$(
        #[inline]
        unsafe fn $method(self, other: Self) -> Self {
            let function: fn($lane, $lane) -> $lane = $function;
            let [mut left, right]: [[$lane; size_of::<Group>() / size_of::<$lane>()]; 2] = [cast(self), cast(other)];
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
            lane_by_lane!($lane; add: <$lane>::wrapping_add, mul: <$lane>::wrapping_mul, min: Ord::min, max: Ord::max);
        }
    )*};
}
integers!(i8, u8, i16, u16, i32, u32, i64, u64);

macro_rules! floats {
    ($($lane:ty: $nan:expr),*) => {$(
        impl Lanes<$lane> for Group {
            // The two selections differ only for zeros of unlike sign and for NaNs. Setting the bits of both gives
            // -0 or a NaN.
            lane_by_lane!($lane; add: |a, b| a + b, mul: |a, b| a * b, min: |a, b| {
                <$lane>::from_bits((if a < b { a } else { b }).to_bits() | (if b < a { b } else { a }).to_bits())
            }, max: |a, b| {
                -<$lane>::from_bits((if a > b { -a } else { -b }).to_bits() | (if b > a { -b } else { -a }).to_bits())
            });
        }

        impl FloatLanes<$lane> for Group {
            lane_by_lane!($lane; div: |a, b| a / b);

            #[inline]
            unsafe fn splat(value: $lane) -> Self {
                cast([value; size_of::<Group>() / size_of::<$lane>()])
            }

            #[inline]
            unsafe fn canonical(self) -> Self {
                // Chosen as bits, because a compiler may take one NaN to be as good as another.
                let lanes: [$lane; size_of::<Group>() / size_of::<$lane>()] = cast(self);
                cast(lanes.map(|lane| if lane.is_nan() { $nan.to_bits() } else { lane.to_bits() }))
            }
        }
    )*};
}
floats!(f32: NAN_F32, f64: NAN_F64);

macro_rules! narrow_floats {
    ($($narrow:ty),*) => {$(
        impl Format<Group> for $narrow {
            type Block = Group;

            #[inline]
            unsafe fn widen(block: Group) -> [Group; 2] {
                cast(cast::<_, [Self; 8]>(block).map(Self::to_f32_const))
            }

            #[inline]
            unsafe fn narrow(accumulators: [Group; 2]) -> Group {
                let round = |lane: f32| Self::from_f32_const(if lane.is_nan() { NAN_F32 } else { lane });
                cast(cast::<_, [f32; 8]>(accumulators).map(round))
            }
        }
    )*};
}
narrow_floats!(f16, bf16);

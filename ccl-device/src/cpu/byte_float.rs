//! 8-bit floats. Few CPUs convert them, so this is integer arithmetic that the compiler turns into vectors.

/// A float with so many bits of mantissa. As with the OCP's formats, that with 2 has infinities and several NaNs, and
/// that with 3 has one NaN and no infinity.
pub struct ByteFloat<const MANTISSA: u32>(#[expect(dead_code, reason = "it gives the size")] u8);

pub type E4M3 = ByteFloat<3>;
pub type E5M2 = ByteFloat<2>;

const SIGN: u32 = 1 << 31;

impl<const MANTISSA: u32> ByteFloat<MANTISSA> {
    const HAS_INFINITY: bool = MANTISSA == 2;
    /// Where results stop: infinity, or else the largest number. What is above it is NaN.
    const TOP: u32 = if Self::HAS_INFINITY { 0x7c } else { 0x7e };
    const NAN: u32 = if Self::HAS_INFINITY { 0x7e } else { 0x7f };
    /// How many bits fewer of mantissa it has than an `f32`, and how much less bias, in the exponent's place.
    const DROPPED: u32 = 23 - MANTISSA;
    const REBIAS: u32 = (128 - (1 << (6 - MANTISSA))) << 23;
    /// The `f32` whose last bit is worth the least subnormal.
    const ANCHOR: u32 = Self::REBIAS + ((1 + Self::DROPPED) << 23);

    /// Both take and give bits.
    #[inline(always)]
    pub fn widen(number: u8) -> u32 {
        let size = u32::from(number & 0x7f);
        let widened = match size {
            _ if size > Self::TOP => f32::NAN.to_bits(),
            _ if size == Self::TOP && Self::HAS_INFINITY => f32::INFINITY.to_bits(),
            _ if size >> MANTISSA == 0 => {
                (f32::from_bits(Self::ANCHOR | size) - f32::from_bits(Self::ANCHOR)).to_bits()
            }
            _ => (size << Self::DROPPED).wrapping_add(Self::REBIAS),
        };
        widened | u32::from(number) << 24 & SIGN
    }

    #[inline(always)]
    pub fn round(number: u32) -> u8 {
        let size = number & !SIGN;
        let rounded = if size < Self::REBIAS + (1 << 23) {
            (f32::from_bits(size) + f32::from_bits(Self::ANCHOR)).to_bits().wrapping_sub(Self::ANCHOR)
        } else {
            let half = (size >> Self::DROPPED & 1).wrapping_add((1 << (Self::DROPPED - 1)) - 1);
            size.wrapping_sub(Self::REBIAS).wrapping_add(half) >> Self::DROPPED
        };
        let is_nan = size > f32::INFINITY.to_bits();
        (if is_nan { Self::NAN } else { rounded.min(Self::TOP) | (number & SIGN) >> 24 }) as u8
    }
}

/// Lets them be accumulated in a register, given a block with a byte for each lane of two such.
macro_rules! byte_floats {
    ($register:ty, $block:ty) => {
        impl<const MANTISSA: u32> $crate::cpu::format::Format<$register>
            for $crate::cpu::byte_float::ByteFloat<MANTISSA>
        {
            type Block = $block;

            #[inline(always)]
            unsafe fn widen(block: $block) -> [$register; 2] {
                let (numbers, mut lanes): ([u8; size_of::<$block>()], _) =
                    (bytemuck::cast(block), [0u32; size_of::<$block>()]);
                for lane in 0..lanes.len() {
                    lanes[lane] = Self::widen(numbers[lane]);
                }
                bytemuck::cast(lanes)
            }

            #[inline(always)]
            unsafe fn narrow(accumulators: [$register; 2]) -> $block {
                let (lanes, mut numbers): ([u32; size_of::<$block>()], _) =
                    (bytemuck::cast(accumulators), [0u8; size_of::<$block>()]);
                for lane in 0..lanes.len() {
                    numbers[lane] = Self::round(lanes[lane]);
                }
                bytemuck::cast(numbers)
            }
        }
    };
}
pub(crate) use byte_floats;

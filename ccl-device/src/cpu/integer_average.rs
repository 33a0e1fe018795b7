//! Averages of integers. No vector unit divides integers, so these use ordinary registers on every CPU.

use super::format::Format;
use super::operation::Operation;

/// The sum of wide accumulators, left undivided.
pub struct Total;

/// The sum of wide accumulators, divided by the number of ranks and truncated toward zero.
pub struct Quotient {
    divisor: u64,
    /// 2⁶⁴ / `divisor`, less at most 1.
    reciprocal: u64,
}

impl Quotient {
    #[inline(always)]
    fn of_u64(&self, dividend: u64) -> u64 {
        // The reciprocal's error, scaled by a dividend below 2⁶⁴, leaves this right or 1 too small.
        let estimate = (u128::from(dividend).wrapping_mul(self.reciprocal.into()) >> 64) as u64;
        let remainder = dividend.wrapping_sub(estimate.wrapping_mul(self.divisor));
        estimate.wrapping_add((remainder >= self.divisor).into())
    }

    #[inline(always)]
    fn of_u128(&self, dividend: u128) -> u128 {
        match u64::try_from(dividend) {
            Ok(small) => self.of_u64(small).into(),
            Err(_) => dividend / u128::from(self.divisor),
        }
    }

    #[inline(always)]
    fn of_i64(&self, dividend: i64) -> i64 {
        self.of_u64(dividend.unsigned_abs()).cast_signed().wrapping_mul(dividend >> 63 | 1)
    }

    #[inline(always)]
    fn of_i128(&self, dividend: i128) -> i128 {
        self.of_u128(dividend.unsigned_abs()).cast_signed().wrapping_mul(dividend >> 127 | 1)
    }
}

macro_rules! accumulators {
    ($($wide:ty, $divide:ident: $($element:ty),*;)*) => {$(
        impl Operation<$wide> for Total {
            #[inline(always)]
            fn new(_ranks: usize) -> Self {
                Self
            }

            #[inline(always)]
            unsafe fn combine(left: $wide, right: $wide) -> $wide {
                left.wrapping_add(right)
            }
        }

        impl Operation<$wide> for Quotient {
            #[inline(always)]
            fn new(ranks: usize) -> Self {
                Self { divisor: ranks as u64, reciprocal: u64::MAX / ranks as u64 }
            }

            #[inline(always)]
            unsafe fn combine(left: $wide, right: $wide) -> $wide {
                left.wrapping_add(right)
            }

            #[inline(always)]
            unsafe fn finish(&self, total: $wide) -> $wide {
                self.$divide(total)
            }
        }

        $(impl Format<$wide> for $element {
            type Block = [Self; 2];

            #[inline(always)]
            unsafe fn widen([low, high]: [Self; 2]) -> [$wide; 2] {
                [low.into(), high.into()]
            }

            #[inline(always)]
            unsafe fn narrow([low, high]: [$wide; 2]) -> [Self; 2] {
                [low as Self, high as Self]
            }
        })*
    )*};
}
accumulators! {
    i64, of_i64: i8, i16, i32;
    u64, of_u64: u8, u16, u32;
    i128, of_i128: i64;
    u128, of_u128: u64;
}

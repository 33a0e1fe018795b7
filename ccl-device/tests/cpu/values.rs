//! Random numbers that favour the awkward ones.

use ccl_core::DataType;
use fastrand::Rng;

use crate::naive;

/// The bits of an element of `data_type`, or of its accumulator if that is what `size` says.
///
/// About one float in `rarity` is special. Some kernels change their path for a whole block that holds one.
pub fn draw(rng: &mut Rng, data_type: DataType, size: usize, rarity: u32) -> u128 {
    let bits = if data_type.is_float() {
        float(rng, data_type, size, rarity)
    } else {
        integer(rng, data_type, size)
    };
    naive::truncate(bits, size)
}

fn integer(rng: &mut Rng, data_type: DataType, size: usize) -> u128 {
    let width = 8 * data_type.size();
    let element = match rng.u8(..4) {
        0 => rng.i128(-3..=3),
        1 => (1 << (width - 1)) + rng.i128(-2..=2),
        _ => rng.i128(..),
    };
    let element = element << (128 - width);
    let element = if naive::is_signed(data_type) {
        element >> (128 - width)
    } else {
        (element.cast_unsigned() >> (128 - width)).cast_signed()
    };
    // A wide accumulator holds the sum of many elements.
    let scale = 1 << rng.u32(..28);
    let terms = if size > data_type.size() { rng.i128(1..=scale) } else { 1 };
    (element * terms).cast_unsigned()
}

fn float(rng: &mut Rng, data_type: DataType, size: usize, rarity: u32) -> u128 {
    let encode = |value| naive::encode(data_type, size, value);
    let sign = u128::from(rng.bool()) << (8 * size - 1);
    if rng.u32(..rarity) > 0 {
        return sign | rng.u128(encode(0.125)..encode(8.0));
    }
    let infinity = encode(f64::INFINITY);
    let least_normal = 1 << infinity.trailing_zeros();
    sign | match rng.u8(..10) {
        0 | 1 => 0,
        2 => infinity,
        3 => infinity | rng.u128(1..least_normal),
        4 => infinity - rng.u128(1..4),
        5 => rng.u128(1..4),
        6 | 7 => rng.u128(1..2 * least_normal),
        _ => rng.u128(..),
    }
}

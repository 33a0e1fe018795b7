//! The rules of a fold, one element at a time. It shares no code, and no conversion routine, with the
//! kernels.

use std::sync::LazyLock;

use ccl_core::{DataType, Op, Stage};

pub const NARROW: [DataType; 4] = [DataType::F16, DataType::Bf16, DataType::F8E4M3, DataType::F8E5M2];

/// Folds one element of each source. Numbers come and go as their bits.
pub fn fold(
    data_type: DataType,
    op: Op,
    stage: Stage,
    sources: impl Iterator<Item = u128>,
    ranks: usize,
) -> u128 {
    let (source_size, result_size) = sizes(data_type, op, stage);
    let divisor = if op == Op::Avg && !stage.writes_accumulators() { ranks } else { 1 };
    if !data_type.is_float() {
        let extend = |bits: u128| {
            let unused = if is_signed(data_type) { 128 - 8 * source_size } else { 0 };
            (bits << unused).cast_signed() >> unused
        };
        let total = sources.map(extend).reduce(|a, b| combine_integers(op, a, b)).unwrap();
        return truncate((total / divisor as i128).cast_unsigned(), result_size);
    }

    // One operation on two `f32`s, done in `f64` and then rounded, is rounded correctly.
    let round = |value: f64| if data_type == DataType::F64 { value } else { f64::from(value as f32) };
    let values = sources.map(|bits| decode(data_type, source_size, bits));
    let total = values.reduce(|a, b| round(combine_floats(op, a, b))).unwrap();
    encode(data_type, result_size, round(total / divisor as f64))
}

/// The bytes in one number of a source, and in one of the result.
pub fn sizes(data_type: DataType, op: Op, stage: Stage) -> (usize, usize) {
    let size = |accumulator| if accumulator { data_type.accumulator_size(op) } else { data_type.size() };
    (size(stage.reads_accumulators()), size(stage.writes_accumulators()))
}

pub fn is_signed(data_type: DataType) -> bool {
    matches!(data_type, DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64)
}

pub fn truncate(bits: u128, size: usize) -> u128 {
    bits & u128::MAX >> (128 - 8 * size)
}

fn combine_integers(op: Op, a: i128, b: i128) -> i128 {
    match op {
        Op::Sum | Op::Avg => a + b,
        Op::Prod => a.wrapping_mul(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
    }
}

fn combine_floats(op: Op, a: f64, b: f64) -> f64 {
    match op {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Sum | Op::Avg => a + b,
        Op::Prod => a * b,
        Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
        Op::Max => std::cmp::max_by(a, b, f64::total_cmp),
    }
}

/// The value of a float of `size` bytes: an element of `data_type`, or its accumulator.
pub fn decode(data_type: DataType, size: usize, bits: u128) -> f64 {
    match size {
        8 => f64::from_bits(bits as u64),
        4 => f32::from_bits(bits as u32).into(),
        _ => {
            let sign = 1 << (8 * size - 1);
            let (ladder, rung) = (ladder(data_type), (bits & (sign - 1)) as usize);
            let magnitude = match rung.cmp(&(ladder.len() - 1)) {
                std::cmp::Ordering::Equal if data_type != DataType::F8E4M3 => f64::INFINITY,
                std::cmp::Ordering::Greater => f64::NAN,
                _ => ladder[rung],
            };
            if bits & sign == 0 { magnitude } else { -magnitude }
        }
    }
}

/// The bits of the nearest float of `size` bytes, or of the even one of two.
pub fn encode(data_type: DataType, size: usize, value: f64) -> u128 {
    match (size, value.is_nan()) {
        (8, true) => 0x7ff8_0000_0000_0000,
        (8, false) => value.to_bits().into(),
        (4, true) => 0x7fc0_0000,
        (4, false) => (value as f32).to_bits().into(),
        (_, true) if data_type == DataType::F16 => 0x7e00,
        (_, true) if data_type == DataType::F8E4M3 => 0x7f,
        (_, true) if data_type == DataType::F8E5M2 => 0x7e,
        (_, true) => 0x7fc0,
        (_, false) => {
            let (ladder, magnitude) = (ladder(data_type), value.abs());
            let above = ladder.partition_point(|&rung| rung < magnitude).clamp(1, ladder.len() - 1);
            let middle = ladder[above - 1].midpoint(ladder[above]);
            let up = magnitude > middle || magnitude == middle && above % 2 == 0;
            (above - usize::from(!up)) as u128 | u128::from(value.is_sign_negative()) << (8 * size - 1)
        }
    }
}

/// The magnitudes of a narrow float, indexed by their bits. In infinity's place stands the next power of two.
pub fn ladder(data_type: DataType) -> &'static [f64] {
    fn build(exponent_bits: i32, fraction_bits: i32, top: i32) -> Vec<f64> {
        let (steps, exponents) = (1 << fraction_bits, 1 << exponent_bits);
        let rung = |bits: i32| {
            let (exponent, fraction) = (bits / steps, bits % steps);
            let digits = if exponent == 0 { fraction } else { steps + fraction };
            f64::from(digits) * 2f64.powi(exponent.max(1) - (exponents / 2 - 1) - fraction_bits)
        };
        (0..=top).map(rung).collect()
    }
    static LADDERS: LazyLock<[Vec<f64>; 4]> =
        LazyLock::new(|| [build(5, 10, 0x7c00), build(8, 7, 0x7f80), build(4, 3, 0x7e), build(5, 2, 0x7c)]);
    &LADDERS[NARROW.iter().position(|&it| it == data_type).unwrap()]
}

//! Reductions computed one element at a time, from the promises alone.

use ccl::{DataType, Op, Rank, Topology, bf16, f16};

/// The bits of the reduction of `input(rank)` over all ranks.
pub fn reduce(data_type: DataType, op: Op, topology: &Topology, input: impl Fn(Rank) -> u64) -> u64 {
    let ranks = topology.size();
    if !data_type.is_float() {
        let unused = 128 - 8 * data_type.size();
        let is_signed = matches!(data_type, DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64);
        let widen = |bits: u64| if is_signed { i128::from(bits) << unused >> unused } else { bits.into() };
        let combine = match op {
            Op::Sum | Op::Avg => i128::wrapping_add,
            Op::Prod => i128::wrapping_mul,
            Op::Min => Ord::min,
            Op::Max => Ord::max,
        };
        let total = fold(topology, |rank| widen(input(rank)), combine);
        return if op == Op::Avg { total / ranks as i128 } else { total } as u64;
    }
    // An f64 is wide enough that rounding its sums, products and quotients of two f32s gives the f32 result.
    let round = |value: f64| if data_type == DataType::F64 { value } else { f64::from(value as f32) };
    let combine = |a: f64, b: f64| match op {
        Op::Sum | Op::Avg => round(a + b),
        Op::Prod => round(a * b),
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
        Op::Max => std::cmp::max_by(a, b, f64::total_cmp),
    };
    let total = fold(topology, |rank| decode(data_type, input(rank)), combine);
    let result = if op == Op::Avg { round(total / ranks as f64) } else { total };
    encode(data_type, if result.is_nan() { f64::from_bits(0x7ff8 << 48) } else { result })
}

fn fold<T: Copy>(topology: &Topology, input: impl Fn(Rank) -> T, combine: impl Fn(T, T) -> T) -> T {
    let all = |values: &mut dyn Iterator<Item = T>| values.reduce(&combine).unwrap();
    let in_pairs = |mut level: Vec<T>| {
        while level.len() > 1 {
            level = level.chunks(2).map(|pair| all(&mut pair.iter().copied())).collect();
        }
        level[0]
    };
    let group = |ranks: &Vec<Rank>| all(&mut ranks.iter().map(|&rank| input(rank)));
    let host = |host| in_pairs(topology.groups_on(host).iter().map(group).collect());
    in_pairs((0..topology.hosts().len()).map(host).collect())
}

fn decode(data_type: DataType, bits: u64) -> f64 {
    match data_type {
        DataType::F16 => f16::from_bits(bits as u16).into(),
        DataType::Bf16 => bf16::from_bits(bits as u16).into(),
        DataType::F32 => f32::from_bits(bits as u32).into(),
        DataType::F8E5M2 => f16::from_bits((bits as u16) << 8).into(),
        DataType::F8E4M3 if bits & 0x7f == 0x7f => f64::NAN,
        DataType::F8E4M3 => {
            f64::from(f16::from_bits((bits as u16 & 0x80) << 8 | (bits as u16 & 0x7f) << 7)) * 256.0
        }
        _ => f64::from_bits(bits),
    }
}

/// The nearest 8-bit float up to `top`, and the even one of two. Infinity stands at the next power of two.
fn nearest_byte(data_type: DataType, value: f64, top: u64) -> u64 {
    let (rung, size) = (|bits: u64| decode(data_type, bits).min(65536.0), value.abs());
    // Each bit is set if the value lies past the midpoint below the number that it would make.
    let is_past = |bits: u64| {
        let middle = rung(bits - 1).midpoint(rung(bits));
        size > middle || size == middle && bits.is_multiple_of(2)
    };
    let nearest = (0..7)
        .rev()
        .fold(0, |found, bit| Some(found | 1 << bit).filter(|&it| it <= top && is_past(it)).unwrap_or(found));
    nearest | u64::from(value.is_sign_negative()) << 7
}

pub fn encode(data_type: DataType, value: f64) -> u64 {
    match data_type {
        DataType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DataType::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        DataType::F32 => (value as f32).to_bits().into(),
        DataType::F8E4M3 if value.is_nan() => 0x7f,
        DataType::F8E5M2 if value.is_nan() => 0x7e,
        DataType::F8E4M3 => nearest_byte(data_type, value, 0x7e),
        DataType::F8E5M2 => nearest_byte(data_type, value, 0x7c),
        _ => value.to_bits(),
    }
}

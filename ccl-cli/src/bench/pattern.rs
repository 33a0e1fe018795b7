//! The inputs, and the results that they must give, computed without the library.
//!
//! An input is pseudo-random in its rank and position. Floats are picked so that every partial result is exact in
//! the element's own type, so any order of folding must give the same bits, and no tolerance is needed.

use ccl::{DataType, Op, Rank, bf16, f16};

/// Elements repeat after this many, so that filling and checking run at the speed of a copy. It is prime, so that
/// no slice or block that lands in the wrong place is likely to be off by a multiple of it.
const PERIOD: usize = 16381;
/// How many ranks add something other than 0 to one float. They change with the position.
const MOST_TERMS: usize = 32;
/// How many ranks multiply one float by something other than 1 or -1. More could leave the range of `f16`.
const MOST_FACTORS: usize = 8;

#[derive(Clone, Copy)]
pub enum Source {
    Input(Rank),
    Reduction,
}

/// Consecutive elements of one source.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub source: Source,
    pub start: usize,
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Pattern {
    pub data_type: DataType,
    /// `None` where elements are only moved.
    pub op: Option<Op>,
    pub ranks: usize,
    pub seed: u64,
}

impl Pattern {
    /// The bytes that, repeated, make up `stretch`.
    pub fn tile(&self, stretch: Stretch) -> Vec<u8> {
        let positions = (stretch.start..).take(stretch.count.min(PERIOD));
        let elements = positions.map(|position| self.bits(stretch.source, position % PERIOD));
        elements.flat_map(|bits| bits.to_le_bytes().into_iter().take(self.data_type.size())).collect()
    }

    fn bits(&self, source: Source, position: usize) -> u64 {
        let float = || match source {
            Source::Input(rank) => self.float(rank, position),
            Source::Reduction => self.reduce_floats((0..self.ranks).map(|rank| self.float(rank, position))),
        };
        match (self.data_type, source) {
            (DataType::F16, _) => f16::from_f32(float() as f32).to_bits().into(),
            (DataType::Bf16, _) => bf16::from_f32(float() as f32).to_bits().into(),
            (DataType::F32, _) => (float() as f32).to_bits().into(),
            (DataType::F64, _) => float().to_bits(),
            (DataType::F8E4M3, _) => byte_float(float(), 3),
            (DataType::F8E5M2, _) => byte_float(float(), 2),
            (_, Source::Input(rank)) => self.integer(rank, position) as u64,
            (_, Source::Reduction) => {
                self.reduce_integers((0..self.ranks).map(|rank| self.integer(rank, position))) as u64
            }
        }
    }

    fn random(&self, rank: Rank, position: usize) -> u64 {
        let scramble = |seed| fastrand::Rng::with_seed(seed).u64(..);
        scramble(scramble(self.seed) ^ (rank * PERIOD + position) as u64)
    }

    /// Any value of the type. Factors are odd, or a product of many would wrap to 0.
    fn integer(&self, rank: Rank, position: usize) -> i128 {
        let unused_bits = 64 - 8 * self.data_type.size();
        let random = self.random(rank, position);
        let value = match self.data_type {
            DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => {
                i128::from(random as i64 >> unused_bits)
            }
            _ => i128::from(random >> unused_bits),
        };
        value | i128::from(self.op == Some(Op::Prod))
    }

    fn float(&self, rank: Rank, position: usize) -> f64 {
        let digits = match self.data_type {
            DataType::F16 => f16::MANTISSA_DIGITS,
            DataType::Bf16 => bf16::MANTISSA_DIGITS,
            DataType::F32 => f32::MANTISSA_DIGITS,
            DataType::F8E4M3 => 4,
            DataType::F8E5M2 => 3,
            _ => f64::MANTISSA_DIGITS,
        };
        let (terms, factors) = if self.data_type.size() == 1 { (4, 4) } else { (MOST_TERMS, MOST_FACTORS) };
        let (exact_up_to, random) = (1u64 << digits, self.random(rank, position));
        let up_to = |limit: u64| (1 + (random >> 1) % limit) as f64;
        let magnitude = match (self.op, (rank + position) % self.ranks) {
            (Some(Op::Sum | Op::Avg), turn) if turn >= terms => return 0.0,
            (Some(Op::Sum | Op::Avg), _) => up_to(exact_up_to / self.ranks.min(terms) as u64),
            (Some(Op::Prod), 0) => up_to(exact_up_to) / exact_up_to as f64 * 16.0,
            (Some(Op::Prod), turn) if turn >= factors => 1.0,
            (Some(Op::Prod), _) => [0.5, 2.0][(random >> 1) as usize % 2],
            _ => up_to(exact_up_to),
        };
        if random % 2 == 0 { magnitude } else { -magnitude }
    }

    /// The caller keeps the low bits, which is how sums and products wrap.
    fn reduce_integers(&self, values: impl Iterator<Item = i128>) -> i128 {
        match self.op {
            Some(Op::Sum) | None => values.sum(),
            Some(Op::Prod) => values.fold(1, i128::wrapping_mul),
            Some(Op::Min) => values.fold(i128::MAX, i128::min),
            Some(Op::Max) => values.fold(i128::MIN, i128::max),
            Some(Op::Avg) => values.sum::<i128>() / self.ranks as i128,
        }
    }

    /// An average is rounded again on the way to a narrower type. That is harmless, since each type on the way has
    /// over twice the digits of the next.
    fn reduce_floats(&self, values: impl Iterator<Item = f64>) -> f64 {
        match self.op {
            Some(Op::Sum) | None => values.sum(),
            Some(Op::Prod) => values.product(),
            Some(Op::Min) => values.fold(f64::INFINITY, f64::min),
            Some(Op::Max) => values.fold(f64::NEG_INFINITY, f64::max),
            Some(Op::Avg) => values.sum::<f64>() / self.ranks as f64,
        }
    }
}

/// The bits of the nearest 8-bit float with so many bits of mantissa. `value` must be in its range.
fn byte_float(value: f64, mantissa: i32) -> u64 {
    let least = 2 - (1 << (6 - mantissa));
    let exponent = (value.abs().log2().floor() as i32).max(least);
    let steps = (value.abs() * 2f64.powi(mantissa - exponent)).round_ties_even() as u64;
    ((((exponent - least) as u64) << mantissa) + steps) | u64::from(value.is_sign_negative()) << 7
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn narrow_floats_fold_without_rounding_at_any_rank_count() {
        for data_type in [DataType::F16, DataType::Bf16] {
            let round = |x| match data_type {
                DataType::F16 => f16::from_f64(x).to_f64(),
                _ => bf16::from_f64(x).to_f64(),
            };
            for (ranks, op) in [1, 2, 7, 33, 1024].into_iter().flat_map(|n| [(n, Op::Sum), (n, Op::Prod)]) {
                let pattern = Pattern { data_type, op: Some(op), ranks, seed: 0 };
                for position in 0..500 {
                    (0..ranks).map(|rank| pattern.float(rank, position)).reduce(|partial, value| {
                        let next = pattern.reduce_floats([partial, value].into_iter());
                        assert_eq!((round(value), round(next)), (value, next), "{data_type} {op} of {ranks}");
                        next
                    });
                }
            }
        }
    }

    #[test]
    fn results_vary_with_the_position_at_many_ranks() {
        for &data_type in DataType::ALL {
            for op in [Op::Sum, Op::Prod] {
                let pattern = Pattern { data_type, op: Some(op), ranks: 300, seed: 0 };
                let tile = pattern.tile(Stretch { source: Source::Reduction, start: 0, count: 100 });
                let distinct: HashSet<_> = tile.chunks(data_type.size()).collect();
                let least = if data_type.is_float() && data_type.size() == 1 { 8 } else { 30 };
                assert!(distinct.len() > least, "{data_type} {op} has only {} values", distinct.len());
            }
        }
    }
}

//! Which instance of the folding loop serves each data type, operation and stage.
//!
//! Tables are built at compile time. Cases with the same arithmetic share an instance, which keeps builds
//! short.

use ccl_core::{DataType, Op, Stage};
use half::{bf16, f16};

use super::byte_float::{E4M3, E5M2};
use super::fold::{Entry, Kernel};
use super::format::{Float, Format, Plain};
use super::integer_average::{Quotient, Total};
use super::isa::{Compiled, Portable};
use super::operation::{Avg, Max, Min, Operation, Prod, Sum};
use super::register::{FloatLanes, Lanes, Register};

const OPS: usize = Op::ALL.len();
const STAGES: usize = Stage::ALL.len();

/// One data type's kernels, in the order of [`Op`] and then of [`Stage`].
type Row = [[Kernel; STAGES]; OPS];

/// The folds of one instruction set.
pub struct Table([Row; DataType::ALL.len()]);

impl Table {
    /// The kernels that work in registers `R`, compiled for `I`.
    pub const fn new<I: Compiled, R>() -> Self
    where
        R: Lanes<i8> + Lanes<i16> + Lanes<i32> + Lanes<i64>,
        R: Lanes<u8> + Lanes<u16> + Lanes<u32> + Lanes<u64>,
        R: FloatLanes<f32> + FloatLanes<f64>,
        f16: Format<R>,
        bf16: Format<R>,
        E4M3: Format<R>,
        E5M2: Format<R>,
    {
        // In the order of `DataType`.
        Self([
            integers::<I, R, i8, u8, i64>(),
            integers::<I, R, u8, u8, u64>(),
            integers::<I, R, i16, u16, i64>(),
            integers::<I, R, u16, u16, u64>(),
            integers::<I, R, i32, u32, i64>(),
            integers::<I, R, u32, u32, u64>(),
            integers::<I, R, i64, u64, i128>(),
            integers::<I, R, u64, u64, u128>(),
            floats::<I, R, f16, f32>(),
            floats::<I, R, bf16, f32>(),
            floats::<I, R, Float<f32>, f32>(),
            floats::<I, R, Float<f64>, f64>(),
            floats::<I, R, E4M3, f32>(),
            floats::<I, R, E5M2, f32>(),
        ])
    }

    /// Replaces the kernels of a data type.
    #[cfg(target_arch = "x86_64")]
    pub const fn with_row(mut self, data_type: DataType, row: Row) -> Self {
        self.0[data_type as usize] = row;
        self
    }

    /// Replaces a narrow float's kernels for [`Stage::Whole`] with ones that read and write format `E`.
    #[cfg(target_arch = "x86_64")]
    pub const fn with_whole<I: Compiled, R: FloatLanes<f32>, E: Format<R>>(
        self,
        data_type: DataType,
    ) -> Self {
        self.with(data_type, Op::Sum, Stage::Whole, I::fold::<R, E, Sum<f32>, E>)
            .with(data_type, Op::Prod, Stage::Whole, I::fold::<R, E, Prod<f32>, E>)
            .with(data_type, Op::Min, Stage::Whole, I::fold::<R, E, Min<f32>, E>)
            .with(data_type, Op::Max, Stage::Whole, I::fold::<R, E, Max<f32>, E>)
            .with(data_type, Op::Avg, Stage::Whole, I::fold::<R, E, Avg<f32>, E>)
    }

    /// Replaces one kernel.
    #[cfg(target_arch = "x86_64")]
    pub const fn with(mut self, data_type: DataType, op: Op, stage: Stage, kernel: Kernel) -> Self {
        self.0[data_type as usize][op as usize][stage as usize] = kernel;
        self
    }

    #[inline]
    pub fn get(&self, data_type: DataType, op: Op, stage: Stage) -> Entry {
        let result_size =
            if stage.writes_accumulators() { data_type.accumulator_size(op) } else { data_type.size() };
        Entry {
            kernel: self.0[data_type as usize][op as usize][stage as usize],
            result_size: result_size as u8,
            is_float: data_type.is_float(),
        }
    }
}

/// Integers `E`. They wrap just as the unsigned `U` of their width does, and are averaged in the wider `W`.
const fn integers<I: Compiled, R: Lanes<E> + Lanes<U>, E: Format<W>, U, W: Register>() -> Row
where
    Total: Operation<W>,
    Quotient: Operation<W>,
{
    [
        stages::<I, R, Plain<U>, Plain<U>, Sum<U>, Sum<U>>(),
        stages::<I, R, Plain<U>, Plain<U>, Prod<U>, Prod<U>>(),
        stages::<I, R, Plain<E>, Plain<E>, Min<E>, Min<E>>(),
        stages::<I, R, Plain<E>, Plain<E>, Max<E>, Max<E>>(),
        stages::<Portable, W, E, Plain<W>, Total, Quotient>(),
    ]
}

/// Floats of format `E`, accumulated as `A`.
pub const fn floats<I: Compiled, R: FloatLanes<A>, E: Format<R>, A>() -> Row
where
    Avg<A>: Operation<R>,
{
    [
        stages::<I, R, E, Float<A>, Sum<A>, Sum<A>>(),
        stages::<I, R, E, Float<A>, Prod<A>, Prod<A>>(),
        stages::<I, R, E, Float<A>, Min<A>, Min<A>>(),
        stages::<I, R, E, Float<A>, Max<A>, Max<A>>(),
        stages::<I, R, E, Float<A>, Sum<A>, Avg<A>>(),
    ]
}

/// The stages of one operation, for elements `E` and accumulators `A`. Where those are one format, stages
/// merge.
const fn stages<I, R, E, A, Partial, Final>() -> [Kernel; STAGES]
where
    I: Compiled,
    R: Register,
    E: Format<R>,
    A: Format<R>,
    Partial: Operation<R>,
    Final: Operation<R>,
{
    [
        I::fold::<R, E, Final, E>,
        I::fold::<R, E, Partial, A>,
        I::fold::<R, A, Partial, A>,
        I::fold::<R, A, Final, E>,
    ]
}

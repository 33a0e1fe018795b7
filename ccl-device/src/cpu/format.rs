//! How numbers lie in memory, and their conversion to and from accumulators.

use super::register::{FloatLanes, Register};

/// A type of number in memory that is accumulated in registers `R`. The methods need a CPU that has `R`.
pub trait Format<R>: Sized {
    /// As many of these numbers as two registers have accumulators. Two, so that 16-bit floats fill one.
    type Block: Register;

    /// The numbers in a block.
    const LANES: usize = size_of::<Self::Block>() / size_of::<Self>();

    /// Converts exactly.
    unsafe fn widen(block: Self::Block) -> [R; 2];

    /// Rounds to nearest-even, and makes NaNs canonical.
    unsafe fn narrow(accumulators: [R; 2]) -> Self::Block;
}

/// Integers of type `T` that are their own accumulators.
pub struct Plain<T>(T);

impl<T, R: Register> Format<R> for Plain<T> {
    type Block = [R; 2];

    #[inline(always)]
    unsafe fn widen(block: [R; 2]) -> [R; 2] {
        block
    }

    #[inline(always)]
    unsafe fn narrow(accumulators: [R; 2]) -> [R; 2] {
        accumulators
    }
}

/// Floats of type `T` that are their own accumulators. Even partial results get the canonical NaN, so that
/// all stages share one kernel.
pub struct Float<T>(T);

impl<T, R: FloatLanes<T>> Format<R> for Float<T> {
    type Block = [R; 2];

    #[inline(always)]
    unsafe fn widen(block: [R; 2]) -> [R; 2] {
        block
    }

    #[inline(always)]
    unsafe fn narrow([low, high]: [R; 2]) -> [R; 2] {
        // SAFETY: the caller's CPU has `R`.
        unsafe { [low.canonical(), high.canonical()] }
    }
}

/// A 16-bit format whose even numbers widen into one register and odd ones into the other, which needs no
/// shuffle. The accumulators are out of order, so it serves only as both the source and the result of a fold.
#[cfg(target_arch = "x86_64")]
pub struct Interleaved<T>(T);

//! The operations of a reduction, as types, so that each gets a loop of its own.

use std::marker::PhantomData;

use super::register::{FloatLanes, Lanes};

/// An operation on accumulators in registers `R`. The unsafe methods need a CPU that has `R`.
pub trait Operation<R>: Sized {
    /// Prepares for a reduction over `ranks` ranks.
    fn new(ranks: usize) -> Self;

    unsafe fn combine(left: R, right: R) -> R;

    /// Applied once, after the last source.
    #[inline(always)]
    unsafe fn finish(&self, total: R) -> R {
        total
    }
}

macro_rules! lanewise {
    ($($name:ident: $method:ident),*) => {$(
        pub struct $name<T>(PhantomData<T>);

        impl<T, R: Lanes<T>> Operation<R> for $name<T> {
            #[inline(always)]
            fn new(_ranks: usize) -> Self {
                Self(PhantomData)
            }

            #[inline(always)]
            unsafe fn combine(left: R, right: R) -> R {
                // SAFETY: the caller's CPU has `R`.
                unsafe { left.$method(right) }
            }
        }
    )*};
}
lanewise!(Sum: add, Prod: mul, Min: min, Max: max);

/// A sum of floats, divided by the number of ranks.
pub enum Avg<T> {
    /// The reciprocal of a power of two is exact, so multiplying gives the bits of the slower division.
    Times(T),
    Over(T),
}

macro_rules! float_averages {
    ($($float:ty),*) => {$(
        impl<R: FloatLanes<$float>> Operation<R> for Avg<$float> {
            #[inline(always)]
            fn new(ranks: usize) -> Self {
                let divisor = ranks as $float;
                if ranks.is_power_of_two() { Self::Times(divisor.recip()) } else { Self::Over(divisor) }
            }

            #[inline(always)]
            unsafe fn combine(left: R, right: R) -> R {
                // SAFETY: the caller's CPU has `R`.
                unsafe { left.add(right) }
            }

            #[inline(always)]
            unsafe fn finish(&self, total: R) -> R {
                // SAFETY: the caller's CPU has `R`.
                unsafe {
                    match *self {
                        Self::Times(reciprocal) => total.mul(R::splat(reciprocal)),
                        Self::Over(divisor) => total.div(R::splat(divisor)),
                    }
                }
            }
        }
    )*};
}
float_averages!(f32, f64);

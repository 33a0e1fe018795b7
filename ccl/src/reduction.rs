//! Operations beyond the built-in ones.

use ccl_core::{Bitwise, DataType, Element, Error, Op, Result};
use half::{bf16, f16};
use std::fmt;
use std::sync::Arc;

/// A factor is kept this many times over, so that a kernel can multiply by it as by a buffer.
const FACTOR_BYTES: usize = 2048;

/// A pre-multiplied sum, a bitwise operation, or a function of the caller's. It works on host memory, and is cheap to clone.
///
/// ```
/// use ccl::CustomOp;
///
/// # ccl::Communicator::run_threads(3, |world| {
/// let mut weighted = [8.0f32];
/// world.allreduce(&mut weighted, &CustomOp::premul_sum([0.5f32, 0.25, 0.125][world.rank()]))?;
/// assert_eq!(weighted, [7.0]);
///
/// let append = CustomOp::new(|left: &mut [u32], right| {
///     left.iter_mut().zip(right).for_each(|(left, right)| *left = *left * 10 + right)
/// });
/// let mut digits = [world.rank() as u32 + 1];
/// world.allreduce(&mut digits, &append)?;
/// assert_eq!(digits, [123]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct CustomOp(Arc<Definition>);

pub(crate) struct Definition {
    /// The one type that it is for, if there is one.
    pub data_type: Option<DataType>,
    pub element_bytes: usize,
    pub rule: Rule,
    /// What its function does, if that is known, and so can be compared between ranks.
    pub bitwise: Option<Bitwise>,
}

pub(crate) type Function = dyn Fn(&mut [u8], &[u8], usize) + Send + Sync;

pub(crate) enum Rule {
    /// Inputs are multiplied by these equal factors, and summed, in this type.
    PremulSum(DataType, Box<[u8]>),
    Function(Box<Function>),
}

impl CustomOp {
    /// The most bytes in an element of an [`untyped`](Self::untyped) function.
    pub const MOST_ELEMENT_BYTES: usize = 256;

    /// The sum of each rank's input times that rank's `scalar`. `f16` and `bf16` are multiplied and added in `f32`,
    /// and rounded once. Integers wrap.
    pub fn premul_sum<T: Element>(scalar: T) -> Self {
        Self::premul_sum_bytes(T::TYPE, bytemuck::bytes_of(&scalar)).expect("the scalar has its type's size")
    }

    /// [`premul_sum`](Self::premul_sum) for a type that is known only at run time.
    pub fn premul_sum_bytes(data_type: DataType, scalar: &[u8]) -> Result<Self> {
        let element_bytes = data_type.size();
        if scalar.len() != element_bytes {
            let given = scalar.len();
            return Err(Error::argument(format_args!(
                "scalar has {given} bytes, but {data_type} has {element_bytes}"
            )));
        }
        let repeat = |summed_in, factor: &[u8]| {
            Rule::PremulSum(summed_in, factor.repeat(FACTOR_BYTES / factor.len()).into())
        };
        let widened = |factor: f32| repeat(DataType::F32, &factor.to_ne_bytes());
        let rule = match data_type {
            DataType::F16 => widened(bytemuck::pod_read_unaligned::<f16>(scalar).to_f32()),
            DataType::Bf16 => widened(bytemuck::pod_read_unaligned::<bf16>(scalar).to_f32()),
            _ => repeat(data_type, scalar),
        };
        Ok(Self(Arc::new(Definition { data_type: Some(data_type), element_bytes, rule, bitwise: None })))
    }

    /// Combines the bits of elements of `data_type`. Unlike a function of the caller's, it is compared between ranks.
    pub fn bitwise(data_type: DataType, op: Bitwise) -> Self {
        fn bytewise(combine: impl Fn(u8, u8) -> u8 + Send + Sync + 'static) -> Box<Function> {
            Box::new(move |left, right, _| left.iter_mut().zip(right).for_each(|(a, &b)| *a = combine(*a, b)))
        }
        let rule = Rule::Function(match op {
            Bitwise::And => bytewise(|a, b| a & b),
            Bitwise::Or => bytewise(|a, b| a | b),
            Bitwise::Xor => bytewise(|a, b| a ^ b),
        });
        let element_bytes = data_type.size();
        Self(Arc::new(Definition { data_type: Some(data_type), element_bytes, rule, bitwise: Some(op) }))
    }

    /// A function that combines each element of its second slice into that of its first. Ranks are folded from left
    /// to right in rank order, so it need be neither associative nor commutative.
    ///
    /// It gets a call's elements in runs of any length, on any rank, and on whichever thread drives the call. It must
    /// not use a communicator. If it panics, the communicator fails.
    pub fn new<T: Element>(combine: impl Fn(&mut [T], &[T]) + Send + Sync + 'static) -> Self {
        let function = move |left: &mut [u8], right: &[u8], _| {
            combine(bytemuck::cast_slice_mut(left), bytemuck::cast_slice(right))
        };
        let rule = Rule::Function(Box::new(function));
        Self(Arc::new(Definition {
            data_type: Some(T::TYPE),
            element_bytes: size_of::<T>(),
            rule,
            bitwise: None,
        }))
    }

    /// [`new`](Self::new) for elements of `element_bytes`, which a [raw](crate::Call::from_raw) call then counts in.
    /// Both slices are aligned to 16 bytes. The third argument says how many bytes into the input they start.
    pub fn untyped(
        element_bytes: usize,
        combine: impl Fn(&mut [u8], &[u8], usize) + Send + Sync + 'static,
    ) -> Result<Self> {
        if !(1..=Self::MOST_ELEMENT_BYTES).contains(&element_bytes) {
            let most = Self::MOST_ELEMENT_BYTES;
            return Err(Error::argument(format_args!(
                "an element has {element_bytes} bytes, but must have 1 to {most}"
            )));
        }
        Ok(Self(Arc::new(Definition {
            data_type: None,
            element_bytes,
            rule: Rule::Function(Box::new(combine)),
            bitwise: None,
        })))
    }

    #[inline]
    pub(crate) fn definition(&self) -> &Definition {
        &self.0
    }
}

impl fmt::Debug for CustomOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if let Rule::Function(_) = self.0.rule { "Function" } else { "PremulSum" };
        f.debug_struct(name).field("element_bytes", &self.0.element_bytes).finish_non_exhaustive()
    }
}

/// How a reduction combines elements. It is made from an [`Op`] or a [`&CustomOp`](CustomOp).
#[derive(Clone, Copy, Debug)]
pub enum Reduction<'a> {
    /// One of the library's.
    Builtin(Op),
    /// One of the caller's.
    Custom(&'a CustomOp),
}

impl From<Op> for Reduction<'_> {
    #[inline]
    fn from(op: Op) -> Self {
        Self::Builtin(op)
    }
}

impl<'a> From<&'a CustomOp> for Reduction<'a> {
    #[inline]
    fn from(op: &'a CustomOp) -> Self {
        Self::Custom(op)
    }
}

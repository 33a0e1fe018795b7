//! Operations beyond the built-in ones.

use ccl_core::{Bitwise, DataType, Element, Error, Op, Result, Stage};
use ccl_device::cpu::{Kernels, Targets};
use ccl_device::gpu::Scalar;
use std::ptr::with_exposed_provenance;
use std::sync::Arc;
use std::{fmt, slice};

/// A factor is kept this many times over, so that a kernel can multiply by it as by a buffer.
const FACTOR_BYTES: usize = 2048;

/// A pre-multiplied sum, a bitwise operation, or a function of the caller's. It is cheap to clone.
///
/// Only the first works on a GPU.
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
    /// That of a pre-multiplied sum. While it is only an address, the rule has no factors.
    pub scalar: Option<Scalar>,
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

    /// The sum of each rank's input times that rank's `scalar`. Narrower floats are multiplied and added in `f32`,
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
        let mut bits = [0; 8];
        bits[..element_bytes].copy_from_slice(scalar);
        let (summed_in, mut factor) = (summed_in(data_type), bits);
        if summed_in != data_type {
            let to = Targets::only(factor.as_mut_ptr(), false);
            // SAFETY: each holds one number.
            unsafe { Kernels::best().fold(data_type, Op::Sum, Stage::First).run(&[bits.as_ptr()], to, 1, 1) };
        }
        let factors = factor[..summed_in.size()].repeat(FACTOR_BYTES / summed_in.size());
        Ok(Self::multiplying(data_type, Scalar::Given(u64::from_le_bytes(bits)), factors.into()))
    }

    /// [`premul_sum`](Self::premul_sum) with a scalar that each call reads anew. A call on host memory does so when it
    /// is made. For one on a GPU the scalar lies there, and is read when the stream comes to the call.
    ///
    /// # Safety
    /// `scalar` must then point to one element, which nothing is writing.
    pub unsafe fn premul_sum_at(data_type: DataType, scalar: *const u8) -> Self {
        Self::multiplying(data_type, Scalar::At(scalar.expose_provenance()), Box::default())
    }

    fn multiplying(data_type: DataType, scalar: Scalar, factors: Box<[u8]>) -> Self {
        let (element_bytes, rule) = (data_type.size(), Rule::PremulSum(summed_in(data_type), factors));
        Self(Arc::new(Definition {
            data_type: Some(data_type),
            element_bytes,
            rule,
            bitwise: None,
            scalar: Some(scalar),
        }))
    }

    /// Reads a scalar in host memory that has only been named so far.
    #[cold]
    pub(crate) fn read_scalar(&mut self) -> Result<()> {
        if let Definition { data_type: Some(data_type), scalar: Some(Scalar::At(address)), .. } = *self.0 {
            // SAFETY: the caller of `premul_sum_at` vouched for it.
            let bytes = unsafe { slice::from_raw_parts(with_exposed_provenance(address), data_type.size()) };
            *self = Self::premul_sum_bytes(data_type, bytes)?;
        }
        Ok(())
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
        Self(Arc::new(Definition {
            data_type: Some(data_type),
            element_bytes,
            rule,
            bitwise: Some(op),
            scalar: None,
        }))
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
            scalar: None,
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
            scalar: None,
        })))
    }

    #[inline]
    pub(crate) fn definition(&self) -> &Definition {
        &self.0
    }
}

fn summed_in(data_type: DataType) -> DataType {
    if data_type.widens(Op::Sum) { DataType::F32 } else { data_type }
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

//! Element types, and the operations that reduce them.

use half::{bf16, f16};
use strum::{Display, EnumString, FromRepr, VariantArray};

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[repr(u8)]
#[expect(missing_docs, reason = "each is the Rust type of that name")]
pub enum DataType {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// 8 bits, of which 4 are the exponent. It has no infinity, so a result beyond 448 stops there.
    F8E4M3,
    /// 8 bits, of which 5 are the exponent.
    F8E5M2,
}

impl DataType {
    /// Every type.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        self as u8 > Self::U64 as u8
    }

    /// The bytes in one accumulator: the form in which a partial result of `op` is kept and sent.
    ///
    /// Narrow floats accumulate in `f32`, so that they are rounded once. Integer averages accumulate in 64
    /// bits, or 128 for 64-bit elements, so that they cannot overflow.
    #[inline]
    pub const fn accumulator_size(self, op: Op) -> usize {
        match (self, op) {
            (Self::F16 | Self::Bf16 | Self::F8E4M3 | Self::F8E5M2, _) => 4,
            (Self::I64 | Self::U64, Op::Avg) => 16,
            (_, Op::Avg) if !self.is_float() => 8,
            _ => self.size(),
        }
    }

    /// Whether the accumulators of `op` are wider than elements. Otherwise they are the same thing.
    #[inline]
    pub const fn widens(self, op: Op) -> bool {
        self.accumulator_size(op) > self.size()
    }
}

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, FromRepr, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[repr(u8)]
pub enum Op {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Prod,
    /// The least. NaN wins, and -0 is below +0.
    Min,
    /// The greatest. NaN wins, and +0 is above -0.
    Max,
    /// The sum, divided once by the number of ranks. Integers don't overflow, and truncate toward zero.
    Avg,
}

impl Op {
    /// Every operation.
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// How integers are combined bit by bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, FromRepr)]
#[repr(u8)]
pub enum Bitwise {
    /// The bits that all ranks have set.
    #[strum(to_string = "band")]
    And,
    /// The bits that any rank has set.
    #[strum(to_string = "bor")]
    Or,
    /// The bits that an odd number of ranks have set.
    #[strum(to_string = "bxor")]
    Xor,
}

/// Where a fold stands in a reduction, which decides whether it reads and writes elements or accumulators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Stage {
    /// The whole reduction: elements in, elements out.
    Whole,
    /// Elements in, accumulators out.
    First,
    /// Accumulators in, accumulators out.
    Middle,
    /// Accumulators in, elements out.
    Last,
}

impl Stage {
    /// Every stage.
    pub const ALL: &[Self] = &[Self::Whole, Self::First, Self::Middle, Self::Last];

    /// Whether the sources are accumulators.
    #[inline]
    pub const fn reads_accumulators(self) -> bool {
        matches!(self, Self::Middle | Self::Last)
    }

    /// Whether the result is left unfinished, as accumulators. Otherwise it is divided and rounded.
    #[inline]
    pub const fn writes_accumulators(self) -> bool {
        matches!(self, Self::First | Self::Middle)
    }
}

/// A Rust type that collectives can carry. Only this library implements it.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The same type, as a value.
    const TYPE: DataType;
}

mod sealed {
    /// Buffers are measured by `TYPE`, so a wrong implementation would read out of bounds.
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $name:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: DataType = DataType::$name;
        }
    )*};
}
elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);

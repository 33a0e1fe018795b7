//! The types of arrays' elements, which are more than the library's own.

use ccl::DataType;
use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Bool,
    Int,
    Uint,
    Float,
    Bfloat,
    E4m3,
    E5m2,
    Complex,
    /// Bytes that can be moved but not reduced. The number is DLPack's code for them, or 0.
    Opaque(u8),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Element {
    pub class: Class,
    pub bytes: usize,
}

impl Element {
    pub const BYTE: Self = Self { class: Class::Uint, bytes: 1 };

    /// The library's type for this one, or for each half of a complex number.
    pub fn number(self) -> Option<DataType> {
        use {Class::*, DataType::*};
        Some(match (self.class, self.bytes) {
            (Int, 1) => I8,
            (Int, 2) => I16,
            (Int, 4) => I32,
            (Int, 8) => I64,
            (Uint | Bool, 1) => U8,
            (Uint, 2) => U16,
            (Uint, 4) => U32,
            (Uint, 8) => U64,
            (E4m3, 1) => F8E4M3,
            (E5m2, 1) => F8E5M2,
            (Bfloat, 2) => Bf16,
            (Float, 2) | (Complex, 4) => F16,
            (Float, 4) | (Complex, 8) => F32,
            (Float, 8) | (Complex, 16) => F64,
            _ => return None,
        })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.bytes * 8;
        match self.class {
            Class::Bool => write!(f, "bool"),
            Class::Int => write!(f, "int{bits}"),
            Class::Uint => write!(f, "uint{bits}"),
            Class::Float => write!(f, "float{bits}"),
            Class::Bfloat => write!(f, "bfloat{bits}"),
            Class::E4m3 => write!(f, "float8_e4m3fn"),
            Class::E5m2 => write!(f, "float8_e5m2"),
            Class::Complex => write!(f, "complex{bits}"),
            Class::Opaque(_) => write!(f, "an opaque type of {bits} bits"),
        }
    }
}

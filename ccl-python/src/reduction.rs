//! Python's operations on Python's types, in the library's terms.

use crate::array::Processor;
use crate::element::{Class, Element};
use crate::error::{Result, invalid};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ccl::{Bitwise, CustomOp, DataType, Op, bf16, f16};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};
use std::ops::{Add, Mul, Sub};

/// How a call's elements travel and combine.
pub struct Arithmetic {
    pub data_type: DataType,
    /// How many of the library's elements one of the array's is.
    pub scale: usize,
    pub op: Op,
    pub custom: Option<CustomOp>,
}

impl Arithmetic {
    /// For a call that only moves data.
    pub fn moving(element: Element) -> Self {
        let data_type = element.number().unwrap_or(DataType::U8);
        Self { data_type, scale: element.bytes / data_type.size(), op: Op::Sum, custom: None }
    }

    /// `op` is a name, or a `PremulSum`.
    pub fn reducing(element: Element, op: &Bound<PyAny>, processor: Processor) -> Result<Self> {
        let plain = Self::moving(element);
        if element.number().is_none() {
            invalid!("{element} can be moved, but not reduced");
        }
        let Ok(name) = op.cast::<PyString>() else {
            return Ok(Self { custom: Some(premultiplied(element, plain.data_type, op)?), ..plain });
        };
        let name = name.to_str()?;
        let built_in = |op| Ok(Self { op, ..Self::moving(element) });
        let custom = |op| match processor {
            Processor::Host => Ok(Self { scale: 1, custom: Some(op), ..Self::moving(element) }),
            Processor::Gpu => invalid!("op is {name}, which works on {element} only in host memory"),
        };
        let bitwise = |op| custom(CustomOp::bitwise(plain.data_type, op));
        use Class::*;
        match (name, element.class) {
            ("sum" | "max" | "bor", Bool) => built_in(Op::Max),
            ("prod" | "min" | "band", Bool) => built_in(Op::Min),
            ("sum", _) => built_in(Op::Sum),
            ("avg", Int | Uint | Float | Bfloat | E4m3 | E5m2 | Complex) => built_in(Op::Avg),
            ("prod", Int | Uint | Float | Bfloat | E4m3 | E5m2) => built_in(Op::Prod),
            ("min", Int | Uint | Float | Bfloat | E4m3 | E5m2) => built_in(Op::Min),
            ("max", Int | Uint | Float | Bfloat | E4m3 | E5m2) => built_in(Op::Max),
            ("band", Int | Uint) => bitwise(Bitwise::And),
            ("bor", Int | Uint) => bitwise(Bitwise::Or),
            ("bxor", Int | Uint | Bool) => bitwise(Bitwise::Xor),
            ("prod", Complex) if element.bytes == 8 => custom(complex_product::<f32>()?),
            ("prod", Complex) if element.bytes == 16 => custom(complex_product::<f64>()?),
            ("avg" | "prod" | "min" | "max" | "band" | "bor" | "bxor", _) => {
                invalid!("op is {name}, which is not defined for {element}")
            }
            _ => invalid!("op is {name:?}: expected sum, prod, min, max, avg, band, bor or bxor"),
        }
    }
}

fn complex_product<T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>() -> ccl::Result<CustomOp> {
    CustomOp::untyped(size_of::<[T; 2]>(), |left, right, _| {
        for (left, &[c, d]) in cast_slice_mut(left).iter_mut().zip(cast_slice::<_, [T; 2]>(right)) {
            let [a, b]: [T; 2] = *left;
            *left = [a * c - b * d, a * d + b * c];
        }
    })
}

fn premultiplied(element: Element, data_type: DataType, factor: &Bound<PyAny>) -> Result<CustomOp> {
    static PREMUL_SUM: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    // Much else converts to a number, PyTorch's `ReduceOp` too.
    if !factor.is_instance(PREMUL_SUM.import(factor.py(), "ccl_rs", "PremulSum")?)? {
        invalid!(
            "op is of type {}: expected a name such as \"sum\", or a PremulSum",
            factor.get_type().name()?
        );
    }
    let factor: f64 = factor.extract()?;
    // A greater one may have been rounded on its way to a float.
    let is_whole = factor.fract() == 0.0 && factor.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    macro_rules! whole {
        ($integer:ty) => {
            match <$integer>::try_from(factor as i128) {
                Ok(whole) if is_whole && element.class != Class::Bool => CustomOp::premul_sum(whole),
                _ => invalid!("a sum of {element} cannot be premultiplied by {factor}"),
            }
        };
    }
    Ok(match data_type {
        DataType::F16 => CustomOp::premul_sum(f16::from_f64(factor)),
        DataType::Bf16 => CustomOp::premul_sum(bf16::from_f64(factor)),
        DataType::F32 => CustomOp::premul_sum(factor as f32),
        DataType::F64 => CustomOp::premul_sum(factor),
        DataType::I8 => whole!(i8),
        DataType::U8 => whole!(u8),
        DataType::I16 => whole!(i16),
        DataType::U16 => whole!(u16),
        DataType::I32 => whole!(i32),
        DataType::U32 => whole!(u32),
        DataType::I64 => whole!(i64),
        DataType::U64 => whole!(u64),
        DataType::F8E4M3 | DataType::F8E5M2 => invalid!("a sum of {element} cannot be premultiplied"),
    })
}

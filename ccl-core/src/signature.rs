//! What ranks must agree on about a call.

use crate::{Algorithm, Bitwise, Collective, DataType, Op};
use std::fmt::{self, Display};

/// A call's arguments, packed to travel with each of its messages and to be compared in two instructions.
///
/// The call's sequence number travels beside it, in the message's channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Signature {
    count: u64,
    /// From the lowest byte: collective, type, operation, algorithm, two bytes of root, and two of *detail*: the
    /// size of an element for a user's function, and otherwise how many calls are bundled.
    kind: u64,
}

const OP_SHIFT: u32 = 16;
const DETAIL_SHIFT: u32 = 48;
const FIRST_BITWISE: u8 = 0xf0;
const PREMUL_SUM: u8 = 0xfe;
const FUNCTION: u8 = 0xff;

const _: () = assert!(crate::MAX_RANKS <= 1 << 16);

impl Signature {
    /// Packs the arguments, leaving out those that `collective` doesn't have.
    #[inline]
    pub fn new(
        collective: Collective,
        data_type: DataType,
        op: Op,
        algorithm: Algorithm,
        root: usize,
    ) -> Self {
        // The two ends of a message must have equal signatures.
        let collective = if collective == Collective::Recv { Collective::Send } else { collective };
        let op = if collective.reduces() { op } else { Op::Sum };
        let root = if collective.is_rooted() { root as u64 } else { 0 };
        let low = u32::from_le_bytes([collective as u8, data_type as u8, op as u8, algorithm as u8]);
        Self { count: 0, kind: u64::from(low) | root << 32 }
    }

    /// Whether the call has a root.
    pub fn is_rooted(self) -> bool {
        Collective::from_repr(self.kind as u8).is_some_and(Collective::is_rooted)
    }

    /// The same call with a pre-multiplied sum as its operation.
    pub fn with_premul_sum(self) -> Self {
        self.with_op(PREMUL_SUM)
    }

    /// The same call with a bitwise operation.
    pub fn with_bitwise(self, op: Bitwise) -> Self {
        self.with_op(FIRST_BITWISE + op as u8)
    }

    /// The same call with a user's function on elements of `bytes` as its operation.
    pub fn with_function(self, bytes: u16) -> Self {
        self.with_op(FUNCTION).with_detail(bytes)
    }

    /// A bundle of this many calls, which differ from this one only in their counts. With 0 it is one call again.
    pub fn bundling(self, calls: u16) -> Self {
        self.with_detail(calls)
    }

    /// How many calls it bundles, or 0.
    pub fn bundled(self) -> usize {
        if (self.kind >> OP_SHIFT) as u8 == FUNCTION { 0 } else { (self.kind >> DETAIL_SHIFT) as usize }
    }

    /// Its count.
    pub fn count(self) -> usize {
        self.count as usize
    }

    fn with_op(self, op: u8) -> Self {
        Self { kind: self.kind & !(0xff << OP_SHIFT) | u64::from(op) << OP_SHIFT, ..self }
    }

    fn with_detail(self, detail: u16) -> Self {
        Self { kind: self.kind & !(0xffff << DETAIL_SHIFT) | u64::from(detail) << DETAIL_SHIFT, ..self }
    }

    /// The same call with this count. In an uneven collective it is the count that one pair exchanges.
    #[inline]
    pub fn with_count(self, count: usize) -> Self {
        Self { count: count as u64, ..self }
    }
}

impl Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [collective, data_type, op, algorithm, ..] = self.kind.to_le_bytes();
        let (Some(collective), Some(data_type), Some(algorithm)) = (
            Collective::from_repr(collective),
            DataType::from_repr(data_type),
            Algorithm::from_repr(algorithm),
        ) else {
            return f.write_str("an unknown call");
        };
        write!(f, "{collective}(")?;
        if collective != Collective::Barrier {
            write!(f, "count {}, {data_type}", self.count)?;
        }
        match (Op::from_repr(op), Bitwise::from_repr(op.wrapping_sub(FIRST_BITWISE))) {
            _ if !collective.reduces() => {}
            (Some(op), _) => write!(f, ", {op}")?,
            (_, Some(op)) => write!(f, ", {op}")?,
            _ if op == PREMUL_SUM => f.write_str(", premul_sum")?,
            _ => write!(f, ", a function on elements of {} bytes", self.kind >> DETAIL_SHIFT)?,
        }
        if collective.is_rooted() {
            write!(f, ", root {}", (self.kind >> 32) as u16)?;
        }
        f.write_str(")")?;
        if Algorithm::of(collective).len() > 1 || algorithm == Algorithm::Direct {
            write!(f, " by {algorithm}")?;
        }
        Ok(())
    }
}

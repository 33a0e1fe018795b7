//! What ranks must agree on about a call.

use crate::{Algorithm, Collective, DataType, Op};
use std::fmt::{self, Display};

/// A call's arguments, packed to travel with each of its messages and to be compared in two instructions.
///
/// The call's sequence number travels beside it, in the message's channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Signature {
    count: u64,
    /// From the lowest byte: collective, type, operation, algorithm, then four bytes of root.
    kind: u64,
}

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

    /// The same call with this count. In an uneven collective it is the count that one pair exchanges.
    #[inline]
    pub fn with_count(self, count: usize) -> Self {
        Self { count: count as u64, ..self }
    }
}

impl Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [collective, data_type, op, algorithm, ..] = self.kind.to_le_bytes();
        let (Some(collective), Some(data_type), Some(op), Some(algorithm)) = (
            Collective::from_repr(collective),
            DataType::from_repr(data_type),
            Op::from_repr(op),
            Algorithm::from_repr(algorithm),
        ) else {
            return f.write_str("an unknown call");
        };
        write!(f, "{collective}(")?;
        if collective != Collective::Barrier {
            write!(f, "count {}, {data_type}", self.count)?;
        }
        if collective.reduces() {
            write!(f, ", {op}")?;
        }
        if collective.is_rooted() {
            write!(f, ", root {}", self.kind >> 32)?;
        }
        f.write_str(")")?;
        if Algorithm::of(collective).len() > 1 || algorithm == Algorithm::Direct {
            write!(f, " by {algorithm}")?;
        }
        Ok(())
    }
}

//! Calls as words, which can be a kernel's argument.

use crate::job::{Job, Region};
use ccl_core::{Collective, DataType, Holds, Op, Rank};
use ccl_device::gpu::{Queue, Scalar};
use std::iter;
use std::ops::Range;

#[derive(Default)]
pub struct Letter(Vec<u64>);

/// A call as it was read from a letter.
pub struct Errand {
    pub collective: Collective,
    pub data_type: DataType,
    pub op: Op,
    pub scalar: Option<Scalar>,
    pub root: Rank,
    pub input: Side,
    pub output: Side,
}

/// A buffer on the GPU.
pub struct Side {
    pub holds: Holds,
    pub base: usize,
    /// Where each block starts and the last one ends, in bytes.
    starts: Vec<usize>,
}

impl Letter {
    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn add(&mut self, job: &Job) {
        let (form, scalar) = match job.scalar() {
            None => (0, 0),
            Some(Scalar::Given(bits)) => (1, bits),
            Some(Scalar::At(address)) => (2, address as u64),
        };
        let kind = u32::from_le_bytes([job.collective as u8, job.data_type as u8, job.op as u8, form]);
        self.0.extend([kind.into(), scalar, job.root as u64]);
        for Region { base, total, block, starts, .. } in [&job.input, &job.output] {
            // An empty buffer may have any address.
            let base = if *total == 0 { 0 } else { base.addr() };
            self.0.extend([base, *block, starts.len()].iter().chain(starts).map(|&word| word as u64));
        }
    }
}

/// The calls in a letter that `rank` of `size` wrote.
pub fn read(letter: &[u64], rank: Rank, size: usize) -> impl Iterator<Item = Errand> {
    let mut words = letter.iter().map(|&word| word as usize);
    iter::from_fn(move || {
        let [collective, data_type, op, form] = (words.next()? as u32).to_le_bytes();
        let (collective, data_type) = (Collective::from_repr(collective)?, DataType::from_repr(data_type)?);
        let (scalar, root) = (words.next()?, words.next()?);
        let scalar = [None, Some(Scalar::Given(scalar as u64)), Some(Scalar::At(scalar))][usize::from(form)];
        let mut side = |holds| {
            let (base, block, listed) = (words.next()?, words.next()?, words.next()?);
            let mut starts = match holds {
                Holds::Nothing => vec![0],
                Holds::OneBlock => vec![0, block],
                Holds::BlockPerRank if listed == 0 => (0..=size).map(|rank| rank * block).collect(),
                Holds::BlockPerRank => words.by_ref().take(listed).collect(),
            };
            starts.iter_mut().for_each(|start| *start *= data_type.size());
            Some(Side { holds, base, starts })
        };
        let (sends, receives) = collective.holds(rank == root);
        let (input, output) = (side(sends)?, side(receives)?);
        Some(Errand { collective, data_type, op: Op::from_repr(op)?, scalar, root, input, output })
    })
}

impl Errand {
    pub fn queue(&self) -> Queue {
        Queue::of(self.collective, self.root)
    }

    /// The bytes in this rank's longest block.
    pub fn longest(&self) -> usize {
        self.input.blocks().chain(self.output.blocks()).map(|block| block.len()).max().unwrap_or(0)
    }

    /// Whether it reads or writes any of these addresses.
    pub fn touches(&self, range: &Range<usize>) -> bool {
        let scalar = if let Some(Scalar::At(start)) = self.scalar {
            start..start + self.data_type.size()
        } else {
            0..0
        };
        [self.input.span(), self.output.span(), scalar]
            .iter()
            .any(|own| own.start.max(range.start) < own.end.min(range.end))
    }
}

impl Side {
    /// The addresses of each block.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.array_windows().map(|[start, end]| self.base + start..self.base + end)
    }

    pub fn span(&self) -> Range<usize> {
        self.base..self.base + self.starts[self.starts.len() - 1]
    }
}

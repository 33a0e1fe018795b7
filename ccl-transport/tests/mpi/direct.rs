//! MPI's own collectives, against a reference.

use crate::support::*;
use ccl_core::Collective::{self, *};
use ccl_core::{DataType, ErrorKind, Op, Rank};
use ccl_transport::fabric::mpi::{Comm, Direct, Mpi};
use std::ptr;

const RANKS: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Case {
    collective: Collective,
    data_type: DataType,
    op: Op,
    root: Rank,
    scale: usize,
    /// A bit for each rank.
    in_place: usize,
}

impl Case {
    /// The length of the block that goes between two ranks. Some uneven ones are empty.
    fn length(&self, from: Rank, to: Rank) -> usize {
        self.scale
            * match self.collective {
                Allgatherv | Gatherv => [2, 0, 3][from],
                ReduceScatterv | Scatterv => [2, 0, 3][to],
                Alltoallv if self.in_place == 0 => (2 * from + to) % 4,
                Alltoallv => (from + to) % 3,
                Barrier => 0,
                _ => 1,
            }
    }

    /// Integers take any value, so sums wrap. Floats are small whole numbers, so no order of folding rounds.
    fn block(&self, from: Rank, to: Rank) -> Vec<i64> {
        let is_personal = matches!(self.collective.even(), ReduceScatter | Alltoall | Scatter);
        let mut random = fastrand::Rng::with_seed((from * RANKS + if is_personal { to } else { 0 }) as u64);
        let element = |_| match self.data_type {
            DataType::F32 | DataType::F64 => random.i64(1..100),
            other => random.i64(..) >> (64 - 8 * other.size()),
        };
        (0..self.length(from, to)).map(element).collect()
    }

    fn input(&self, rank: Rank) -> Vec<Vec<i64>> {
        match self.collective.even() {
            Broadcast | Scatter if rank != self.root => vec![],
            ReduceScatter | Alltoall | Scatter => (0..RANKS).map(|to| self.block(rank, to)).collect(),
            _ => vec![self.block(rank, rank)],
        }
    }

    fn output(&self, rank: Rank) -> Vec<Vec<i64>> {
        let blocks = (0..RANKS).map(|from| self.block(from, rank));
        let is_unsigned = self.data_type.to_string().starts_with('u');
        let order = |&value: &i64| if is_unsigned { i128::from(value as u64) } else { i128::from(value) };
        let fold = |(a, b): (i64, i64)| match self.op {
            Op::Sum => a.wrapping_add(b),
            Op::Prod => a.wrapping_mul(b),
            Op::Min => std::cmp::min_by_key(a, b, order),
            _ => std::cmp::max_by_key(a, b, order),
        };
        match self.collective.even() {
            Reduce | Gather if rank != self.root => vec![],
            Broadcast | Scatter => vec![self.block(self.root, rank)],
            Allgather | Alltoall | Gather => blocks.collect(),
            _ => blocks.reduce(|a, b| a.into_iter().zip(b).map(fold).collect()).into_iter().collect(),
        }
    }

    fn bytes(&self, blocks: &[Vec<i64>]) -> Vec<u8> {
        let bits = |&value: &i64| match self.data_type {
            DataType::F32 => (value as f32).to_bits().into(),
            DataType::F64 => (value as f64).to_bits(),
            _ => value as u64,
        };
        blocks
            .iter()
            .flatten()
            .flat_map(|it| bits(it).to_le_bytes().into_iter().take(self.data_type.size()))
            .collect()
    }

    fn starts(&self, blocks: &[Vec<i64>]) -> Vec<usize> {
        let entries = if self.collective.is_uneven() && blocks.len() == RANKS { RANKS + 1 } else { 0 };
        (0..entries).map(|block| blocks[..block].iter().map(Vec::len).sum()).collect()
    }

    fn check(&self, comm: &Comm) {
        let rank = comm.rank();
        let (inputs, outputs) = (self.input(rank), self.output(rank));
        let (input, output) = (self.bytes(&inputs), self.bytes(&outputs));
        let in_place = self.in_place >> rank & 1 == 1 && !input.is_empty() && !output.is_empty();
        // One allocation holds both buffers and guards, so that any stray write shows.
        let own_block = |blocks: &[Vec<i64>]| 8 + self.bytes(&blocks[..rank]).len();
        let (input_at, output_at) = match (in_place, inputs.len(), outputs.len()) {
            (false, ..) => (8, 16 + input.len()),
            (true, 1, RANKS) => (own_block(&outputs), 8),
            (true, RANKS, 1) => (8, own_block(&inputs)),
            (true, ..) => (8, 8),
        };
        let mut memory = vec![0xA5; 24 + input.len() + output.len()];
        memory[input_at..][..input.len()].copy_from_slice(&input);
        let mut expected = memory.clone();
        expected[output_at..][..output.len()].copy_from_slice(&output);

        let base = memory.as_mut_ptr();
        let address =
            |at, bytes: &[u8]| if bytes.is_empty() { ptr::null_mut() } else { base.wrapping_add(at) };
        let Self { collective, data_type, op, root, .. } = *self;
        let call = Direct {
            collective,
            data_type,
            op,
            root,
            input: address(input_at, &input),
            output: address(output_at, &output),
            in_place,
            count: self.length(rank, rank),
            input_starts: &self.starts(&inputs),
            output_starts: &self.starts(&outputs),
        };
        // SAFETY: the buffers are as the call says.
        unsafe { comm.run(call) }.unwrap_or_else(|error| panic!("{self:?}: {error}"));
        assert!(memory == expected, "rank {rank}: {self:?}");
    }
}

fn world() -> Comm {
    Mpi::start().unwrap().duplicate_world().unwrap()
}

fn collectives() -> impl Iterator<Item = Collective> {
    Collective::ALL.iter().copied().filter(|it| !it.is_point_to_point())
}

#[test]
fn every_collective_in_place_and_not() {
    on_ranks(RANKS, || {
        let comm = world();
        for collective in collectives() {
            for (scale, root) in [(0, 0), (1, 1), (5, 0), (40_001, 2)] {
                for in_place in [0b000, 0b111, 0b101] {
                    Case { collective, data_type: DataType::I32, op: Op::Sum, root, scale, in_place }
                        .check(&comm);
                }
            }
        }
    });
}

#[test]
fn every_type_and_operation_on_offer() {
    on_ranks(RANKS, || {
        let comm = world();
        let mut offered = 0;
        for &data_type in DataType::ALL {
            let case =
                Case { collective: Allgatherv, data_type, op: Op::Avg, root: 0, scale: 301, in_place: 0 };
            case.check(&comm);
            for &op in Op::ALL.iter().filter(|&&op| comm.offers(Allreduce, data_type, op, 301)) {
                Case { collective: Allreduce, op, ..case }.check(&comm);
                offered += 1;
            }
        }
        assert_eq!(offered, 28);
    });
}

#[test]
fn all_ranks_refuse_what_one_cannot_pass() {
    on_ranks(2, || {
        let comm = world();
        assert!(comm.offers(Allreduce, DataType::F32, Op::Sum, (1 << 29) - 1));
        assert!(!comm.offers(Allreduce, DataType::F32, Op::Sum, 1 << 29));
        assert!(!comm.offers(Allgather, DataType::U8, Op::Sum, 1 << 30));
        assert!(!comm.offers(Send, DataType::U8, Op::Sum, 1));

        // Only the root's own block is long. The pages are never touched.
        let (huge, is_root) = ((1 << 31) + 7, comm.rank() == 0);
        let mut memory = vec![0_u8; huge + 1];
        let starts = [0, huge, huge + 1];
        let call = Direct {
            collective: Gatherv,
            data_type: DataType::U8,
            op: Op::Sum,
            root: 0,
            input: memory.as_ptr(),
            output: memory.as_mut_ptr(),
            in_place: is_root,
            count: if is_root { huge } else { 1 },
            input_starts: &[],
            output_starts: if is_root { &starts } else { &[] },
        };
        // SAFETY: the buffers are as the call says.
        expect_error(unsafe { comm.run(call) }, ErrorKind::InvalidArgument, "below 2 GiB");
        expect_error(comm.broadcast(&mut [0], 2), ErrorKind::InvalidArgument, "root is 2");
        exchange(&comm, 0);
    });
}

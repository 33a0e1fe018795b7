//! Wrong results that users have met in other libraries, with the right ones.

use crate::support::case::Case;
use crate::support::{LENDING, processes, processes_with, ranks, ranks_with, settings};
use ccl::{Collective, DataType, Element, Op, bf16, f16};
use std::fmt::Debug;

/// Rank `r` gives `inputs[r]`, in every rotation of the ranks, by every algorithm, in a vector's body and tail.
fn assert_reduces<T: Element + Debug>(inputs: &[T], op: Op, expected: T) {
    for algorithm in ["recursive_doubling", "tree", "blockwise"] {
        ranks_with(inputs.len(), &settings(&[("CCL_ALLREDUCE", algorithm)]), |world| {
            for (turn, count) in (0..inputs.len()).flat_map(|turn| [(turn, 1), (turn, 67), (turn, 40_001)]) {
                let mut data = vec![inputs[(world.rank() + turn) % inputs.len()]; count];
                world.allreduce(&mut data, op).unwrap();
                let wrong = data.iter().find(|got| bytemuck::bytes_of(*got) != bytemuck::bytes_of(&expected));
                assert!(wrong.is_none(), "{op} of {inputs:?} gave {wrong:?}");
            }
        });
    }
}

#[test]
fn narrow_floats_are_rounded_once() {
    assert_reduces(&[256.0, 1.0, 1.0, 1.0, 1.0].map(bf16::from_f32), Op::Sum, bf16::from_f32(260.0));
    // In three groups, whose partial sums travel between ranks.
    let mut many = [bf16::from_f32(0.25); 17];
    many[0] = bf16::from_f32(256.0);
    assert_reduces(&many, Op::Sum, bf16::from_f32(260.0));
}

#[test]
fn narrow_floats_are_rounded_to_nearest() {
    assert_reduces(&[1.0, 0.005859375].map(bf16::from_f64), Op::Sum, bf16::from_f64(1.0078125));
}

#[test]
fn averages_truncate_and_do_not_overflow() {
    assert_reduces(&[7, 8, 10], Op::Avg, 8i32);
    assert_reduces(&[-7, -8, -10], Op::Avg, -8i32);
    assert_reduces(&[100i8; 3], Op::Avg, 100);
    assert_reduces(&[u64::MAX; 9], Op::Avg, u64::MAX);
    assert_reduces(&[f16::from_f32(60000.0); 4], Op::Avg, f16::from_f32(60000.0));
}

#[test]
fn nan_wins_and_zeroes_are_ordered() {
    for op in [Op::Min, Op::Max] {
        assert_reduces(&[1.0, f32::from_bits(0xffc0_1234), 3.0, 4.0], op, f32::from_bits(0x7fc0_0000));
        assert_reduces(&[1.0, f32::NAN, 3.0, 4.0].map(bf16::from_f32), op, bf16::from_bits(0x7fc0));
    }
    assert_reduces(&[0.0, -0.0f64], Op::Min, -0.0);
    assert_reduces(&[0.0, -0.0f64], Op::Max, 0.0);
}

#[test]
fn bits_depend_on_neither_size_nor_collective() {
    ranks(4, |world| {
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let row: Vec<f32> = (0..5120).map(|_| random.f32() - 0.5).collect();
        let (mut alone, mut tiled) = (row.clone(), row.repeat(2048));
        world.allreduce(&mut alone, Op::Sum).unwrap();
        world.allreduce(&mut tiled, Op::Sum).unwrap();
        assert!(tiled.chunks(5120).all(|row| row == alone));

        let mut few = [0.0; 3];
        world.allreduce((&row[..3], &mut few), Op::Sum).unwrap();
        assert_eq!(few, alone[..3]);
        let mut shard = [0.0; 1280];
        world.reduce_scatter((&row, &mut shard), Op::Sum).unwrap();
        assert_eq!(shard, alone[1280 * world.rank()..][..1280]);
        let mut at_root = row.clone();
        world.reduce(&mut at_root, Op::Sum, 3).unwrap();
        assert_eq!(at_root, if world.rank() == 3 { alone } else { row });
    });
}

#[test]
fn tails_are_written_and_guards_are_not() {
    for size in [1, 3, 7] {
        ranks(size, |world| {
            let small =
                Collective::ALL.iter().flat_map(|&collective| (0..=67).map(move |count| (collective, count)));
            let large = [(1 << 20) - 1, 1 << 20, (1 << 20) + 1].map(|count| (Collective::Allreduce, count));
            for (seed, (collective, count)) in
                (0..).zip(small.chain(large)).filter(|(_, (c, _))| !c.is_point_to_point())
            {
                let data_type = DataType::ALL[seed as usize % DataType::ALL.len()];
                Case { collective, data_type, op: Op::Sum, root: size - 1, count, seed }.run(world);
            }
        });
    }
}

#[test]
fn allgatherv_in_place() {
    ranks(3, |world| {
        let mut all = vec![world.rank() as i32 + 1; 1_000_008];
        world.allgatherv(&mut all, &[5, 0, 1_000_003]).unwrap();
        assert!(all[..5] == [1; 5] && all[5..].iter().all(|&value| value == 3));
    });
}

#[test]
fn more_bytes_than_31_bits_count() {
    processes(2, |world| {
        let mut data = vec![world.rank() as u8 + 1; (1 << 31) + 7];
        *data.last_mut().unwrap() = 20;
        world.allreduce(&mut data, Op::Sum).unwrap();
        assert_eq!(data.pop(), Some(40));
        assert!(data.chunks(4096).all(|page| page == &[3; 4096][..page.len()]));
    });
}

#[test]
fn more_elements_than_32_bits_count() {
    const COUNT: usize = (1 << 32) + 5;
    let marks = [(0, 1), (4, 2), (1 << 31, 3), ((1 << 32) - 1, 4), (1 << 32, 5), (COUNT - 1, 6)];
    processes_with(2, &settings(&[LENDING]), |world| {
        // Zeroes that are only read take no memory, so only rank 1's output does.
        let mut input = vec![0u8; COUNT];
        marks.iter().for_each(|&(at, value)| input[at] = value);
        let mut output = vec![9; COUNT * world.rank()];
        let check = |output: &mut [u8], factor| {
            for &(at, value) in &marks[..marks.len() * world.rank()] {
                assert_eq!(std::mem::take(&mut output[at]), factor * value);
            }
            assert!(output.chunks(4096).all(|page| page == &[0; 4096][..page.len()]));
            output.fill(9);
        };
        world.reduce((&input, &mut output), Op::Sum, 1).unwrap();
        check(&mut output, 2);
        if world.rank() == 0 { world.send(&input, 1) } else { world.recv(&mut output, 0) }.unwrap();
        check(&mut output, 1);
    });
}

#[test]
fn blocks_may_lie_apart() {
    use ccl::{Call, Collective, DataType, ErrorKind, Shape};
    ranks(3, |world| {
        let rank = world.rank() as u32;
        let addresses =
            |blocks: &mut [Vec<u32>]| Vec::from_iter(blocks.iter_mut().map(|it| it.as_mut_ptr().cast()));
        let run = |collective, send: &mut [Vec<u32>], recv: &mut [Vec<u32>]| {
            let shape = Shape::new(collective, DataType::U32, send[0].len());
            let (send, recv) = (addresses(send), addresses(recv));
            // SAFETY: every block has the shape's count, and is a vector of its own.
            world.run(unsafe { Call::from_blocks(shape, &send, &recv) })
        };
        // The second of a size would find the recipe of the first, if it had left one.
        for count in [5, 5, 300_007] {
            let blocks = |value: &dyn Fn(u32) -> u32| [0, 1, 2].map(|peer| vec![value(peer); count]);
            let (mut send, mut recv) = (blocks(&|peer| 10 * rank + peer), blocks(&|_| 99));
            run(Collective::Alltoall, &mut send, &mut recv).unwrap();
            assert!(recv == blocks(&|peer| 10 * peer + rank));
            run(Collective::Allgather, &mut send[..1], &mut recv).unwrap();
            assert!(recv == blocks(&|peer| 10 * peer));
            run(Collective::ReduceScatter, &mut send, &mut recv[..1]).unwrap();
            assert!(recv[0] == vec![30 + 3 * rank; count]);
            let outcome = run(Collective::Alltoall, &mut send[..2], &mut recv);
            crate::support::assert_fails(outcome, ErrorKind::InvalidArgument, &["send list has 2"]);
        }
    });
}

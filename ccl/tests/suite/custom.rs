//! Pre-multiplied sums, and the caller's own functions.

use crate::support::{assert_fails, ranks, ranks_with, settings};
use ccl::{Call, Collective, Communicator, CustomOp, DataType, Element, ErrorKind, Op, Shape, bf16, f16};
use std::fmt::Debug;

/// Checks an operation in each reducing collective, in place and not. `expected` gives the result for an index.
fn check_all<T: Element + PartialEq + Debug>(
    world: &Communicator,
    op: &CustomOp,
    input: impl Fn(usize) -> T,
    expected: impl Fn(usize) -> T,
) {
    let (rank, size) = (world.rank(), world.size());
    for block in [0, 1, 67, 150_000 / size] {
        let input: Vec<_> = (0..block * size).map(&input).collect();
        let expected: Vec<_> = (0..block * size).map(&expected).collect();
        let (mut apart, mut in_place) = (input.clone(), input.clone());
        world.allreduce((&input, &mut apart), op).unwrap();
        world.allreduce(&mut in_place, op).unwrap();
        assert!(apart == expected && in_place == expected, "allreduce of {}", input.len());

        for root in [0, size - 1] {
            let mut data = input.clone();
            world.reduce(&mut data, op, root).unwrap();
            assert!(data == *if rank == root { &expected } else { &input }, "reduce of {}", input.len());
        }
        let (own, mut data) = (rank * block..(rank + 1) * block, input.clone());
        world.reduce_scatter(&mut data, op).unwrap();
        assert!(data[own.clone()] == expected[own], "reduce_scatter of {block}");
    }
}

#[test]
fn each_rank_multiplies_by_its_own_scalar() {
    for size in [1, 2, 3, 9] {
        ranks(size, |world| {
            // All of it is exact in f32, and the narrow types can hold neither the products nor the partial sums.
            let (scalar, value) =
                (|rank| 1.0 + rank as f32 / 64.0, |rank, index| ((index * 7 + rank) % 251) as f32);
            let (rank, sum) =
                (world.rank(), |index| (0..size).map(|it| scalar(it) * value(it, index)).sum::<f32>());
            type ByIndex<'a> = &'a dyn Fn(usize) -> f32;
            fn check<T: Element + PartialEq + Debug>(
                world: &Communicator,
                from: fn(f32) -> T,
                (scalar, value, sum): (f32, ByIndex, ByIndex),
            ) {
                check_all(
                    world,
                    &CustomOp::premul_sum(from(scalar)),
                    |it| from(value(it)),
                    |it| from(sum(it)),
                );
            }
            let own = |index| value(rank, index);
            check(world, |it| it, (scalar(rank), &own, &sum));
            check(world, f64::from, (scalar(rank), &own, &sum));
            check(world, f16::from_f32, (scalar(rank), &own, &sum));
            check(world, bf16::from_f32, (scalar(rank), &own, &sum));
            let wrapped = |index| (0..size).map(|it| (it + 3) * index).sum::<usize>() as u8;
            check_all(world, &CustomOp::premul_sum(rank as u8 + 3), |index| index as u8, wrapped);
        });
    }
}

#[test]
fn a_scalar_of_one_gives_the_bits_of_the_sum() {
    ranks(9, |world| {
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let mut sums: Vec<_> = (0..50_000).map(|_| random.f32() - 0.5).collect();
        let mut weighted = sums.clone();
        world.allreduce(&mut sums, Op::Sum).unwrap();
        world.allreduce(&mut weighted, &CustomOp::premul_sum(1.0f32)).unwrap();
        assert!(sums == weighted);
    });
}

/// Neither associative nor commutative.
fn mix(left: u32, right: u32) -> u32 {
    left.rotate_left(5).wrapping_mul(31) ^ right
}

#[test]
fn a_function_folds_in_rank_order() {
    for (size, algorithm) in [(1, ""), (2, ""), (5, "ring"), (9, "")] {
        ranks_with(size, &settings(&[("CCL_ALLREDUCE", algorithm)]), |world| {
            let op = CustomOp::new(|left: &mut [u32], right| {
                left.iter_mut().zip(right).for_each(|(left, &right)| *left = mix(*left, right))
            });
            let value = |rank: usize, index: usize| (index * 1009 + rank * 7) as u32;
            let expected = |index| (0..size).map(|rank| value(rank, index)).reduce(mix).unwrap();
            check_all(world, &op, |index| value(world.rank(), index), expected);
        });
    }
}

#[test]
fn a_function_gets_whole_elements_of_any_size_and_their_offset() {
    for (size, width) in [(2, 3), (3, 24), (9, 255)] {
        ranks(size, |world| {
            let op = CustomOp::untyped(width, move |left, right, offset| {
                assert!(
                    left.len() % width == 0 && left.len() == right.len() && right.as_ptr().addr() % 16 == 0
                );
                for (index, (left, right)) in left.chunks_mut(width).zip(right.chunks(width)).enumerate() {
                    assert_eq!(right[0], (offset / width + index) as u8);
                    left[width - 1] += right[width - 1];
                }
            });
            let (op, count) = (op.unwrap(), 900_000 / width);
            let elements = |last| {
                let element = move |index| {
                    (0..width).map(move |byte| if byte == width - 1 { last } else { index as u8 })
                };
                Vec::from_iter((0..count).flat_map(element))
            };
            let (mut data, shape) = (elements(1), Shape::new(Collective::Allreduce, DataType::U8, count));
            // SAFETY: the data holds `count` of the operation's elements.
            world
                .run(unsafe { Call::from_raw(shape, data.as_ptr(), data.as_mut_ptr()) }.with_op(&op))
                .unwrap();
            assert!(data == elements(size as u8));
        });
    }
}

#[test]
fn an_operation_must_fit_its_call() {
    ranks(2, |world| {
        let bad = |outcome, words| assert_fails(outcome, ErrorKind::InvalidArgument, words);
        let wide = CustomOp::untyped(8, |_, _, _| {}).unwrap();
        bad(world.allreduce(&mut [0f32], &CustomOp::premul_sum(0.5f64)), &["op", "f64", "f32"]);
        bad(world.allreduce(&mut [0f32], &wide), &["8 bytes", "f32"]);
        bad(CustomOp::untyped(257, |_, _, _| {}).map(drop), &["257", "256"]);
        bad(CustomOp::premul_sum_bytes(DataType::F16, &[0; 4]).map(drop), &["scalar", "4 bytes"]);
        bad(world.run(Call::barrier().with_tag(1)), &["tag"]);
        let premul = CustomOp::premul_sum(1.0f32);
        let op = if world.rank() == 0 { ccl::Reduction::from(&premul) } else { Op::Sum.into() };
        assert_fails(world.allreduce(&mut [0f32], op), ErrorKind::Mismatch, &["premul_sum", "rank 1"]);
    });
}

#[test]
fn bitwise_operations_are_told_apart() {
    use ccl::Bitwise::{And, Or, Xor};
    ranks(3, |world| {
        let bitwise = |op| CustomOp::bitwise(ccl::DataType::U16, op);
        for (op, expected) in [(And, 0x100), (Or, 0x10f), (Xor, 0x109)] {
            let mut bits = [0x100u16 | 3 << world.rank(); 67];
            world.allreduce(&mut bits, &bitwise(op)).unwrap();
            assert_eq!(bits, [expected; 67]);
        }
        let outcome = world.allreduce(&mut [1u16], &bitwise([And, Or, Or][world.rank()]));
        assert_fails(outcome, ErrorKind::Mismatch, &["band", "bor"]);
    });
}

#[test]
fn a_function_that_panics_fails_the_call_everywhere() {
    ranks(2, |world| {
        let op = CustomOp::new(|_: &mut [u8], _| std::panic::resume_unwind(Box::new(())));
        assert_fails(world.allreduce(&mut vec![0u8; 1 << 20], &op), ErrorKind::InvalidUsage, &["panicked"]);
    });
}

//! `Communicator::split` and `split_shared`.

use crate::conformance::run_random;
use crate::support::processes;
use ccl::{Call, Communicator, ErrorKind, Op, Result};

type Split = fn(&Communicator, Option<u32>, i32) -> Result<Option<Communicator>>;
const SPLITS: [Split; 2] = [Communicator::split, Communicator::split_shared];

/// The ranks in `world` of `child`'s members, in `child`'s order.
fn members(world: &Communicator, child: &Communicator) -> Vec<u32> {
    let mut all = vec![world.rank() as u32; child.size()];
    child.allgather(&mut all[..]).unwrap();
    all
}

#[test]
fn ranks_are_grouped_by_colour_and_ordered_by_key_then_rank() {
    let choices = [(Some(u32::MAX), 5), (Some(0), 0), (None, 0), (Some(u32::MAX), i32::MIN), (Some(0), 0)];
    processes(choices.len(), |world| {
        let (color, key) = choices[world.rank()];
        let expected = [vec![3, 0], vec![1, 4], vec![], vec![3, 0], vec![1, 4]];
        // In the last, one colour shares and the other doesn't.
        for split in [SPLITS[0], SPLITS[1], SPLITS[usize::from(world.rank() < 4)]] {
            let found = split(world, color, key).unwrap().map_or(vec![], |child| members(world, &child));
            assert_eq!(found, expected[world.rank()]);
        }
    });
}

#[test]
fn a_child_splits_again_and_outlives_its_parent() {
    processes(4, |world| {
        for (first, second) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let reversed = SPLITS[first](world, Some(0), -(world.rank() as i32)).unwrap().unwrap();
            let pair = SPLITS[second](&reversed, Some(reversed.rank() as u32 / 2), 0).unwrap().unwrap();
            drop(reversed);
            assert_eq!(members(world, &pair), [[1, 0], [3, 2]][world.rank() / 2]);
        }
    });
}

/// On several hosts, some children span them and some don't.
#[test]
fn children_and_their_parent_take_turns() {
    processes(5, |world| {
        for colors in [[0, 1, 0, 1, 1], [0, 0, 1, 1, 1]] {
            let [apart, sharing] = SPLITS.map(|split| {
                split(world, Some(colors[world.rank()]), world.rank() as i32 % 3).unwrap().unwrap()
            });
            assert_eq!(apart.topology().groups(), sharing.topology().groups());
            [&apart, &sharing, world, &sharing].into_iter().for_each(|each| run_random(each, 12, 1 << 20));
        }
    });
}

#[test]
fn calls_on_children_that_share_start_in_any_order() {
    processes(3, |world| {
        let children = [0, 1, 2].map(|turn| ((world.rank() + turn) % 3) as i32);
        let children = children.map(|key| world.split_shared(Some(0), key).unwrap().unwrap());
        for length in [1, 5000, 400_000] {
            let start = |turn: usize| {
                let index = (world.rank() + turn) % 3;
                let data = vec![index as u32; length];
                (index as u32, children[index].start(data, |data| Call::allreduce(data, Op::Sum)).unwrap())
            };
            let requests = [0, 1, 2].map(start);
            world.barrier().unwrap();
            for (index, request) in requests {
                assert!(request.wait().unwrap() == vec![3 * index; length]);
            }
        }
    });
}

#[test]
fn an_aborted_child_cannot_split_and_leaves_its_parent_working() {
    processes(2, |world| {
        let alone = world.split(Some(world.rank() as u32), 0).unwrap().unwrap();
        alone.abort();
        let mut sum = [1u8];
        world.allreduce(&mut sum, Op::Sum).unwrap();
        assert_eq!((alone.split(Some(0), 0).unwrap_err().kind(), sum), (ErrorKind::Aborted, [2]));
    });
}

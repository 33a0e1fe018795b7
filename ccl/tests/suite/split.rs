//! `Communicator::split`.

use crate::conformance::run_random;
use crate::support::processes;
use ccl::{Communicator, ErrorKind, Op};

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
        let found = world.split(color, key).unwrap().map_or(vec![], |child| members(world, &child));
        assert_eq!(found, [vec![3, 0], vec![1, 4], vec![], vec![3, 0], vec![1, 4]][world.rank()]);
    });
}

#[test]
fn a_child_splits_again_and_outlives_its_parent() {
    processes(4, |world| {
        let reversed = world.split(Some(0), -(world.rank() as i32)).unwrap().unwrap();
        let pair = reversed.split(Some(reversed.rank() as u32 / 2), 0).unwrap().unwrap();
        drop(reversed);
        assert_eq!(members(world, &pair), [[1, 0], [3, 2]][world.rank() / 2]);
    });
}

/// On several hosts, some children span them and some don't.
#[test]
fn children_and_their_parent_take_turns() {
    processes(5, |world| {
        for colors in [[0, 1, 0, 1, 1], [0, 0, 1, 1, 1]] {
            let child = world.split(Some(colors[world.rank()]), world.rank() as i32 % 3).unwrap().unwrap();
            [&child, world, &child].into_iter().for_each(|each| run_random(each, 15, 1 << 20));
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

//! `Communicator::split`.

use ccl::{Communicator, ErrorKind, Op};

/// The ranks in `world` of `child`'s members, in `child`'s order.
fn members(world: &Communicator, child: &Communicator) -> ccl::Result<Vec<u32>> {
    let mut all = vec![world.rank() as u32; child.size()];
    child.allgather(&mut all[..])?;
    Ok(all)
}

#[test]
fn ranks_are_grouped_by_colour_and_ordered_by_key_then_rank() {
    let choices = [(Some(u32::MAX), 5), (Some(0), 0), (None, 0), (Some(u32::MAX), i32::MIN), (Some(0), 0)];
    let found = Communicator::run_threads(choices.len(), |world| {
        let (color, key) = choices[world.rank()];
        world.split(color, key)?.map_or(Ok(vec![]), |child| members(world, &child))
    });
    assert_eq!(found.unwrap(), [vec![3, 0], vec![1, 4], vec![], vec![3, 0], vec![1, 4]]);
}

#[test]
fn a_child_splits_again_and_outlives_its_parent() {
    let found = Communicator::run_threads(4, |world| {
        let reversed = world.split(Some(0), -(world.rank() as i32))?.unwrap();
        let pair = reversed.split(Some(reversed.rank() as u32 / 2), 0)?.unwrap();
        drop(reversed);
        members(world, &pair)
    });
    assert_eq!(found.unwrap(), [[1, 0], [1, 0], [3, 2], [3, 2]]);
}

#[test]
fn an_aborted_child_cannot_split_and_leaves_its_parent_working() {
    let found = Communicator::run_threads(2, |world| {
        let alone = world.split(Some(world.rank() as u32), 0)?.unwrap();
        alone.abort();
        let mut sum = [1u8];
        world.allreduce(&mut sum, Op::Sum)?;
        Ok((alone.split(Some(0), 0).unwrap_err().kind(), sum))
    });
    assert_eq!(found.unwrap(), [(ErrorKind::Aborted, [2]); 2]);
}

//! Bad arguments get an error that names them, and leave the communicator working.

use crate::support::{ranks, settings};
use ccl::{Call, Collective::*, Communicator, DataType::F32, ErrorKind, Op, Result, Shape, UniqueId};

#[track_caller]
fn assert_names<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
}

fn assert_still_works(world: &Communicator) {
    let mut one = [1];
    world.allreduce(&mut one, Op::Sum).unwrap();
    assert_eq!(one, [world.size() as i32]);
}

#[test]
fn slices_that_do_not_fit() {
    ranks(3, |world| {
        let (mut four, mut six) = ([0i32; 4], [0i32; 6]);
        assert_names(world.allreduce((&four, &mut six), Op::Sum), "recv buffer has 6 elements");
        assert_names(world.allgather((&four, &mut six)), "needs 12");
        assert_names(world.allgather(&mut four), "in-place buffer has 4");
        assert_names(world.reduce_scatter((&six, &mut four), Op::Sum), "send buffer has 6");
        assert_names(world.reduce_scatter(&mut four[..1], Op::Sum), "in-place buffer has 1");
        assert_names(world.alltoall((&four, &mut six)), "send buffer has 4");
        assert_names(world.alltoall(&mut four), "in-place buffer has 4");
        assert_names(world.broadcast(&mut four, 3), "root is 3");
        assert_names(world.send(&four, usize::MAX), "peer is");
        assert_names(world.allgatherv(&mut six, &[3, 3]), "recv_counts has 2 entries");
        assert_names(world.allgatherv(&mut six, &[3, 3, 3]), "needs 9");
        assert_names(world.allgatherv((&four, &mut six), &[2, 2, 2]), "send count is 4, but recv_counts");
        assert_names(world.reduce_scatterv((&six, &mut four), &[2, 2, 2], Op::Max), "recv count is 4");
        assert_names(world.allgatherv(&mut six, &[usize::MAX, 3, 4]), "more bytes than memory");
        assert_names(world.alltoallv((&six, &mut four[..3]), &[2, 2, 2], &[1, 1, 1]), "but recv_counts");
        let (mut sent, received) = ([2; 3], [2; 3]);
        (sent[(world.rank() + 1) % 3], sent[(world.rank() + 2) % 3]) = (1, 3);
        assert_names(world.alltoallv(&mut six, &sent, &received), "must be equal");
        assert_still_works(world);
    });
}

#[test]
fn pointers_that_cannot_be_right() {
    ranks(3, |world| {
        let mut memory = [0f32; 64];
        let (base, null) = (memory.as_mut_ptr().cast::<u8>(), std::ptr::null_mut());
        // SAFETY: each call either fits the memory, or is refused before any is touched.
        let run = |shape, send: *mut u8, recv| world.run(unsafe { Call::from_raw(shape, send, recv) });
        // Like calls that went well are remembered, which must not let the bad ones through.
        run(Shape::new(Allreduce, F32, 1), base, base.wrapping_add(4)).unwrap();
        run(Shape::new(Allreduce, F32, 8), base, base.wrapping_add(32)).unwrap();
        assert_names(run(Shape::new(Allreduce, F32, 1), null, base), "send buffer is NULL");
        assert_names(run(Shape::new(Allreduce, F32, 1), base, null), "recv buffer is NULL");
        assert_names(run(Shape::new(Allreduce, F32, usize::MAX / 2), base, base), "count is");
        assert_names(run(Shape::new(Alltoall, F32, usize::MAX / 11), base, base), "count is");
        assert_names(run(Shape::new(Allreduce, F32, 8), base, base.wrapping_add(4)), "overlap");
        let uneven = Shape { recv_counts: &[5, 5, 5], ..Shape::new(Allgatherv, F32, 5) };
        assert_names(run(uneven, base.wrapping_add(20 * world.rank() + 4), base), "overlap");
        assert_still_works(world);
    });
}

#[test]
fn joining_with_impossible_numbers() {
    let (id, settings) = (UniqueId::new().unwrap(), settings(&[]));
    assert_names(Communicator::join_with(&id, 2, 2, &settings), "rank is 2");
    assert_names(Communicator::join_with(&id, 0, 0, &settings), "number of ranks is 0");
    assert_names(Communicator::join_with(&id, 0, usize::MAX, &settings), "number of ranks");
    assert_names(UniqueId::from_bytes(&[0; 128]), "id is not");
    assert_names("not an id".parse::<UniqueId>(), "id is not");
    assert_eq!(format!(" {id}\r\n").to_uppercase().parse(), Ok(id));
}

//! All ranks of a communicator in one process.

use crate::arguments::natural;
use crate::{Failure, Handle, Join, Out, Result};
use ccl::{Rank, UniqueId};
use std::ffi::c_int;

/// As many ranks as one host can have.
const MOST: usize = 1024;

/// Fills `comms` with the ranks of a new communicator, or with NULL. `prepare` takes the id, a rank, the size and that
/// rank's device, which without `devices` is its number.
///
/// # Safety
/// `comms` and `devices` are each NULL, or have `count` elements.
pub unsafe fn join_all(
    comms: Out<Handle>,
    (count_name, count): (&str, c_int),
    devices: *const c_int,
    prepare: impl Fn(UniqueId, Rank, usize, usize) -> Result<Join>,
) -> Result {
    let size = natural(count_name, count)?;
    if !(1..=MOST).contains(&size) {
        return Err(Failure::argument(format_args!("{count_name} is {size}, but must be 1 to {MOST}")));
    }
    // SAFETY: The caller vouches for the length.
    let give = |rank, handle| unsafe { comms.element(rank) }.write("comms", handle).map(drop);
    (0..size).try_for_each(|rank| give(rank, Handle::NULL))?;
    let id = UniqueId::local()?;
    let prepare = |rank| {
        let device = match devices.is_null() {
            true => rank,
            // SAFETY: Likewise.
            false => natural("device", unsafe { devices.add(rank).read_unaligned() })?,
        };
        prepare(id.clone(), rank, size, device)
    };
    let joins = (0..size).map(prepare).collect::<Result<Vec<_>>>()?;
    let handles = Vec::from_iter(joins.iter().map(Join::handle));
    Join::start_together(joins, true)
        .inspect_err(|_| handles.iter().for_each(|handle| _ = handle.destroy()))?;
    handles.iter().enumerate().try_for_each(|(rank, &handle)| give(rank, handle))
}

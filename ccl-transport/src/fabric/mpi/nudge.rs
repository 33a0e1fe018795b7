//! Letting MPI work while a rank waits for something else.
//!
//! A call may return while MPI still holds some of what it sent, say for a connection that is not up yet. That moves
//! only in later calls. If this rank then waited for the receiver without making any, both would wait for ever.

use super::MPI;
use std::cell::Cell;

thread_local! {
    /// Whether this thread is in a join that began with a call to MPI.
    static IS_MEETING: Cell<bool> = const { Cell::new(false) };
}

/// Lets MPI work, if this library has used it. Returns whether it is known to have more to do.
///
/// At `MPI_THREAD_SERIALIZED` the program keeps out of MPI only during a call that `uses_mpi`.
pub fn nudge(uses_mpi: bool) -> bool {
    let Some(mpi) = MPI.get() else { return false };
    if mpi.gate.takes_turns() && !uses_mpi && !IS_MEETING.get() {
        return false;
    }
    let Ok(Some(_pass)) = mpi.gate.try_enter() else { return false };
    // SAFETY: the gate is held.
    unsafe { (mpi.table.nudge)() }
}

pub(crate) fn set_meeting(is_meeting: bool) {
    IS_MEETING.set(is_meeting);
}

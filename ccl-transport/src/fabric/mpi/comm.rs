//! A private MPI communicator.

use super::endpoint::MpiEndpoint;
use super::table::{Code, Context, Place};
use super::{Direct, Mpi};
use crate::fabric::Endpoint;
use ccl_core::{Collective, DataType, Error, ErrorKind, Op, Rank, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// An MPI communicator that only this library uses, and whose errors return. Dropping it waits for no peer.
pub struct Comm(pub(super) Arc<Shared>);

/// What a [`Comm`] shares with its endpoint, so that either may be dropped first.
pub(super) struct Shared {
    pub mpi: &'static Mpi,
    pub context: Context,
    place: Place,
    has_had_endpoint: AtomicBool,
}

// SAFETY: the context is used only inside the gate, which enforces MPI's thread level.
unsafe impl Send for Shared {}
// SAFETY: as above. Only the one endpoint changes the context's packets.
unsafe impl Sync for Shared {}

impl Comm {
    /// Calls `make` inside the gate.
    pub(super) fn new(
        mpi: &'static Mpi,
        make: impl FnOnce(&mut Context, &mut Place) -> Code,
    ) -> Result<Self> {
        let _pass = mpi.gate.enter()?;
        let (mut context, mut place) = (std::ptr::null(), Place::default());
        mpi.check(make(&mut context, &mut place), format_args!("make an MPI communicator"))?;
        Ok(Self(Arc::new(Shared { mpi, context, place, has_had_endpoint: false.into() })))
    }

    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.0.place.rank as Rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.place.size as usize
    }

    /// Gives every rank the root's bytes. All must pass the same length, and a join is expected to follow.
    pub fn broadcast(&self, bytes: &mut [u8], root: Rank) -> Result<()> {
        super::set_meeting(true);
        bytes.chunks_mut(1 << 30).try_for_each(|chunk| {
            let data = chunk.as_mut_ptr();
            let call = Direct {
                collective: Collective::Broadcast,
                data_type: DataType::U8,
                op: Op::Sum,
                root,
                input: data,
                output: data,
                in_place: true,
                count: chunk.len(),
                input_starts: &[],
                output_starts: &[],
            };
            // SAFETY: the chunk is both buffers, and is ours to write.
            unsafe { self.run(call) }
        })
    }

    /// The communicator's one endpoint: MPI itself spreads packets over NICs. No peer takes part in this call.
    pub fn endpoint(&self) -> Result<Box<dyn Endpoint>> {
        if self.0.has_had_endpoint.swap(true, Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::InvalidUsage, "an MPI communicator has only one endpoint"));
        }
        Ok(Box::new(MpiEndpoint::new(self.0.clone())))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Without a pass, `MPI_Finalize` has released the context or will.
        if let Ok(_pass) = self.mpi.gate.enter() {
            // SAFETY: the gate is held, and nothing else has the context.
            unsafe { (self.mpi.table.release)(self.context) };
        }
    }
}

//! MPI's blocking collectives.

use crate::IS_OPEN_MPI;
use crate::context::Context;
use crate::table::{self, Blocks, Call, Code, Element, Function, Reduction};
use mpi::ffi::*;
use std::ffi::c_void;

/// `MPI_IN_PLACE`, a cast that the bindings lack.
const IN_PLACE: *mut c_void = std::ptr::without_provenance_mut(if IS_OPEN_MPI { 1 } else { usize::MAX });

pub unsafe extern "C" fn run(context: table::Context, call: &Call) -> Code {
    let Call { function, element, reduction, root, count, ref input, ref output } = *call;
    let address = |blocks: &Blocks| if blocks.data.is_null() { IN_PLACE } else { blocks.data };
    let (from, to) = (address(input), address(output));
    // SAFETY: the caller may call MPI, and vouches for the context and the buffers.
    unsafe {
        let comm = (*context.cast::<Context>()).comm;
        let kind = match element {
            Element::I8 => RSMPI_INT8_T,
            Element::U8 => RSMPI_UINT8_T,
            Element::I16 => RSMPI_INT16_T,
            Element::U16 => RSMPI_UINT16_T,
            Element::I32 => RSMPI_INT32_T,
            Element::U32 => RSMPI_UINT32_T,
            Element::I64 => RSMPI_INT64_T,
            Element::U64 => RSMPI_UINT64_T,
            Element::F32 => RSMPI_FLOAT,
            Element::F64 => RSMPI_DOUBLE,
        };
        let op = match reduction {
            Reduction::Sum => RSMPI_SUM,
            Reduction::Prod => RSMPI_PROD,
            Reduction::Min => RSMPI_MIN,
            Reduction::Max => RSMPI_MAX,
        };
        match function {
            Function::Allreduce => MPI_Allreduce(from, to, count, kind, op, comm),
            Function::Reduce => MPI_Reduce(from, to, count, kind, op, root, comm),
            Function::Broadcast => MPI_Bcast(to, count, kind, root, comm),
            Function::Allgather => MPI_Allgather(from, count, kind, to, count, kind, comm),
            Function::Allgatherv => {
                MPI_Allgatherv(from, count, kind, to, output.counts, output.starts, kind, comm)
            }
            Function::ReduceScatter => MPI_Reduce_scatter_block(from, to, count, kind, op, comm),
            Function::ReduceScatterv => MPI_Reduce_scatter(from, to, input.counts, kind, op, comm),
            Function::Alltoall => MPI_Alltoall(from, count, kind, to, count, kind, comm),
            Function::Alltoallv => MPI_Alltoallv(
                from,
                input.counts,
                input.starts,
                kind,
                to,
                output.counts,
                output.starts,
                kind,
                comm,
            ),
            Function::Gather => MPI_Gather(from, count, kind, to, count, kind, root, comm),
            Function::Gatherv => {
                MPI_Gatherv(from, count, kind, to, output.counts, output.starts, kind, root, comm)
            }
            Function::Scatter => MPI_Scatter(from, count, kind, to, count, kind, root, comm),
            Function::Scatterv => {
                MPI_Scatterv(from, input.counts, input.starts, kind, to, count, kind, root, comm)
            }
            Function::Barrier => MPI_Barrier(comm),
        }
    }
}

//! The MPI fabric on a real MPI. `tests/mpi` runs these once for each MPI, in a network namespace.

mod direct;
mod endpoint;
mod guest;
mod speed;
mod starting;
mod support;

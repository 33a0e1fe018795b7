//! The libfabric endpoints, on a real library. `tests/libfabric` runs this once for each version.

mod endings;
mod opening;
mod packets;
mod process;
mod station;
mod transfers;

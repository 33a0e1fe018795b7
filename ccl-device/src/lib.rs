//! Reduction and copy kernels of ccl-rs.

pub mod cpu;
pub mod gpu;

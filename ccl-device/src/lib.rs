//! Reduction and copy kernels of ccl-rs.

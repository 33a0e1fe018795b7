//! Rendezvous and links of ccl-rs.

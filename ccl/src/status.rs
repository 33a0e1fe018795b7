//! Looking at the user's running communicators on this host, as `ccl status` does.

pub use ccl_transport::{Activity, Condition, Observed, ObservedRank, observe};

//! libfabric, loaded at run time.

use super::Endpoint;
use crate::nic::Position;
use ccl_core::{Error, NetworkSettings, Rank, Result, Transport};
use std::sync::Arc;

/// Gives a rank's [`Opened::addresses`].
pub type Peers = Arc<dyn Fn(Rank) -> Vec<Vec<u8>> + Send + Sync>;

/// A rank's endpoints, one for each NIC, which know no peers yet.
pub struct Opened {
    provider: String,
}

/// Opens the best provider that the settings allow.
pub fn open(settings: &NetworkSettings, _position: Position, _ranks: usize) -> Result<Option<Opened>> {
    match settings.transport {
        Transport::Ofi => Err(Error::system("use libfabric", "it is not supported yet")),
        _ => Ok(None),
    }
}

/// The library's version and usable providers, if it loads.
pub fn describe() -> Option<String> {
    None
}

impl Opened {
    /// The provider's name, which all ranks must share.
    pub fn provider(&self) -> &str {
        &self.provider
    }

    /// Whether data bypasses the kernel's network stack.
    pub fn is_rdma(&self) -> bool {
        false
    }

    /// The sum of the NICs' speeds, or 0 if that is unknown.
    pub fn bits_per_second(&self) -> u64 {
        0
    }

    /// What peers need to reach each endpoint: at most 256 bytes.
    pub fn addresses(&self) -> Vec<Vec<u8>> {
        Vec::new()
    }

    /// Makes the endpoints ready for the communicator that has this tag.
    pub fn connect(self, _tag: u64, _peers: Peers) -> Result<Vec<Box<dyn Endpoint>>> {
        Ok(Vec::new())
    }
}

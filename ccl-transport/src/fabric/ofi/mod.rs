//! libfabric, loaded at run time: tagged, reliable datagram endpoints, one for each NIC.

mod address;
mod endpoint;
mod guest;
mod library;
mod object;
mod offer;
mod port;
mod provider;
mod queue;
mod window;

use super::Endpoint;
use crate::nic::Position;
use ccl_core::{Error, NetworkSettings, Rank, Result, Transport};
use endpoint::OfiEndpoint;
use port::Port;
use provider::Kind;
use std::sync::Arc;
use std::{env, fs};

/// Gives a rank's [`Opened::addresses`].
pub type Peers = Arc<dyn Fn(Rank) -> Vec<Vec<u8>> + Send + Sync>;

/// A rank's endpoints, one for each NIC, which know no peers yet.
pub struct Opened {
    /// Nearest first, and never empty.
    ports: Vec<Port>,
    ranks: usize,
}

/// Opens the best provider, for a communicator of `ranks`.
///
/// [`Transport::Ofi`] takes any, and fails if there is none. [`Transport::Auto`] takes only one for RDMA, and fails
/// only if that one is there and can't be opened.
pub fn open(settings: &NetworkSettings, position: Position, ranks: usize) -> Result<Option<Opened>> {
    let chosen = match settings.transport {
        Transport::Ofi => offer::choose(offer::all()?.iter(), position, settings)?,
        Transport::Auto if may_have_rdma() => {
            let for_rdma = offer::all().unwrap_or_default().iter().filter(|offer| offer.kind == Kind::Rdma);
            offer::choose(for_rdma, position, settings).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let ports = chosen.into_iter().map(|offer| guest::as_guest(|| Port::open(offer, ranks)));
    let ports = ports.collect::<Result<Vec<_>>>()?;
    Ok((!ports.is_empty()).then_some(Opened { ports, ranks }))
}

/// Whether loading the library, which can take a third of a second, could find anything for RDMA.
fn may_have_rdma() -> bool {
    let is_adapter = |name: &str| ["infiniband", "cxi", "hfi1"].iter().any(|prefix| name.starts_with(prefix));
    let mut devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    env::var_os("FI_PROVIDER").is_some()
        || devices.any(|device| device.file_name().to_str().is_some_and(is_adapter))
}

/// The library's version and its usable providers, best first, if it loads.
pub fn describe() -> Option<String> {
    let (major, minor) = library::load().ok()?.version;
    let mut names = Vec::from_iter(offer::all().unwrap_or_default().iter().map(|offer| &*offer.provider));
    names.dedup();
    let names = if names.is_empty() { "no usable provider".into() } else { names.join(", ") };
    Some(format!("{major}.{minor} ({names})"))
}

impl Opened {
    /// The provider's name, which all ranks must share.
    pub fn provider(&self) -> &str {
        &self.ports[0].offer.provider
    }

    /// Whether data bypasses the kernel's network stack.
    pub fn is_rdma(&self) -> bool {
        self.ports[0].offer.kind == Kind::Rdma
    }

    /// The sum of the NICs' speeds, or 0 if that is unknown.
    pub fn bits_per_second(&self) -> u64 {
        self.ports.iter().map(|port| port.offer.nic.bits_per_second).sum()
    }

    /// What peers need to reach each endpoint: at most 256 bytes.
    pub fn addresses(&self) -> Vec<Vec<u8>> {
        self.ports.iter().map(|port| port.address.encode()).collect()
    }

    /// Makes the endpoints ready for the communicator that has this tag.
    pub fn connect(self, tag: u64, peers: Peers) -> Result<Vec<Box<dyn Endpoint>>> {
        let endpoint =
            |(index, port)| Box::new(OfiEndpoint::new(port, index, tag, self.ranks, peers.clone())) as _;
        Ok(self.ports.into_iter().enumerate().map(endpoint).collect())
    }
}

/// The error of a rank that can't use libfabric at all.
fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::system("use libfabric", cause)
}

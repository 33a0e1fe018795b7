//! Choosing and opening what carries a rank's data between hosts.

use super::table::{Card, Offer, Table};
use super::{Joining, TICK};
use crate::directory::Directory;
use crate::fabric::mpi::Mpi;
use crate::fabric::{Endpoint, ofi};
use crate::net::dial::Listener;
use crate::net::interfaces::{self, Route};
use crate::net::{self, Packets, Tcp, Wire};
use crate::nic::Position;
use crate::service::Service;
use ccl_core::{Error, ErrorKind, Network, NicPolicy, Result, Transport};
use std::net::Ipv4Addr;
use std::sync::Arc;

/// What a rank has opened for its card.
pub struct Opened {
    listener: Listener,
    library: Library,
}

pub enum Library {
    None,
    Ofi(ofi::Opened),
    Mpi(&'static Mpi),
}

impl Joining<'_> {
    /// `index` is the rank's place on its host. If that `is_only_host`, no port is opened to the network.
    pub(super) fn open_network(
        &self,
        index: usize,
        is_only_host: bool,
        seen_as: Option<std::net::IpAddr>,
    ) -> Result<(Opened, Card)> {
        let (settings, claim) = (&self.settings.network, self.own.claim);
        let position = Position { node: self.own.introduction.placement.node(), index };
        let library = match settings.transport {
            Transport::Tcp => Library::None,
            Transport::Mpi => Library::Mpi(Mpi::start()?),
            Transport::Ofi | Transport::Auto => match ofi::open(settings, position, claim.size) {
                Err(error) if settings.transport == Transport::Auto => {
                    (self.hooks.warn)(format!("{error}, so data goes over TCP"));
                    Library::None
                }
                opened => opened?.map_or(Library::None, Library::Ofi),
            },
        };
        let (routes, tcp_speed) = match library {
            _ if is_only_host => (vec![Route::LOOPBACK], 0),
            Library::None => interfaces::for_data(seen_as, position, settings)?,
            // The names in the settings are then the fabric's.
            _ => interfaces::for_data(seen_as, position, &Default::default())?,
        };
        let (offer, bits_per_second) = match &library {
            Library::None => (Offer::Tcp, tcp_speed),
            Library::Ofi(it) => {
                let (provider, is_rdma, addresses) = (it.provider().into(), it.is_rdma(), it.addresses());
                (Offer::Ofi { provider, is_rdma, addresses }, it.bits_per_second())
            }
            Library::Mpi(mpi) => (Offer::Mpi { world_rank: mpi.world().0 }, 0),
        };
        let listener = if is_only_host {
            Listener::at((Ipv4Addr::LOCALHOST, 0).into())
        } else {
            Listener::everywhere(0)
        };
        let listener = listener.map_err(|error| Error::system("listen for other ranks", error))?;
        let usual_connections = if settings.nic_policy == NicPolicy::None { 1 } else { 2 };
        let card = Card {
            rank: claim.rank,
            pid: std::process::id(),
            node: position.node,
            port: listener.port,
            routes,
            connections: settings.connections.map_or(usual_connections, u8::from),
            offer,
            bits_per_second,
            insists: matches!(settings.transport, Transport::Ofi | Transport::Mpi),
        };
        Ok((Opened { listener, library }, card))
    }

    pub(super) fn start_service(&self, table: Table, opened: Opened) -> Result<(Arc<Service>, Library)> {
        let directory = Directory::new(table, self.own.claim.rank, self.own.claim.size, &self.id.key)?;
        Ok((Arc::new(Service::start(directory, opened.listener, self.lobby.clone())?), opened.library))
    }

    /// Waits for the graph of news, and makes the links that all ranks can have.
    pub(super) fn connect(&self, service: &Arc<Service>, library: Library) -> Result<(net::Links, Network)> {
        let directory = service.directory();
        let is_agreed = self.agree(directory)?;
        while let Some(awaited) = service.await_neighbours(TICK).map_err(|error| self.lobby.refuse(error))? {
            self.lobby.check().and_then(|()| self.hooks.check())?;
            if self.started.elapsed() > self.own.timeout {
                let message = format_args!(
                    "{awaited} did not answer, and joining did not end within {:?}",
                    self.own.timeout
                );
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        self.hold.take();
        let tcp =
            if directory.machine().ranks == directory.size() { Network::LOOPBACK } else { Network::TCP };
        let (endpoints, typical): (Vec<Box<dyn Endpoint>>, _) = match library {
            Library::Ofi(opened) if is_agreed => {
                let typical = if opened.is_rdma() { Network::RDMA } else { tcp };
                let cards = directory.clone();
                let addresses = move |peer| match &cards.card(peer).offer {
                    Offer::Ofi { addresses, .. } => addresses.clone(),
                    _ => Vec::new(),
                };
                (opened.connect(directory.tag(), Arc::new(addresses))?, typical)
            }
            // Nothing says what lies under MPI, but a site that asks for it usually has RDMA.
            Library::Mpi(mpi) => (
                vec![mpi.subset(&directory.world_ranks()?, directory.tag() as u32)?.endpoint()?],
                if tcp == Network::TCP { Network::RDMA } else { tcp },
            ),
            _ => (Vec::new(), tcp),
        };
        let (wire, name): (Box<dyn Wire>, _) = match endpoints.is_empty() {
            true => (Box::new(Tcp::new(service.clone())), Offer::Tcp.name()),
            false => (
                Box::new(Packets::new(endpoints, directory.size(), typical == Network::RDMA)),
                directory.own_card().offer.name(),
            ),
        };
        let measured = directory.host_bits_per_second().filter(|_| is_agreed);
        let bytes_per_second = measured.map_or(typical.bytes_per_second, |bits| bits / 8);
        Ok((net::Links::new(wire, name, service.clone()), Network { bytes_per_second, ..typical }))
    }

    /// Whether all ranks made the same offer. Otherwise they use TCP, unless one insists on its own.
    fn agree(&self, directory: &Directory) -> Result<bool> {
        let (first, name) = (directory.card(0), directory.card(0).offer.name());
        let Some(other) = directory.cards().find(|card| card.offer.name() != name) else { return Ok(true) };
        let difference =
            format!("rank {} has {name}, but rank {} has {}", first.rank, other.rank, other.offer.name());
        if directory.cards().any(|card| card.insists) {
            return Err(Error::new(
                ErrorKind::InvalidUsage,
                format_args!("CCL_ATL_TRANSPORT cannot be met: {difference}"),
            ));
        }
        if self.own.claim.rank == 0 {
            (self.hooks.warn)(format!("{difference}, so data goes over TCP"));
        }
        Ok(false)
    }
}

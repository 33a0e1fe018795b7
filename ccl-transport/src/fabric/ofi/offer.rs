//! What the library offers on this host, and which of it a rank takes.

use super::address::{self, Subnet};
use super::library::{self, text};
use super::object::Info;
use super::provider::{self, Kind};
use super::{guest, unusable};
use crate::nic::{self, Nic, Position};
use ccl_core::{Error, NetworkSettings, Result};
use libfabric_sys::*;
use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::{env, fs, iter, slice};

/// One provider on one NIC.
pub struct Offer {
    pub info: Info,
    /// With its layers, as in `verbs;ofi_rxm`.
    pub provider: String,
    pub kind: Kind,
    pub nic: Nic,
    /// Where the NIC has an IP address.
    pub subnet: Option<Subnet>,
}

/// Every offer, a provider's side by side and the best first. The library is slow to list them, so it is asked once.
pub fn all() -> Result<&'static [Offer]> {
    static OFFERS: OnceLock<Vec<Offer>> = OnceLock::new();
    let library = library::load()?;
    guest::as_guest(|| match OFFERS.get() {
        Some(offers) => Ok(&offers[..]),
        None => list(library).map(|offers| &OFFERS.get_or_init(|| offers)[..]),
    })
}

/// The offers that a rank uses: those of the best provider that has an allowed NIC.
pub fn choose<'a>(
    offers: impl Iterator<Item = &'a Offer>,
    position: Position,
    settings: &NetworkSettings,
) -> Result<Vec<&'a Offer>> {
    let (mut allowed, others): (Vec<_>, Vec<_>) = offers.partition(|it| settings.allows_nic(&it.nic.name));
    let Some(&best) = allowed.first() else {
        let mut names = Vec::from_iter(others.iter().map(|offer| &*offer.nic.name));
        names.sort_unstable();
        names.dedup();
        let names = names.join(", ");
        return Err(Error::argument(format_args!("CCL_MNIC_NAME matches none of libfabric's NICs: {names}")));
    };
    allowed.retain(|offer| offer.provider == best.provider && offer.reach() == best.reach());
    let nics = Vec::from_iter(allowed.iter().map(|offer| offer.nic.clone()));
    Ok(nic::choose(&nics, position, settings).into_iter().map(|index| allowed[index]).collect())
}

fn list(library: &Library) -> Result<Vec<Offer>> {
    let mut first = null_mut();
    // SAFETY: the hints are whole, and there is no node or service.
    let code = unsafe { (library.getinfo)(API_VERSION, null(), null(), 0, hints()?.raw(), &mut first) };
    if code < 0 && code != -FI_ENODATA {
        return Err(unusable(format_args!("fi_getinfo: {}", library::words(code))));
    }
    // SAFETY: the list is the library's, and is freed once its entries have been copied.
    let infos: Result<Vec<_>> = unsafe {
        let entries = iter::successors(first.as_ref(), |entry| entry.next.as_ref());
        let infos = entries.map(|entry| Info::copy(entry)).collect();
        (library.freeinfo)(first);
        infos
    };
    let subnets = Subnet::all();
    let mut offers = Vec::from_iter(infos?.into_iter().filter_map(|info| Offer::new(info, &subnets)));

    // Within a kind, the library's order holds. Only a NIC's best entry is kept.
    let providers = Vec::from_iter(offers.iter().map(|offer| offer.provider.clone()));
    let place = |offer: &Offer| providers.iter().position(|name| *name == offer.provider);
    offers.sort_by_cached_key(|it| (it.kind, place(it), it.reach(), it.nic.name.clone()));
    let mut seen = HashSet::new();
    offers.retain(|offer| seen.insert((offer.provider.clone(), offer.nic.name.clone())));
    if offers.is_empty() {
        let filter = env::var("FI_PROVIDER").map(|names| format!(" with FI_PROVIDER={names}"));
        let filter = filter.unwrap_or_default();
        return Err(unusable(format_args!("no provider offers tagged, reliable endpoints{filter}")));
    }
    Ok(offers)
}

/// What is needed of a provider, and every demand of one that is met.
fn hints() -> Result<Info> {
    // SAFETY: blank hints have all their attributes, and nobody else has them.
    unsafe {
        let hints = Info::copy(null())?;
        let info = &mut *hints.raw();
        info.caps = FI_TAGGED | FI_SEND | FI_RECV;
        info.mode = FI_CONTEXT | FI_CONTEXT2;
        (*info.ep_attr).type_ = FI_EP_RDM;
        // `ofi_rxm` takes this only as the default of all sends.
        (*info.tx_attr).op_flags = FI_TRANSMIT_COMPLETE;
        let domain = &mut *info.domain_attr;
        domain.mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR | FI_MR_ENDPOINT;
        domain.threading = FI_THREAD_DOMAIN;
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.control_progress = FI_PROGRESS_MANUAL;
        domain.data_progress = FI_PROGRESS_MANUAL;
        Ok(hints)
    }
}

impl Offer {
    /// None for an entry that can't reach other hosts' ranks, or repeats another.
    fn new(info: Info, subnets: &[Subnet]) -> Option<Self> {
        let view = info.view();
        // SAFETY: the pointers are the library's, and are null or point to what their names say.
        let (provider, name, link, bus, source) = unsafe {
            let nic = view.info.nic.as_ref();
            let source = view.info.src_addr.cast::<u8>().as_ref();
            (
                text(view.fabric.prov_name),
                text(view.domain.name),
                nic.and_then(|nic| nic.link_attr.as_ref()),
                nic.and_then(|nic| nic.bus_attr.as_ref()),
                source.map(|_| slice::from_raw_parts(view.info.src_addr.cast(), view.info.src_addrlen)),
            )
        };
        let ip = source.and_then(|source| address::socket_address(view.info.addr_format, source));
        let ip = ip.map(|address| address.ip());
        // A link-local address holds an interface's number, which means nothing on another host.
        let is_link_local = matches!(ip, Some(IpAddr::V6(ip)) if ip.is_unicast_link_local());
        if is_link_local || provider::is_alias(&name) || link.is_some_and(|link| link.state == FI_LINK_DOWN) {
            return None;
        }
        let interface = PathBuf::from("/sys/class/net").join(&name);
        let device = bus.and_then(pci_folder).unwrap_or_else(|| interface.join("device"));
        let speed = link.map(|link| link.speed as u64).filter(|&speed| speed > 0);
        let speed = speed.or_else(|| Some(u64::from(number(interface.join("speed"))?) * 1_000_000));
        Some(Self {
            kind: Kind::of(&provider, &name),
            nic: Nic { name, node: number(device.join("numa_node")), bits_per_second: speed.unwrap_or(0) },
            subnet: subnets.iter().copied().find(|subnet| Some(subnet.ip) == ip),
            provider,
            info,
        })
    }

    /// Lower is better: loopback is the last resort, and a host with both kinds of IP address uses IPv4.
    fn reach(&self) -> (bool, bool) {
        self.subnet.map_or((false, false), |subnet| (subnet.ip.is_loopback(), subnet.ip.is_ipv6()))
    }
}

fn pci_folder(bus: &fi_bus_attr) -> Option<PathBuf> {
    // SAFETY: the union has no other field.
    let fi_pci_attr { domain_id, bus_id, device_id, function_id } = unsafe { bus.attr.pci };
    let folder = format!("/sys/bus/pci/devices/{domain_id:04x}:{bus_id:02x}:{device_id:02x}.{function_id:x}");
    (bus.bus_type == FI_BUS_PCI).then(|| folder.into())
}

/// The last number in one of the kernel's files, unless it is the -1 that stands for an unknown one.
pub fn number(path: impl AsRef<Path>) -> Option<u32> {
    fs::read_to_string(path).ok()?.split_whitespace().next_back()?.parse().ok()
}

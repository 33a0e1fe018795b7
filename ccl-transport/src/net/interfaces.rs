//! This host's IP addresses, and which of them are likely to reach other hosts.

use crate::machine;
use crate::nic::{self, Nic, Position};
use ccl_core::{Error, NetworkSettings, NicPolicy, Result};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

/// How the interfaces start that lead only to this host's own containers and virtual machines.
const INWARD: [&str; 7] = ["docker", "virbr", "br-", "cni", "cali", "podman", "lxc"];

/// An address and its subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub address: IpAddr,
    prefix: u8,
}

impl Route {
    pub const LOOPBACK: Self = Self { address: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), prefix: 8 };

    pub fn covers(&self, other: IpAddr) -> bool {
        let common = match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        common >= self.prefix.into()
    }
}

/// One address of an interface that is up.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub route: Route,
    /// What a link-local address must be dialled with.
    pub scope: u32,
    has_carrier: bool,
}

/// Whether an address has meaning only together with an interface.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// All but loopback, the likeliest first.
pub fn all() -> Result<Vec<Interface>> {
    let listed = getifaddrs().map_err(|error| Error::system("list the network interfaces", error))?;
    let mut all: Vec<_> = listed.filter_map(Interface::new).collect();
    let gateways = if all.len() > 1 { with_default_route() } else { Vec::new() };
    all.sort_by_key(|it| {
        let (address, has_gateway) = (it.route.address, gateways.contains(&it.name));
        (it.leads_inward(), !it.has_carrier, is_link_local(address), !has_gateway, address.is_ipv6())
    });
    Ok(all)
}

/// Those that are worth telling other hosts of. A link-local address is only if it was `seen`, or if nothing is better.
fn worth_telling(mut interfaces: Vec<Interface>, seen: Option<IpAddr>) -> Vec<Interface> {
    if interfaces.first().is_some_and(|best| !is_link_local(best.route.address)) {
        interfaces.retain(|it| !is_link_local(it.route.address) || Some(it.route.address) == seen);
    }
    interfaces
}

/// Those that `CCL_MNIC_NAME` allows. The meeting saw this host as `seen`, which therefore works and comes first.
fn allowed(seen: Option<IpAddr>, settings: &NetworkSettings) -> Result<Vec<Interface>> {
    let all = all()?;
    let mut allowed =
        worth_telling(all.iter().filter(|it| settings.allows_nic(&it.name)).cloned().collect(), seen);
    if allowed.is_empty() {
        return Err(none_named("CCL_MNIC_NAME", &settings.nic_names.join(","), all));
    }
    allowed.sort_by_key(|it| Some(it.route.address) != seen);
    Ok(allowed)
}

/// The addresses at which other hosts may find this one: all, or those of the `named` interface.
pub fn for_meeting(named: Option<&str>) -> Result<Vec<IpAddr>> {
    let all = all()?;
    let wanted = all.iter().filter(|it| named.is_none_or(|name| it.name == name));
    // An id has room for only a few, so each interface gets one in before any gets a second.
    let mut names = HashSet::new();
    let (firsts, others): (Vec<_>, Vec<_>) = worth_telling(wanted.cloned().collect(), None)
        .into_iter()
        .partition(|it| names.insert(it.name.clone()));
    let addresses: Vec<_> = firsts.iter().chain(&others).map(|it| it.route.address).collect();
    match named {
        Some(name) if addresses.is_empty() && name != "lo" => Err(none_named("CCL_KVS_IFACE", name, all)),
        _ => Ok(addresses),
    }
}

/// The addresses that peers try when they connect to this host, starting with the one that the meeting saw.
pub fn for_peers(seen: Option<IpAddr>, settings: &NetworkSettings) -> Result<Vec<IpAddr>> {
    const MOST: usize = 32;
    // Behind a translating router, no interface has the address that was seen.
    let own = all()?;
    let translated = seen.filter(|&seen| own.iter().all(|it| it.route.address != seen));
    let allowed = allowed(seen, settings)?.into_iter().map(|it| it.route.address);
    Ok(translated.into_iter().chain(allowed).take(MOST).collect())
}

/// Whether any of the addresses is this host's.
pub fn has_any(mut addresses: impl Iterator<Item = IpAddr>) -> Result<bool> {
    let all = all()?;
    Ok(addresses
        .any(|it| it.is_loopback() || it.is_unspecified() || all.iter().any(|own| own.route.address == it)))
}

/// The addresses through which a rank sends TCP data, nearest first, and their speed together in bits a second.
pub fn for_data(
    seen: Option<IpAddr>,
    position: Position,
    settings: &NetworkSettings,
) -> Result<(Vec<Route>, u64)> {
    let (allowed, mut names) = (allowed(seen, settings)?, HashSet::new());
    let is_usable = |it: &Interface| it.name == allowed[0].name || it.has_carrier && !it.leads_inward();
    let usable: Vec<_> = allowed.iter().filter(|it| is_usable(it) && names.insert(&it.name)).collect();
    let nics: Vec<_> = usable.iter().map(|it| it.nic()).collect();
    let mut chosen = nic::choose(&nics, position, settings);
    // Unasked, only an adapter that is known to be fast is worth more than the one that is known to work.
    if settings.nic_policy == NicPolicy::None && nics[chosen[0]].bits_per_second == 0 {
        chosen = vec![0];
    }
    let speed = chosen.iter().map(|&index| nics[index].bits_per_second).sum();
    Ok((chosen.iter().map(|&index| usable[index].route).collect(), speed))
}

fn none_named(setting: &str, value: &str, all: Vec<Interface>) -> Error {
    let names: Vec<_> =
        worth_telling(all, None).iter().map(|it| format!("{} ({})", it.name, it.route.address)).collect();
    let (host, names) = (machine::host_name(), names.join(", "));
    Error::argument(format_args!("{setting} is {value:?}, but the interfaces of {host} are: {names}"))
}

fn with_default_route() -> Vec<String> {
    let names = |file, [name, prefix]: [usize; 2]| {
        let table = fs::read_to_string(format!("/proc/thread-self/net/{file}")).unwrap_or_default();
        let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        let defaults = rows.filter(|row| row.get(prefix).is_some_and(|it| it.trim_matches('0').is_empty()));
        defaults.filter_map(|row| Some(row.get(name)?.to_string())).collect::<Vec<_>>()
    };
    [names("route", [0, 7]), names("ipv6_route", [9, 1])].concat()
}

impl Interface {
    fn new(listed: InterfaceAddress) -> Option<Self> {
        let ip = |address: SockaddrStorage| match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
            (Some(v4), _) => Some((IpAddr::V4(v4.ip()), v4.ip().to_bits().count_ones(), 0)),
            (_, Some(v6)) => Some((IpAddr::V6(v6.ip()), v6.ip().to_bits().count_ones(), v6.scope_id())),
            _ => None,
        };
        let ((address, _, scope), (_, prefix, _)) = (ip(listed.address?)?, ip(listed.netmask?)?);
        // Some sandboxes never report a carrier, and a fresh link takes a moment to, so that only ranks it.
        let is_usable = listed.flags.contains(InterfaceFlags::IFF_UP)
            && !listed.flags.contains(InterfaceFlags::IFF_LOOPBACK);
        is_usable.then_some(Self {
            name: listed.interface_name,
            route: Route { address, prefix: prefix as u8 },
            scope,
            has_carrier: listed.flags.contains(InterfaceFlags::IFF_RUNNING),
        })
    }

    fn leads_inward(&self) -> bool {
        INWARD.iter().any(|start| self.name.starts_with(start))
    }

    fn nic(&self) -> Nic {
        let folder = Path::new("/sys/class/net").join(&self.name);
        let number = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse::<u32>().ok();
        // Virtual interfaces report a made-up speed, unless they stand on real ones.
        let is_real = ["device", "bonding"].iter().any(|entry| folder.join(entry).exists());
        let megabits = number("speed").filter(|_| is_real).unwrap_or(0);
        Nic {
            name: self.name.clone(),
            node: number("device/numa_node"),
            bits_per_second: u64::from(megabits) * 1_000_000,
        }
    }
}

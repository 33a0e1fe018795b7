//! Endpoints' addresses, and which of a peer's to send to.

use if_addrs::IfAddr;
use libfabric_sys::*;
use std::net::{IpAddr, SocketAddr};

/// Leaves room for the format, within 256 bytes.
pub const MOST_NAME_BYTES: usize = 252;

/// An endpoint's name, in the provider's format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub format: u32,
    pub name: Vec<u8>,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        [&self.format.to_le_bytes(), &self.name[..]].concat()
    }

    /// A peer's address, if it has the format of this one. The provider reads it with no length to go by.
    fn decode_alike(&self, bytes: &[u8]) -> Option<Self> {
        let (format, name) = bytes.split_first_chunk()?;
        let is_whole = match self.format {
            FI_ADDR_STR => name.len() <= MOST_NAME_BYTES && name.contains(&0),
            _ => name.len() == self.name.len(),
        };
        let other = Self { format: u32::from_le_bytes(*format), name: name.into() };
        let family = |address: &Self| address.socket_address().map(|it| it.is_ipv4());
        (is_whole && other.format == self.format && family(&other) == family(self)).then_some(other)
    }

    pub fn socket_address(&self) -> Option<SocketAddr> {
        socket_address(self.format, &self.name)
    }

    /// Which of a peer's addresses this one, of its rank's NIC number `index`, sends to.
    ///
    /// Where each NIC is on a network of its own, only the one on the same subnet can be reached.
    pub fn counterpart(&self, index: usize, subnet: Option<Subnet>, encoded: &[Vec<u8>]) -> Option<Self> {
        let is_near =
            |other: &Self| subnet.zip(other.socket_address()).is_some_and(|(own, its)| own.holds(its.ip()));
        let (near, far): (Vec<_>, _) =
            encoded.iter().filter_map(|bytes| self.decode_alike(bytes)).partition(is_near);
        let candidates = if near.is_empty() { far } else { near };
        candidates.get(index.checked_rem(candidates.len())?).cloned()
    }
}

/// Reads a name that is a `sockaddr_in` or a `sockaddr_in6`.
pub fn socket_address(format: u32, name: &[u8]) -> Option<SocketAddr> {
    let (&[family @ .., high, low], rest) = name.split_first_chunk::<4>()?;
    let ip = match (format, u16::from_ne_bytes(family).into()) {
        (FI_SOCKADDR | FI_SOCKADDR_IN, libc::AF_INET) => IpAddr::from(*rest.first_chunk::<4>()?),
        // The flow label comes first.
        (FI_SOCKADDR | FI_SOCKADDR_IN6, libc::AF_INET6) => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes([high, low])))
}

/// An address of this host, with the length of its network's prefix.
#[derive(Clone, Copy, Debug)]
pub struct Subnet {
    pub ip: IpAddr,
    prefix_bits: u32,
}

impl Subnet {
    pub fn all() -> Vec<Self> {
        let subnet = |interface: if_addrs::Interface| match interface.addr {
            IfAddr::V4(it) => Self { ip: it.ip.into(), prefix_bits: it.prefixlen.into() },
            IfAddr::V6(it) => Self { ip: it.ip.into(), prefix_bits: it.prefixlen.into() },
        };
        if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(subnet).collect()
    }

    fn holds(self, other: IpAddr) -> bool {
        match (self.ip, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= self.prefix_bits,
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= self.prefix_bits,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(network: u8, host: u8) -> Address {
        let family = (libc::AF_INET as u16).to_ne_bytes();
        Address {
            format: FI_SOCKADDR_IN,
            name: [&family[..], &[0, 80, 10, 0, network, host], &[0; 8]].concat(),
        }
    }

    #[test]
    fn the_same_subnet_wins_and_then_the_same_index() {
        let peer = [at(1, 2), at(0, 2), at(0, 3)].map(|address| address.encode());
        let chosen = |network, index| {
            let subnet = Subnet { ip: [10, 0, network, 1].into(), prefix_bits: 24 };
            at(network, 1).counterpart(index, Some(subnet), &peer).unwrap()
        };
        assert_eq!([chosen(0, 0), chosen(0, 1), chosen(1, 2)], [at(0, 2), at(0, 3), at(1, 2)]);
        assert_eq!([chosen(7, 0), chosen(7, 4)], [at(1, 2), at(0, 2)]);
    }

    #[test]
    fn malformed_addresses_are_never_chosen() {
        let good = at(0, 2).encode();
        let other_format = Address { format: FI_ADDR_STR, ..at(0, 2) }.encode();
        let bad = [vec![], good[..19].into(), [&good[..], &[0]].concat(), other_format];
        assert_eq!(at(0, 1).counterpart(0, None, &bad), None);

        let named = |name: &[u8]| Address { format: FI_ADDR_STR, name: name.into() };
        let bad = [named(b"no end").encode(), named(&[0; 300]).encode()];
        assert_eq!(named(b"a\0").counterpart(0, None, &bad), None);
    }
}

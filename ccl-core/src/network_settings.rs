//! The settings that matter between hosts.

use crate::settings::switch;
use std::fmt;
use std::num::NonZero;
use strum::{Display, EnumString};

/// What carries data between hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString, strum::FromRepr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[repr(u8)]
pub enum Transport {
    /// libfabric if every rank has the same RDMA provider, and otherwise TCP.
    #[default]
    Auto,
    /// The built-in TCP.
    Tcp,
    /// libfabric, with any provider.
    Ofi,
    /// The program's or the launcher's MPI.
    Mpi,
}

/// Which of its host's NICs a rank uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum NicPolicy {
    /// The best one.
    #[default]
    None,
    /// Those on its own NUMA node.
    Local,
    /// All of them.
    Global,
}

/// A value that no log or listing shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// How ranks on several hosts meet and exchange data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NetworkSettings {
    /// `CCL_ATL_TRANSPORT`.
    pub transport: Transport,
    /// `CCL_ATL_SHM=0`: each rank counts as a host of its own.
    pub isolates_ranks: bool,
    /// `CCL_KVS_IFACE`: the interface on which ranks meet.
    pub meeting_interface: Option<String>,
    /// `CCL_KVS_IP_PORT`: the host and port at which ranks meet.
    pub meeting_address: Option<(String, u16)>,
    /// `CCL_SECRET`: what ranks prove to each other where they meet at a bare address.
    pub secret: Option<Secret>,
    /// `CCL_MNIC`.
    pub nic_policy: NicPolicy,
    /// `CCL_MNIC_NAME`: prefixes of the names of NICs to use, or after `^` to leave out.
    pub nic_names: Vec<String>,
    /// `CCL_MNIC_COUNT`: the most NICs that a rank uses.
    pub most_nics: Option<NonZero<u8>>,
    /// `CCL_MNIC_CONNECTIONS`: the TCP connections to one peer through each NIC.
    pub connections: Option<NonZero<u8>>,
}

impl NetworkSettings {
    /// Whether `CCL_MNIC_NAME` lets a NIC of this name be used.
    pub fn allows_nic(&self, name: &str) -> bool {
        let (excluded, included): (Vec<_>, Vec<_>) =
            self.nic_names.iter().partition(|it| it.starts_with('^'));
        let matches = |prefix: &&String| name.starts_with(prefix.trim_start_matches('^').trim_start());
        (included.is_empty() || included.iter().any(matches)) && !excluded.iter().any(matches)
    }

    /// Returns whether the name, without its `CCL_`, is one of these. A failure describes the good values.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<bool, &'static str> {
        match name {
            "ATL_TRANSPORT" => self.transport = value.parse().or(Err("auto, tcp, ofi or mpi"))?,
            "ATL_SHM" => self.isolates_ranks = !switch(value)?,
            "KVS_IFACE" => self.meeting_interface = Some(value.into()),
            "KVS_IP_PORT" => {
                self.meeting_address =
                    Some(address(value).ok_or("an address and a port, as in 10.0.0.1_29600")?)
            }
            "SECRET" => self.secret = Some(Secret(value.into())),
            "MNIC" => self.nic_policy = value.parse().or(Err("none, local or global"))?,
            "MNIC_NAME" => {
                self.nic_names =
                    value.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
            }
            "MNIC_COUNT" => self.most_nics = Some(value.parse().or(Err("a number from 1 to 255"))?),
            "MNIC_CONNECTIONS" => {
                let count = value.parse().ok().filter(|count: &NonZero<u8>| count.get() <= 16);
                self.connections = Some(count.ok_or("a number from 1 to 16")?)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// oneCCL parts the port with an underscore. People also type a colon, and brackets around IPv6.
fn address(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.rsplit_once(['_', ':'])?;
    let is_cut_in_address = text[host.len()..].starts_with(':') && host.contains(':') && !host.ends_with(']');
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    let port = port.trim().parse::<NonZero<u16>>().ok()?.get();
    (!host.is_empty() && !is_cut_in_address).then(|| (host.into(), port))
}

#[cfg(test)]
mod tests {
    use crate::Settings;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        let parsed = |text| Settings::parse([("CCL_KVS_IP_PORT", text)]).ok()?.network.meeting_address;
        for (text, host) in [
            ("10.0.0.1_29600", "10.0.0.1"),
            (" node_7 : 29600\r\n", "node_7"),
            ("fd00::1_29600", "fd00::1"),
            ("[fd00::1]:29600", "fd00::1"),
        ] {
            assert_eq!(parsed(text), Some((host.into(), 29600)));
        }
        for text in ["10.0.0.1", "_29600", "fd00::1", "node_0", "node_65536"] {
            assert_eq!(parsed(text), None, "{text}");
        }
    }

    #[test]
    fn names_include_and_exclude_by_prefix() {
        let allowed = |names| {
            let settings = Settings::parse([("CCL_MNIC_NAME", names)]).unwrap().network;
            ["eth0", "eth1", "ib0"].map(|name| settings.allows_nic(name))
        };
        assert_eq!(allowed(""), [true; 3]);
        assert_eq!(allowed("eth, ^eth1"), [true, false, false]);
        assert_eq!(allowed("^ eth0,"), [false, true, true]);
    }
}

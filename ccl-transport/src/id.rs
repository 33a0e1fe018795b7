//! The id by which ranks find and trust each other.

use crate::fork::PerProcess;
use crate::join::point;
use crate::key::{Key, Name};
use crate::net::interfaces;
use crate::session::{MAGIC, Message};
use ccl_core::{Error, Result, Secret, Settings};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::sync::Mutex;
use std::{env, fmt, fs};

/// Under the home folder.
pub const KEY_FILE: &str = ".config/ccl-rs/secret";

/// Names one communicator. One process makes it, and gives it to all ranks by any private means.
///
/// It holds a secret: whoever has it can join. It prints as hexadecimal, and parses from that.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UniqueId {
    pub(crate) key: Key,
    pub(crate) venue: Venue,
}

impl Message for UniqueId {}

/// Where the ranks of several hosts meet.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Venue {
    /// Nowhere: they must share a host.
    OneHost,
    /// Nowhere, and the key is no secret: they must share a host and a user.
    OneUser,
    /// In the process that made the id.
    Maker(Addresses),
    /// In rank 0, once it joins.
    RankZero(Addresses),
}

/// As many of a host's addresses as fit in an id.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub port: u16,
    v4: Vec<[u8; 4]>,
    v6: Vec<[u8; 16]>,
}

impl Message for Addresses {}

impl Addresses {
    pub(crate) fn new(best_first: impl IntoIterator<Item = IpAddr>, port: u16) -> Self {
        // The key takes 16 bytes; the kind of venue, the port and the two lengths at most 6.
        let mut room = UniqueId::BYTES - MAGIC.len() - 22;
        let mut fits = |bytes| room.checked_sub(bytes).map(|left| room = left).is_some();
        let mut addresses = Self { port, ..Self::default() };
        for address in best_first {
            match address {
                IpAddr::V4(address) if fits(4) => addresses.v4.push(address.octets()),
                IpAddr::V6(address) if fits(16) => addresses.v6.push(address.octets()),
                _ => {}
            }
        }
        addresses
    }

    /// The name of this very host may stand for loopback, as on Debian, which would lead other hosts astray.
    fn resolve(host: &str, port: u16) -> Result<Self> {
        let unknown =
            |error| Error::argument(format_args!("cannot find the meeting's host {host:?}: {error}"));
        let mut found: Vec<_> = (host, port).to_socket_addrs().map_err(unknown)?.map(|it| it.ip()).collect();
        if found.iter().all(IpAddr::is_loopback) {
            found.extend(interfaces::for_meeting(None)?);
        }
        Ok(Self::new(found, port))
    }

    pub fn hosts(&self) -> impl Iterator<Item = IpAddr> {
        self.v4.iter().map(|&v4| v4.into()).chain(self.v6.iter().map(|&v6| v6.into()))
    }
}

impl UniqueId {
    /// The length of an id as bytes.
    pub const BYTES: usize = 128;

    /// A new, random id.
    ///
    /// Ranks on several hosts meet in the calling process, which listens for them on one TCP port and must live
    /// until they have joined; they can use the id once. With `CCL_KVS_IP_PORT` they meet in rank 0 instead.
    /// Ranks that share one host need neither, and may use the id again.
    pub fn new() -> Result<Self> {
        let settings = crate::settings_from_env()?;
        match &settings.network.meeting_address {
            Some((host, port)) => {
                Ok(Self { key: Key::random()?, venue: Venue::RankZero(Addresses::resolve(host, *port)?) })
            }
            None => Self::hosted(&settings),
        }
    }

    /// A new, random id whose ranks meet in the calling process, whatever `CCL_KVS_IP_PORT` says.
    pub fn hosted(settings: &Settings) -> Result<Self> {
        let own = interfaces::for_meeting(settings.network.meeting_interface.as_deref())?;
        if own.is_empty() {
            return Self::local();
        }
        let key = Key::random()?;
        Ok(Self { key, venue: Venue::Maker(Addresses::new(own, point::expect(key)?)) })
    }

    /// A new, random id for ranks that share one host. It opens no port.
    pub fn local() -> Result<Self> {
        Ok(Self { key: Key::random()?, venue: Venue::OneHost })
    }

    /// The id of ranks that know only where rank 0 will listen. Each process calls it, and its n-th call for an
    /// address gives the same id as any other's.
    ///
    /// The secret is `CCL_SECRET`, or the file `~/.config/ccl-rs/secret`, which only its owner may read. With
    /// neither, only the same user on the same host can join.
    pub fn at(host: &str, port: u16, settings: &Settings) -> Result<Self> {
        static CALLS: PerProcess<Mutex<HashMap<(String, u16), u64>>> = PerProcess::new();
        let addresses = Addresses::resolve(host, port)?;
        let secret = match &settings.network.secret {
            Some(Secret(secret)) => Some(secret.clone().into_bytes()),
            None => read_key_file()?,
        };
        let (secret, venue) = match secret {
            Some(secret) => (secret, Venue::RankZero(addresses)),
            None if interfaces::has_any(addresses.hosts())? => {
                (format!("user {}", rustix::process::geteuid().as_raw()).into_bytes(), Venue::OneUser)
            }
            None => {
                return Err(Error::argument(format_args!(
                    "to meet at {host}, on another host, all ranks need one CCL_SECRET or ~/{KEY_FILE}"
                )));
            }
        };
        let mut calls = CALLS.get().lock().expect("nothing panics under this lock");
        let call = calls.entry((host.into(), port)).and_modify(|count| *count += 1).or_default();
        // Hosts may know rank 0's by different names, so the name is left out.
        let key = Key::PUBLIC.derive(&[&secret, &port.to_le_bytes(), &call.to_le_bytes()]);
        Ok(Self { key, venue })
    }

    /// The id as bytes, for [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut used = self.used_bytes().into_iter();
        std::array::from_fn(|_| used.next().unwrap_or(0))
    }

    /// Reads an id from the start of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let rest = bytes[..bytes.len().min(Self::BYTES)].strip_prefix(&MAGIC);
        let id = rest.and_then(|rest| Self::decode(rest).ok());
        id.ok_or_else(|| Error::argument("id is not a unique id made by this version of ccl-rs"))
    }

    /// What the ranks on this host find each other by.
    ///
    /// Jobs with one secret and one port have the same key, so it also depends on where their rank 0 is.
    pub(crate) fn name_on_host(&self) -> Result<Name> {
        let elsewhere: BTreeSet<_> = match &self.venue {
            Venue::RankZero(addresses) if !interfaces::has_any(addresses.hosts())? => {
                addresses.hosts().collect()
            }
            _ => BTreeSet::new(),
        };
        Ok(self.key.derive(&[b"door", Addresses::new(elsewhere, 0).encode().as_slice()]).name())
    }

    fn used_bytes(&self) -> Vec<u8> {
        [&MAGIC[..], &self.encode()].concat()
    }
}

/// Its bytes, less what editors put around text.
fn read_key_file() -> Result<Option<Vec<u8>>> {
    let Some(path) = env::home_dir().map(|home| home.join(KEY_FILE)).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let unreadable = |error| Error::system(&format!("read {path:?}"), error);
    let file = fs::File::open(&path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    if metadata.mode() & 0o077 != 0 || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(Error::argument(format_args!(
            "{path:?} must be yours alone: own it, and run chmod 600 on it"
        )));
    }
    let mut bytes = Vec::new();
    file.take(1 << 16).read_to_end(&mut bytes).map_err(unreadable)?;
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
        [] => Err(Error::argument(format_args!("{path:?} is empty"))),
        secret => Ok(Some(secret.into())),
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.used_bytes()))
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UniqueId").finish_non_exhaustive()
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&hex::decode(text.trim()).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_keeps_as_many_addresses_as_fit() {
        let v4 = (0..40).map(|last| IpAddr::from([10, 0, 0, last]));
        let v6 = (0..40).map(|last| IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 0, last]));
        for (addresses, kept) in [(Vec::from_iter(v4), 24), (Vec::from_iter(v6), 6)] {
            let venue = Addresses::new(addresses.clone(), u16::MAX);
            assert_eq!(Vec::from_iter(venue.hosts()), addresses[..kept]);
            let id = UniqueId { key: Key::random().unwrap(), venue: Venue::Maker(venue) };
            assert_eq!(UniqueId::from_bytes(&id.to_bytes()), Ok(id.clone()));
            assert_eq!(id.to_string().parse(), Ok(id));
        }
    }
}

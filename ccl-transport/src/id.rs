//! The id by which ranks find and trust each other.

use ccl_core::{Error, Result};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use std::fmt;
use std::str::FromStr;

/// Marks an id, and the version of everything that ranks exchange.
const MAGIC: [u8; 8] = *b"ccl-rs\0\x01";

/// Names one communicator. One process makes it, and gives it to all ranks by any private means.
///
/// It holds a secret: whoever has it can join. It prints as hexadecimal, and parses from that.
#[derive(Clone, PartialEq, Eq)]
pub struct UniqueId {
    secret: [u8; 32],
}

impl UniqueId {
    /// The length of an id as bytes.
    pub const BYTES: usize = 128;

    /// A new, random id.
    pub fn new() -> Result<Self> {
        Ok(Self { secret: random()? })
    }

    /// The id as bytes, for [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let (magic, rest) = bytes.split_at_mut(MAGIC.len());
        magic.copy_from_slice(&MAGIC);
        rest[..self.secret.len()].copy_from_slice(&self.secret);
        bytes
    }

    /// Reads an id from the start of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let secret = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk);
        let foreign = || Error::argument("id is not a unique id made by this version of ccl-rs");
        Ok(Self { secret: *secret.ok_or_else(foreign)? })
    }

    /// A code over `parts` that only a holder of this id can compute, and that doesn't reveal it.
    pub(crate) fn sign(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.secret).expect("HMAC takes keys of any length");
        parts.iter().fold(mac, Hmac::chain_update)
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::system("get random bytes", error))?;
    Ok(bytes)
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.to_bytes()[..MAGIC.len() + self.secret.len()]))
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

//! Secrets, and what is computed from them.

use ccl_core::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// Stands for a key in public. It reveals nothing of it.
pub type Name = [u8; 16];

/// Shows that its maker has a key.
pub type Proof = [u8; 32];

/// A secret of 128 bits.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Key([u8; 16]);

impl Key {
    /// Known to all, and so good only for deriving keys from other secrets.
    pub const PUBLIC: Self = Self([0; 16]);

    pub fn random() -> Result<Self> {
        random().map(Self)
    }

    /// A key for one purpose, from which this one can't be found.
    pub fn derive(&self, purpose: &[&[u8]]) -> Self {
        Self(*self.prove(purpose).first_chunk().expect("a proof is longer than a key"))
    }

    pub fn name(&self) -> Name {
        self.derive(&[b"name"]).0
    }

    pub fn prove(&self, statement: &[&[u8]]) -> Proof {
        self.mac(statement).finalize().into_bytes().into()
    }

    /// Takes the same time wherever a wrong proof differs.
    pub fn verify(&self, statement: &[&[u8]], proof: &Proof) -> bool {
        self.mac(statement).verify_slice(proof).is_ok()
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.0).expect("HMAC takes keys of any length");
        parts.iter().fold(mac, |mac, part| mac.chain_update(part.len().to_le_bytes()).chain_update(part))
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::system("get random bytes", error))?;
    Ok(bytes)
}

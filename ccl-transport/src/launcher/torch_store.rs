//! A client of PyTorch's `TCPStore`, as it is from PyTorch 2.2.
//!
//! A request is one byte and its arguments. Numbers are in the host's byte order, and a string or a list follows
//! its length, which has 64 bits.

use super::deadline::Deadline;
use super::wire::Wire;
use std::io;
use std::net::SocketAddr;

const MAGIC: u32 = 0x3c85_f7ce;
const LONGEST_VALUE: u64 = 4096;
/// The answer to a check or a wait whose keys all exist.
const READY: u8 = 0;
const ONE_KEY: [u8; 8] = 1_u64.to_ne_bytes();

enum Request {
    Validate = 0,
    Set = 1,
    Get = 3,
    Add = 4,
    Check = 5,
    Wait = 6,
}

pub struct TorchStore {
    wire: Wire,
    /// Starts each key.
    prefix: String,
    deadline: Deadline,
}

impl TorchStore {
    pub fn connect(addresses: &[SocketAddr], prefix: String, deadline: Deadline) -> io::Result<Self> {
        let store = Self { wire: Wire::connect(addresses, deadline)?, prefix, deadline };
        store.send(Request::Validate, &[&MAGIC.to_ne_bytes()])?;
        Ok(store)
    }

    pub fn set(&self, key: &str, value: &str) -> io::Result<()> {
        self.send(Request::Set, &[&self.key(key), &counted(value)])
    }

    /// Adds to a counter that starts at 0, and returns the sum.
    pub fn add(&self, key: &str, amount: i64) -> io::Result<i64> {
        self.send(Request::Add, &[&self.key(key), &amount.to_ne_bytes()])?;
        self.wire.receive(self.deadline).map(i64::from_ne_bytes)
    }

    pub fn has(&self, key: &str) -> io::Result<bool> {
        self.send(Request::Check, &[&ONE_KEY, &self.key(key)])?;
        Ok(self.wire.receive(self.deadline)? == [READY])
    }

    /// Waits until the key exists.
    pub fn get(&self, key: &str) -> io::Result<String> {
        let foreign = || io::Error::other("it doesn't answer as a TCPStore does");
        self.send(Request::Wait, &[&ONE_KEY, &self.key(key)])?;
        if self.wire.receive(self.deadline)? != [READY] {
            return Err(foreign());
        }
        self.send(Request::Get, &[&self.key(key)])?;
        let length = u64::from_ne_bytes(self.wire.receive(self.deadline)?);
        if length > LONGEST_VALUE {
            return Err(foreign());
        }
        self.wire.receive_text(length as usize, self.deadline)
    }

    fn key(&self, key: &str) -> Vec<u8> {
        counted(&format!("{}{key}", self.prefix))
    }

    fn send(&self, request: Request, arguments: &[&[u8]]) -> io::Result<()> {
        self.wire.send(&[&[request as u8][..], &arguments.concat()].concat(), self.deadline)
    }
}

fn counted(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_ne_bytes(), text.as_bytes()].concat()
}

//! The PMI-1 wire protocol, which Hydra and Slurm's `--mpi=pmi2` speak.
//!
//! Each request and each answer is one line of `name=value` words, the first of them `cmd`.

use super::Place;
use super::deadline::Deadline;
use super::session::Store;
use super::slurm;
use super::variables::{invalid, optional, required};
use super::wire::Wire;
use crate::fabric::mpi::{Mpi, Phase};
use ccl_core::{Error, Result};
use rustix::net::{SocketType, sockopt::socket_type};
use std::io;
use std::net::ToSocketAddrs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::str::FromStr;
use std::time::Duration;

pub const RANK: &str = "PMI_RANK";
pub const SIZE: &str = "PMI_SIZE";
pub const LOCAL_SIZE: &str = "MPI_LOCALNRANKS";
const NAME: &str = "the launcher's PMI server";
const LONGEST_LINE: usize = 4096;
/// A launcher that is alive answers at once, and one that isn't must not hold up the exit.
const TIME_TO_CLOSE: Duration = Duration::from_secs(5);

struct Pmi {
    wire: Wire,
    place: Place,
    space: String,
    /// It counts a C string's terminator.
    value_limit: usize,
}

pub fn open(deadline: Deadline) -> Result<Box<dyn Store>> {
    let fail = |cause| deadline.failure(NAME, cause);
    let (wire, place) = match optional("PMI_FD", "a file descriptor")? {
        Some(number) => (inherit(number)?, Place::read(RANK, SIZE)?),
        None => dial(deadline)?,
    };
    let place = place.with_local_size(if slurm::offers_pmi() { slurm::SIZES_BY_NODE } else { LOCAL_SIZE });
    let ask = |request, answer| ask(&wire, request, answer, deadline);
    ask("init pmi_version=1 pmi_subversion=1", "response_to_init").map_err(fail)?;
    let value_limit = ask("get_maxes", "maxes").and_then(|it| it.get("vallen_max")).map_err(fail)?;
    let space = ask("get_my_kvsname", "my_kvsname").and_then(|it| it.get("kvsname")).map_err(fail)?;
    Ok(Box::new(Pmi { wire, place, space, value_limit }))
}

/// Makes a copy, which stays this socket even after MPI has closed the original.
fn inherit(number: i32) -> Result<Wire> {
    let no_socket = || invalid("PMI_FD", "an open socket: did a wrapper close it?");
    // SAFETY: the call touches no memory, and fails if the number is not open.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    // SAFETY: the copy is open, and nothing else owns it.
    let copy = (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy) });
    copy.filter(|copy| socket_type(copy) == Ok(SocketType::STREAM)).map(Wire).ok_or_else(no_socket)
}

/// With `-pmi-port`, Hydra gives an address in place of a socket, and tells the rank and size through it.
fn dial(deadline: Deadline) -> Result<(Wire, Place)> {
    let address: String = required("PMI_PORT", "a host and a port")?;
    let caller: u32 = required("PMI_ID", "a number")?;
    let addresses = address.to_socket_addrs();
    let addresses =
        addresses.map_err(|cause| Error::argument(format_args!("PMI_PORT is {address}: {cause}")))?;
    let greet = || {
        let wire = Wire::connect(&Vec::from_iter(addresses), deadline)?;
        ask(&wire, &format!("initack pmiid={caller}"), "initack", deadline)?;
        let setting = |name| Line::read(&wire, "set", deadline)?.get(name);
        let (size, rank, _) = (setting("size")?, setting("rank")?, setting("debug")?);
        Ok((wire, rank, size))
    };
    let (wire, rank, size) =
        greet().map_err(|cause| deadline.failure(format_args!("{NAME} at PMI_PORT {address}"), cause))?;
    Ok((wire, Place::new(("PMI's rank", rank), ("PMI's size", size))?))
}

impl Store for Pmi {
    fn name(&self) -> &'static str {
        NAME
    }

    fn place(&self) -> Place {
        self.place
    }

    fn broadcast(&self, key: &str, value: Option<String>, deadline: Deadline) -> io::Result<String> {
        let entry = format!("kvsname={} key={key}", self.space);
        let ask = |request: &str, answer| ask(&self.wire, request, answer, deadline);
        if let Some(value) = value {
            if value.len() >= self.value_limit {
                return Err(io::Error::other(format!("its values are shorter than {}", self.value_limit)));
            }
            ask(&format!("put {entry} value={value}"), "put_result")?;
        }
        ask("barrier_in", "barrier_out")?;
        ask(&format!("get {entry}"), "get_result")?.get("value")
    }

    fn close(&self) {
        // An MPI that has started since shares the session, and it is for that to end it.
        if matches!(Mpi::phase(), None | Some(Phase::Loaded)) {
            _ = ask(&self.wire, "finalize", "finalize_ack", Deadline::after(TIME_TO_CLOSE));
        }
    }
}

fn ask(wire: &Wire, request: &str, answer: &str, deadline: Deadline) -> io::Result<Line> {
    wire.send(format!("cmd={request}\n").as_bytes(), deadline)?;
    Line::read(wire, answer, deadline)
}

struct Line(String);

impl Line {
    /// Takes one byte at a time, because what follows the line may be MPI's.
    fn read(wire: &Wire, command: &str, deadline: Deadline) -> io::Result<Self> {
        let mut bytes = Vec::new();
        while let [byte] = wire.receive(deadline)?
            && byte != b'\n'
        {
            if bytes.len() == LONGEST_LINE {
                return Err(io::Error::other(format!("it sent a line of over {LONGEST_LINE} bytes")));
            }
            bytes.push(byte);
        }
        let line = Self(String::from_utf8_lossy(&bytes).into_owned());
        match (line.word("cmd").unwrap_or_default(), line.word("rc").unwrap_or("0")) {
            (found, "0") if found == command => Ok(line),
            (found, code) => {
                Err(io::Error::other(format!("expected {command}, got {found:?} with rc={code}")))
            }
        }
    }

    fn word(&self, name: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn get<T: FromStr>(&self, name: &str) -> io::Result<T> {
        let value = self.word(name).and_then(|value| value.parse().ok());
        value.ok_or_else(|| io::Error::other(format!("its answer has no proper {name}")))
    }
}

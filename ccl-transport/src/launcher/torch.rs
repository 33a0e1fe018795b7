//! Meeting through the store of torchrun's agent.
//!
//! The store outlives a restart, and agents don't agree on how many there have been. So no key can be named in
//! advance: it might hold the id of a rank 0 that is dead. Instead
//!
//! 1. each other rank draws a *ticket* from a counter;
//! 2. rank 0 answers each ticket that has been drawn with its id;
//! 3. each leaves a *receipt* that names the id, and rank 0 is done when it has seen them all.

use super::deadline::Deadline;
use super::torch_store::TorchStore;
use super::variables::{RANK, SIZE, required};
use super::{Meeting, Place};
use ccl_core::{Error, Rank, Result};
use std::net::ToSocketAddrs;
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

const TICKETS: &str = "tickets";
/// The store cannot wait for one of two keys, so rank 0 polls.
const NAP: Duration = Duration::from_millis(5);

static MEETINGS: AtomicU64 = AtomicU64::new(0);

/// The address in PyTorch's variables.
pub fn master() -> Result<(String, u16)> {
    let host: String = required("MASTER_ADDR", "a host")?;
    let port: NonZero<u16> = required("MASTER_PORT", "a port")?;
    Ok((host.trim_matches(['[', ']']).into(), port.get()))
}

pub fn meet(deadline: Deadline) -> Result<Meeting> {
    let place = Place::read(RANK, SIZE)?.with_local_size("LOCAL_WORLD_SIZE");
    let (host, port) = master()?;
    let addresses: Vec<_> = (&*host, port)
        .to_socket_addrs()
        // The agent gives its host's name even where that doesn't resolve.
        .or_else(|cause| if place.is_one_host { ("localhost", port).to_socket_addrs() } else { Err(cause) })
        .map_err(|cause| Error::argument(format_args!("MASTER_ADDR is {host}: {cause}")))?
        .collect();
    let name = format!("torchrun's store at MASTER_ADDR {host}, MASTER_PORT {port}");
    let prefix = format!("/ccl-rs/{}/", MEETINGS.fetch_add(1, Relaxed));
    let store = TorchStore::connect(&addresses, prefix, deadline).map_err(|e| deadline.failure(&name, e))?;
    let id = if place.rank == 0 {
        let (id, mut awaited) = (place.new_id()?, 1);
        let served = serve(&store, &id.to_string(), &mut awaited, place.size);
        served.map_err(|e| deadline.failure(format_args!("rank {awaited} to take the id from {name}"), e))?;
        id
    } else {
        let id = fetch(&store, place.rank);
        id.map_err(|e| deadline.failure(format_args!("rank 0 to put the id in {name}"), e))?.parse()?
    };
    Ok((id, place))
}

/// `awaited` is the first rank whose receipt has not been seen.
fn serve(store: &TorchStore, id: &str, awaited: &mut Rank, size: usize) -> io::Result<()> {
    let mut answered = 0;
    while *awaited < size {
        if store.has(&receipt(id, *awaited))? {
            *awaited += 1;
            continue;
        }
        let drawn = store.add(TICKETS, 0)?;
        (answered..drawn).try_for_each(|ticket| store.set(&answer(ticket + 1), id))?;
        answered = drawn;
        thread::sleep(NAP);
    }
    Ok(())
}

fn fetch(store: &TorchStore, rank: Rank) -> io::Result<String> {
    let id = store.get(&answer(store.add(TICKETS, 1)?))?;
    store.add(&receipt(&id, rank), 1)?;
    Ok(id)
}

fn answer(ticket: i64) -> String {
    format!("answer/{ticket}")
}

fn receipt(id: &str, rank: Rank) -> String {
    format!("receipt/{id}/{rank}")
}

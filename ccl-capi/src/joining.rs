//! Making communicators.

use super::codes::{Status, UNIQUE_ID_BYTES, guard};
use super::communicator::DEVICE;
use super::config::Config;
use ccl::{Communicator, UniqueId};
use ccl_boundary::config::Options;
use ccl_boundary::{Failure, Handle, Join, Out, Result, arguments, group};
use std::ffi::{c_int, c_void};

/// `onecclUniqueId`: a [`UniqueId`], then zeros.
#[repr(C)]
pub struct PaddedId([u8; UNIQUE_ID_BYTES]);

impl PaddedId {
    pub fn parse(&self) -> Result<UniqueId> {
        Ok(UniqueId::from_bytes(&self.0)?)
    }
}

impl From<&UniqueId> for PaddedId {
    fn from(id: &UniqueId) -> Self {
        let mut bytes = [0; _];
        bytes[..UniqueId::BYTES].copy_from_slice(&id.to_bytes());
        Self(bytes)
    }
}

#[unsafe(no_mangle)]
extern "C" fn onecclGetUniqueId(mut id: Out<PaddedId>) -> Status {
    guard("onecclGetUniqueId", || {
        let id = id.write("id", PaddedId([0; _]))?;
        *id = PaddedId::from(&UniqueId::new()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommInitAll(comms: Out<Handle>, ndev: c_int, devices: *const c_int) -> Status {
    let prepare = |id, rank, size, device| {
        Ok(Join::with_id(None, id, rank, size, Options::default())?.on(device as c_int))
    };
    // SAFETY: Each list is NULL or has `ndev` elements.
    guard("onecclCommInitAll", || unsafe { ccl_boundary::join_all(comms, ("ndev", ndev), devices, prepare) })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommInitRank(comm: Out<Handle>, nranks: usize, id: PaddedId, rank: c_int) -> Status {
    create("onecclCommInitRank", "comm", comm, || with_id(&id, rank, nranks, Options::default()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommInitRankConfig(
    comm: Out<Handle>,
    nranks: usize,
    id: PaddedId,
    rank: c_int,
    config: *const Config,
) -> Status {
    create("onecclCommInitRankConfig", "comm", comm, || {
        // SAFETY: The caller passes NULL or a config.
        with_id(&id, rank, nranks, unsafe { Config::read(config) }?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn onecclCommInitFromEnv(comm: Out<Handle>) -> Status {
    adopt("onecclCommInitFromEnv", comm, || Ok(Communicator::from_env()?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommInitFromMpi(comm: Out<Handle>, mpi_comm: *const c_void) -> Status {
    adopt("onecclCommInitFromMpi", comm, || {
        if mpi_comm.is_null() {
            return Err(Failure::argument("mpi_comm is NULL"));
        }
        // SAFETY: The caller passes the address of an `MPI_Comm`.
        Ok(unsafe { Communicator::from_mpi(mpi_comm) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommSplit(
    comm: Handle,
    color: c_int,
    key: c_int,
    child: Out<Handle>,
    config: *const Config,
) -> Status {
    create("onecclCommSplit", "child", child, || {
        // SAFETY: The caller passes NULL or a config.
        Join::split(comm, arguments::color(color)?, key, unsafe { Config::read(config) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommShrink(
    comm: Handle,
    excluded: *const c_int,
    excluded_count: c_int,
    child: Out<Handle>,
    config: *const Config,
) -> Status {
    create("onecclCommShrink", "child", child, || {
        // SAFETY: The caller passes NULL or such a list, and NULL or a config.
        let (excluded, options) =
            unsafe { (arguments::excluded(comm, excluded, excluded_count)?, Config::read(config)?) };
        Join::successor(comm, options, move |parent| parent.shrink_without(&excluded))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn onecclCommGrow(
    comm: Handle,
    nranks: usize,
    id: PaddedId,
    child: Out<Handle>,
    config: *const Config,
) -> Status {
    create("onecclCommGrow", "child", child, || {
        // SAFETY: The caller passes NULL or a config.
        let (id, options) = (id.parse()?, unsafe { Config::read(config) }?);
        Join::successor(comm, options, move |parent| parent.grow(&id, nranks))
    })
}

/// Checks `place`, whose name is `name`, before any peer is involved, and leaves NULL in it if joining fails.
fn create(
    function: &str,
    name: &str,
    mut place: Out<Handle>,
    prepare: impl FnOnce() -> Result<Join>,
) -> Status {
    guard(function, || {
        let place = place.write(name, Handle::NULL)?;
        group::join_when_needed(prepare()?, place)
    })
}

/// [`create`] for a process that is one rank. It joins at once, even in a group, since MPI may need this thread.
fn adopt(function: &str, mut comm: Out<Handle>, join: impl FnOnce() -> Result<Communicator>) -> Status {
    guard(function, || {
        let comm = comm.write("comm", Handle::NULL)?;
        let communicator = join()?;
        Join::new(|| Ok(communicator))?.on(DEVICE.get()).start(comm)
    })
}

fn with_id(id: &PaddedId, rank: c_int, nranks: usize, options: Options) -> Result<Join> {
    Ok(Join::with_id(None, id.parse()?, arguments::natural("rank", rank)?, nranks, options)?.on(DEVICE.get()))
}

//! The C interface between the library and an MPI plug-in. Both compile this one file.
//!
//! It holds no MPI type or constant, because those differ between ABIs.
#![allow(dead_code, reason = "each side only writes what the other only reads")]

use std::ffi::{c_int, c_void};

/// Changes with anything in this file.
pub const VERSION: u32 = 2;

/// The most sends that may be unfinished on one context.
pub const SENDS: usize = 256;
/// The same for receives.
pub const RECEIVES: usize = 64;
/// More than any MPI's `MPI_MAX_ERROR_STRING`.
pub const TEXT_BYTES: usize = 2048;

/// [`SUCCESS`], one of MPI's error codes, which are positive, or one of ours.
pub type Code = c_int;
pub const SUCCESS: Code = 0;
pub const NULL_COMMUNICATOR: Code = -1;
pub const INTERCOMMUNICATOR: Code = -2;

/// A private MPI communicator with its unfinished packets. It is live until it is released.
pub type Context = *const c_void;

/// The plug-in's one export, named `CCL_MPI_PLUGIN`.
///
/// The caller keeps to MPI's thread level, passes live contexts, and calls at most one of `send`, `receive`,
/// `poll` and `cancel` at a time on each. All but `initialize` need a running MPI.
#[repr(C)]
pub struct Table {
    /// First in every version.
    pub version: u32,
    /// The size of an `MPI_Comm`, which tells the ABIs apart.
    pub handle_bytes: usize,
    pub initialize: unsafe extern "C" fn() -> Code,
    pub finalize: unsafe extern "C" fn() -> Code,
    /// Any thread may call it at any time.
    pub threads: unsafe extern "C" fn() -> Threads,
    /// Has `MPI_Finalize` call the function while MPI still works, and describes `MPI_COMM_WORLD`.
    pub attach: unsafe extern "C" fn(before_finalize: extern "C" fn(), world: &mut Place) -> Code,
    /// Writes MPI's words for a code, and returns their length.
    pub describe: unsafe extern "C" fn(Code, text: &mut [u8; TEXT_BYTES]) -> usize,
    /// Takes the address of an `MPI_Comm`, or null for `MPI_COMM_WORLD`.
    pub duplicate: unsafe extern "C" fn(comm: *const c_void, &mut Context, &mut Place) -> Code,
    pub subset:
        unsafe extern "C" fn(ranks: *const c_int, size: c_int, tag: c_int, &mut Context, &mut Place) -> Code,
    /// Doesn't wait for peers.
    pub release: unsafe extern "C" fn(Context),
    /// Releases every context, and waits until the peers have too.
    pub release_all: unsafe extern "C" fn(),
    /// Lets MPI work, without waiting. Returns whether a released context has not drained yet.
    pub nudge: unsafe extern "C" fn() -> bool,
    pub send: unsafe extern "C" fn(Context, peer: c_int, *const u8, bytes: c_int, ticket: usize) -> Code,
    pub receive: unsafe extern "C" fn(Context, *mut u8, bytes: c_int, ticket: usize) -> Code,
    /// The events stay valid until the next of these four calls.
    pub poll: unsafe extern "C" fn(Context, events: &mut *const Event, count: &mut usize) -> Code,
    /// Ends the context's packets, waiting only briefly. Returns whether MPI has let go of them all.
    pub cancel: unsafe extern "C" fn(Context) -> bool,
    pub collective: unsafe extern "C" fn(Context, &Call) -> Code,
}

/// Which threads may call MPI.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Threads {
    OnlyThis,
    OnlyAnother,
    OneAtATime,
    All,
}

/// A process's place in a communicator.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Place {
    pub rank: c_int,
    pub size: c_int,
}

/// The end of a send or a receive.
#[repr(C)]
pub struct Event {
    pub ticket: usize,
    pub code: Code,
    pub peer: c_int,
    pub bytes: c_int,
    pub is_send: bool,
}

/// The arguments of one of MPI's blocking collectives. Each function reads only those that it has.
#[repr(C)]
pub struct Call {
    pub function: Function,
    pub element: Element,
    pub reduction: Reduction,
    pub root: c_int,
    /// Of every block, or in an uneven collective of this rank's single one.
    pub count: c_int,
    /// Null stands for `MPI_IN_PLACE`.
    pub input: Blocks,
    /// Null stands for `MPI_IN_PLACE`.
    pub output: Blocks,
}

/// A buffer, with the counts and displacements of its blocks if they are uneven.
#[repr(C)]
pub struct Blocks {
    pub data: *mut c_void,
    pub counts: *const c_int,
    pub starts: *const c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Function {
    Allreduce,
    Reduce,
    Broadcast,
    Allgather,
    Allgatherv,
    ReduceScatter,
    ReduceScatterv,
    Alltoall,
    Alltoallv,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Barrier,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Element {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Reduction {
    Sum,
    Prod,
    Min,
    Max,
}

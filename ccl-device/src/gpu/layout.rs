//! What the host and the kernel share. `kernel/layout.h` has the same declarations.
//!
//! A program is a [`Header`], its [`Strand`]s, and then each strand's [`Call`]s. A call is followed by its
//! [`Step`]s, and a step by a word for each of its sources and for each of its [windows](Step::windows).

use bytemuck::{Pod, Zeroable};
use ccl_core::Op;
use std::sync::atomic::AtomicU64;

/// The most ranks in a mesh.
pub const MAX_PEERS: usize = 8;
pub const MAX_BLOCKS: usize = 256;
pub const THREADS: u32 = 512;
/// The messages that a channel buffers between two peers.
pub const DEPTH: usize = 4;
/// The longest payload that travels with flags beside it.
pub const INLINE_BYTES: usize = 4096;
/// The sizes of the kernel's `Mailbox`, with which a mailbox starts, and of each `Port` after that.
pub const MAILBOX_BYTES: usize = 8 * (16 + 32 * MAX_BLOCKS);
pub const PORT_BYTES: usize = 8 * (DEPTH * (16 + INLINE_BYTES / 4) + 16);

/// The operations that follow those of [`Op`].
pub const PREMUL: u8 = Op::ALL.len() as u8;
pub const PREMUL_AT: u8 = PREMUL + 1;

/// It is the kernel's argument, so that a graph keeps a copy. Arguments are limited to 4 KiB.
pub type Program = [u64; 500];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Each peer's mailbox, where this GPU sees it.
    pub mailboxes: [u64; MAX_PEERS],
    /// The address of the [`Status`].
    pub status: u64,
    /// The address of the [`Stamps`], if any call has a label.
    pub stamps: u64,
    pub ports_offset: u32,
    pub slots_offset: u32,
    pub slot_bytes: u32,
    /// The length of the program.
    pub words: u16,
    pub own: u8,
    pub peers: u8,
    pub strands: u8,
    /// Whether fences must reach beyond this process's use of this GPU.
    pub everywhere: u8,
    pub padding: [u8; 6],
}

/// Calls that run one after another, on blocks of their own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Strand {
    pub first_block: u16,
    pub blocks: u16,
    pub first_channel: u16,
    pub first_word: u16,
    pub calls: u16,
    pub is_collective: u8,
    /// The peers that it may send to, and receive from, as bits.
    pub sends: u8,
    pub receives: u8,
    pub padding: [u8; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    /// The second word of the signature.
    pub kind: u64,
    pub slices: u64,
    /// Its bits for [`PREMUL`], and its address for [`PREMUL_AT`].
    pub scalar: u64,
    /// What its stamp carries, or 0 for no stamp.
    pub label: u64,
    pub slice_bytes: u32,
    pub blocks: u8,
    pub steps: u8,
    pub data_type: u8,
    pub op: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub bytes: u64,
    /// The first word of the signature.
    pub count: u64,
    /// An address, or 0.
    pub target: u64,
    pub sources: u8,
    pub folds: u8,
    /// The peers that get the result, and those of them that read it where it lies, as bits.
    pub sends: u8,
    pub lends: u8,
    /// Those of the latter that see it in a window. Each has a word that says how far from its mailbox that is.
    pub windows: u8,
    pub padding: [u8; 3],
}

/// Host memory through which running kernels and the host talk.
#[derive(Zeroable)]
#[repr(C)]
pub struct Status {
    /// The host writes these two: whether to stop waiting, and the peers that will send no more, as bits.
    pub stop: AtomicU64,
    pub gone: AtomicU64,
    /// The first block to give up writes these, the cause last.
    pub cause: AtomicU64,
    pub peer: AtomicU64,
    pub call: AtomicU64,
    pub own: [AtomicU64; 2],
    pub theirs: [AtomicU64; 2],
    /// For each block in a long wait, the awaited flag above one more than the awaited peer.
    pub waiting: [AtomicU64; MAX_BLOCKS],
}

/// A ring in host memory with an entry for each labelled call. An entry has the label, the start and the end, each in
/// two lines: 32 bits under the entry's number plus one.
pub type Stamps = [[AtomicU64; 8]; 16384];

/// The blocks of the relay's kernel, and the orders that each can be given ahead.
pub const DESKS: usize = 8;
pub const ORDERS: usize = 64;

/// It starts the argument of the relay's kernel, and is followed by a part of a letter.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    /// The addresses of the [`Hatch`], and of a word of device memory for each desk.
    pub hatch: u64,
    pub counters: u64,
    /// Which letter it is, and which part of that.
    pub serial: u32,
    pub index: u32,
    /// The length of the argument.
    pub words: u16,
    pub is_last: u16,
    pub padding: [u16; 2],
}

/// Host memory through which the relay's kernel and the host talk. What each side writes has cache lines of its own.
#[derive(Zeroable)]
#[repr(C)]
pub struct Hatch {
    pub stop: AtomicU64,
    after_stop: [u64; 15],
    pub has_overlapped: AtomicU64,
    /// Once `letter` is the running kernel's argument: the orders that its first desk has had, under a 1.
    pub posted: AtomicU64,
    pub letter: [AtomicU64; size_of::<Program>() / 8],
    padding: [u64; 10],
    pub desks: [Desk; DESKS],
}

/// One block's ring of orders. Both counts wrap at 32 bits.
#[derive(Zeroable)]
#[repr(C)]
pub struct Desk {
    pub issued: AtomicU64,
    before_done: [u64; 15],
    pub done: AtomicU64,
    after_done: [u64; 15],
    /// Where to, where from, and how many bytes. With none, the block ends.
    pub orders: [[AtomicU64; 3]; ORDERS],
}

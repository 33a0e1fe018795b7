//! Calls as lists of steps, and packing them for the kernel.

use super::Geometry;
use super::layout::{self, Header, INLINE_BYTES, MAX_PEERS, Program, Strand, THREADS};
use super::window::Windows;
use arrayvec::ArrayVec;
use bytemuck::{Pod, Zeroable};
use ccl_core::{Collective, DataType, Op, Signature};
use std::collections::VecDeque;
use std::ops::Range;

/// Announcing a slice takes as long as moving about 64 KiB. But with longer ones than these, what all blocks have
/// folded leaves the cache before their peers read it.
const LENT_SLICE_BYTES: usize = 256 << 10;
const UNSHARED_SLICE_BYTES: usize = 4 << 20;

/// Calls that run in order. Different queues run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    /// Those that all peers make.
    Collectives,
    /// Messages to this peer.
    To(usize),
    /// Messages from this peer.
    From(usize),
}

impl Queue {
    /// That of a call with this root or peer.
    pub fn of(collective: Collective, peer: usize) -> Self {
        match collective {
            Collective::Send => Self::To(peer),
            Collective::Recv => Self::From(peer),
            _ => Self::Collectives,
        }
    }
}

/// One call. Its steps must be free of deadlock when run in order over links that buffer one message a step.
pub struct Call {
    /// The elements' type.
    pub data_type: DataType,
    /// What its folds do.
    pub op: Op,
    /// What this peer's input is multiplied by first, in a sum.
    pub scalar: Option<Scalar>,
    /// Whether its longest step is equally long on every peer, so that all can cut it to suit that length.
    pub is_even: bool,
    /// Whether every peer [may lend](Step::may_lend) all that it sends, so that slices need not fit in slots.
    pub may_lend_all: bool,
    /// What its [stamp](super::Mesh::stamp) carries, or 0 for none.
    pub label: u64,
    /// At least one, and at most two for each peer.
    pub steps: Vec<Step>,
}

/// Copies one source, or folds all peers' contributions from left to right.
pub struct Step {
    /// The length of each source and destination.
    pub bytes: usize,
    /// What its messages carry, and must carry. Only the count may differ among a call's steps.
    pub signature: Signature,
    /// Whether it folds.
    pub folds: bool,
    /// What it reads.
    pub sources: ArrayVec<Source, MAX_PEERS>,
    /// The local memory that it writes.
    pub target: Option<*mut u8>,
    /// The peers that get the result, as bits.
    pub sends: u8,
    /// Whether the result lies in local memory that doesn't change before those peers have read it.
    pub may_lend: bool,
}

/// One element of a call's type.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    /// Its bits.
    Given(u64),
    /// Its address, where it is read when the call runs.
    At(usize),
}

/// Where a step reads.
#[derive(Clone, Copy)]
pub enum Source {
    /// Memory of this GPU.
    Local(*const u8),
    /// A message from this peer.
    Peer(usize),
}

const fn words<T>() -> usize {
    size_of::<T>() / 8
}

impl Call {
    /// The local memory that it uses, and whether it writes there.
    fn accesses(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        let scalar = match self.scalar {
            Some(Scalar::At(start)) => Some((start..start + self.data_type.size(), false)),
            _ => None,
        };
        let blocks = self.steps.iter().filter(|step| step.bytes > 0).flat_map(|step| {
            let reads = step.sources.iter().filter_map(|source| match source {
                Source::Local(start) => Some((start.addr(), false)),
                Source::Peer(_) => None,
            });
            let write = step.target.map(|start| (start.addr(), true));
            reads.chain(write).map(|(start, writes)| (start..start + step.bytes, writes))
        });
        blocks.chain(scalar)
    }

    fn depends_on(&self, earlier: &Self) -> bool {
        self.accesses().any(|(own, writes)| {
            let mut theirs = earlier.accesses();
            theirs.any(|(other, wrote)| (writes || wrote) && own.start < other.end && other.start < own.end)
        })
    }

    /// Cuts the call into slices for at most `blocks` blocks.
    fn cut(&self, blocks: usize, most_bytes: usize) -> layout::Call {
        let longest = self.steps.iter().map(|step| step.bytes).max().unwrap_or(0);
        let share = if self.is_even { longest.div_ceil(blocks).max(1) } else { most_bytes };
        // Whole passes of a block's threads: over 4-byte lines, or over 16-byte packs.
        let pass = THREADS as usize * if share <= INLINE_BYTES { 4 } else { 16 };
        let slice_bytes = share.div_ceil(share.div_ceil(most_bytes)).next_multiple_of(pass);
        let slices = longest.div_ceil(slice_bytes).max(1);
        let (op, scalar) = match self.scalar {
            None => (self.op as u8, 0),
            Some(Scalar::Given(bits)) => (layout::PREMUL, bits),
            Some(Scalar::At(address)) => (layout::PREMUL_AT, address as u64),
        };
        layout::Call {
            scalar,
            label: self.label,
            kind: signature_words(&self.steps[0])[1],
            slices: slices as u64,
            slice_bytes: slice_bytes as u32,
            blocks: if self.is_even { slices.min(blocks) } else { blocks } as u8,
            steps: self.steps.len() as u8,
            data_type: self.data_type as u8,
            op,
        }
    }
}

fn signature_words(step: &Step) -> [u64; 2] {
    bytemuck::cast(step.signature)
}

/// Writes programs for one mesh.
pub struct Packer {
    pub header: Header,
    pub geometry: Geometry,
    /// The peers that see memory at the same addresses as this one, and so can read its buffers, as bits.
    pub borrowers: u8,
    pub windows: Windows,
}

impl Packer {
    /// Takes as many calls as fit from the fronts of the queues, none of which is empty, and evenly so that
    /// sends and receives stay together. Returns the program and its number of blocks.
    pub fn pack(&self, queues: &mut [(Queue, VecDeque<Call>)]) -> (Program, usize) {
        let mut program =
            Writer { program: [0; _], length: words::<Header>() + queues.len() * words::<Strand>() };
        let mut taken = [0; 2 * MAX_PEERS + 1];
        let mut room = program.program.len() - program.length;
        'filling: for depth in 0..queues.iter().map(|(_, calls)| calls.len()).max().unwrap_or(0) {
            let level = || {
                queues.iter().enumerate().filter_map(|(queue, (_, calls))| Some((queue, calls.get(depth)?)))
            };
            // Blocks don't wait for each other, so only the end of a launch orders calls on the same memory.
            if level().any(|(queue, call)| queues[queue].1.range(..depth).any(|other| call.depends_on(other)))
            {
                break 'filling;
            }
            let Some(left) = room.checked_sub(level().map(|(_, call)| self.words(call)).sum()) else {
                break 'filling;
            };
            room = left;
            level().for_each(|(queue, _)| taken[queue] += 1);
        }
        assert!(taken[0] > 0, "one call of each queue fits a program");

        let mut blocks = 0;
        for (index, (queue, calls)) in queues.iter_mut().enumerate() {
            let (mut strand, most_blocks) = self.strand(*queue);
            (strand.first_block, strand.first_word, strand.calls) =
                (blocks, program.length as u16, taken[index] as u16);
            for call in calls.drain(..taken[index]) {
                let cut = call.cut(most_blocks, self.longest_slice(&call));
                assert!(call.label == 0 || self.header.stamps != 0);
                strand.blocks = strand.blocks.max(cut.blocks.into());
                program.push(cut);
                call.steps.iter().for_each(|step| self.push_step(&mut program, step));
            }
            blocks += strand.blocks;
            program.put(words::<Header>() + index * words::<Strand>(), strand);
        }
        program.put(0, Header { words: program.length as u16, strands: queues.len() as u8, ..self.header });
        (program.program, blocks.into())
    }

    fn words(&self, call: &Call) -> usize {
        let step = |step: &Step| words::<layout::Step>() + step.sources.len() + self.windows_of(step).count();
        words::<layout::Call>() + call.steps.iter().map(step).sum::<usize>()
    }

    /// The peers that read a step's result through a window, each with its distance there.
    fn windows_of(&self, step: &Step) -> impl Iterator<Item = (usize, u64)> {
        let readers =
            if step.may_lend && step.bytes > INLINE_BYTES { step.sends & !self.borrowers } else { 0 };
        let result = match step.sources[..] {
            _ if readers == 0 => None,
            [Source::Local(start)] if !step.folds => Some(start),
            _ => step.target.map(<*mut u8>::cast_const),
        };
        let distances = result.and_then(|start| self.windows.distances(start.addr(), step.bytes));
        let distances = distances.into_iter().flatten().enumerate();
        distances
            .filter_map(move |(peer, distance)| Some((peer, distance.filter(|_| readers >> peer & 1 == 1)?)))
    }

    /// All peers find the same.
    fn longest_slice(&self, call: &Call) -> usize {
        match self.header.peers {
            1 if call.is_even => UNSHARED_SLICE_BYTES,
            peers if call.may_lend_all && self.borrowers.count_ones() == u32::from(peers) => LENT_SLICE_BYTES,
            _ => self.geometry.slot_bytes,
        }
    }

    /// A queue's strand with no calls yet, and the most blocks that it may have.
    fn strand(&self, queue: Queue) -> (Strand, usize) {
        let Geometry { collective_blocks, message_blocks, .. } = self.geometry;
        let messages = Strand { first_channel: collective_blocks as u16, ..Strand::zeroed() };
        match queue {
            Queue::Collectives => {
                (Strand { is_collective: 1, sends: !0, receives: !0, ..Strand::zeroed() }, collective_blocks)
            }
            Queue::To(peer) => (Strand { sends: 1 << peer, ..messages }, message_blocks),
            Queue::From(peer) => (Strand { receives: 1 << peer, ..messages }, message_blocks),
        }
    }

    fn push_step(&self, program: &mut Writer, step: &Step) {
        // An empty block may have any address, even one that would pass for a peer.
        let address = |address: *const u8| if step.bytes == 0 { 0 } else { address as u64 };
        let windows = self.windows_of(step).fold(0, |peers, (peer, _)| peers | 1 << peer);
        program.push(layout::Step {
            bytes: step.bytes as u64,
            count: signature_words(step)[0],
            target: step.target.map_or(0, |target| address(target)),
            sources: step.sources.len() as u8,
            folds: step.folds.into(),
            sends: step.sends,
            lends: if step.may_lend { step.sends & self.borrowers | windows } else { 0 },
            windows,
            padding: [0; _],
        });
        for source in &step.sources {
            program.push(match *source {
                Source::Local(start) => address(start),
                Source::Peer(peer) => peer as u64 + 1,
            });
        }
        self.windows_of(step).for_each(|(_, distance)| program.push(distance));
    }
}

struct Writer {
    program: Program,
    length: usize,
}

impl Writer {
    fn put<T: Pod>(&mut self, word: usize, value: T) {
        bytemuck::cast_slice_mut(&mut self.program[word..][..words::<T>()])
            .copy_from_slice(bytemuck::bytes_of(&value));
    }

    fn push<T: Pod>(&mut self, value: T) {
        self.put(self.length, value);
        self.length += words::<T>();
    }
}

//! The recipes of recent calls, so that a call like an earlier one is neither checked nor compiled again.

use super::straight::{Bases, Recipe};
use crate::call::{Call, Lengths};
use crate::job::Job;
use ccl_core::Rank;
use ccl_device::cpu::Kernels;
use ccl_transport::heap;

const ENTRIES: usize = 16;

/// All of a call's arguments but its addresses and its lists of counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Key {
    /// Never 0, so that the default matches no call.
    kind: u32,
    root: Rank,
    sizes: (usize, usize),
}

impl Key {
    #[inline(always)]
    pub fn new(Call { shape, lengths, custom, tag, .. }: &Call) -> Self {
        let (form, sizes) = match *lengths {
            // No such call is remembered.
            _ if custom.is_some() || *tag != 0 => (4, (0, 0)),
            Lengths::Listed(..) | Lengths::PieceOf(_) => (4, (0, 0)),
            Lengths::Trusted => (1, (shape.count, 0)),
            Lengths::Separate(input, output) => (2, (input, output)),
            Lengths::InPlace(length) => (3, (length, 0)),
        };
        let kind = u32::from_le_bytes([shape.collective as u8, shape.data_type as u8, shape.op as u8, form]);
        Self { kind, root: shape.root, sizes }
    }

    #[inline(always)]
    fn index(&self) -> usize {
        let mixed = (u64::from(self.kind) << 32 ^ (self.root as u64) << 20 ^ self.sizes.0 as u64)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (64 - ENTRIES.ilog2())) as usize
    }
}

pub struct Recipes {
    entries: Box<[Entry; ENTRIES]>,
    /// For calls that are not remembered.
    pub spare: Recipe,
}

struct Entry {
    key: Key,
    /// How far the job's buffers start from the call's pointers.
    offsets: [usize; 2],
    bytes: [usize; 2],
    /// For a call in place, how far the output starts from the input.
    shift: Option<usize>,
    /// Whether it is so long that buffers in the heap are better lent.
    is_lendable: bool,
    recipe: Recipe,
}

impl Recipes {
    pub fn new(kernels: Kernels, ranks: usize) -> Self {
        let recipe = || Recipe::new(kernels, ranks);
        let entry = |_| Entry {
            key: Key::default(),
            offsets: [0; 2],
            bytes: [0; 2],
            shift: None,
            is_lendable: false,
            recipe: recipe(),
        };
        Self { entries: Box::new(std::array::from_fn(entry)), spare: recipe() }
    }

    /// The recipe of an earlier call that passed its checks, if this call would pass them with the same outcome.
    #[inline(always)]
    pub fn find(&self, key: &Key, call: &Call) -> Option<(&Recipe, Bases)> {
        let Entry { key: known, offsets, bytes, shift, is_lendable, recipe } = &self.entries[key.index()];
        if known != key || *is_lendable && heap::is_in_use() && is_in_heap(call) {
            return None;
        }
        let bases = [call.input.cast_mut().wrapping_add(offsets[0]), call.output.wrapping_add(offsets[1])];
        let [input, output] = bases.map(<*mut u8>::addr);
        let is_there =
            |start: usize, bytes: usize| bytes == 0 || start != 0 && start.checked_add(bytes).is_some();
        let overlaps_alike = match *shift {
            Some(shift) => output.wrapping_sub(input) == shift,
            None => input.max(output) >= input.wrapping_add(bytes[0]).min(output.wrapping_add(bytes[1])),
        };
        (is_there(input, bytes[0]) && is_there(output, bytes[1]) && overlaps_alike).then_some((recipe, bases))
    }

    /// The place for the recipe of `job`, which `call` was checked into. The caller must compile it.
    pub fn remember(&mut self, call: &Call, job: &Job, is_lendable: bool) -> &mut Recipe {
        if job.collective.is_uneven() {
            return &mut self.spare;
        }
        let (key, [input, output]) = (Key::new(call), job.bases().map(<*mut u8>::addr));
        let entry = &mut self.entries[key.index()];
        entry.key = key;
        entry.offsets = [input - call.input.addr(), output - call.output.addr()];
        entry.bytes = [job.input.total, job.output.total].map(|total| total * job.data_type.size());
        entry.shift = job.in_place.then_some(output.wrapping_sub(input));
        entry.is_lendable = is_lendable;
        &mut entry.recipe
    }
}

#[inline(never)]
fn is_in_heap(call: &Call) -> bool {
    heap::locate([(call.input, 1), (call.output, 1)]).iter().any(Option::is_some)
}

//! Runs one fold on every instruction set, and compares it with the naive version.

use std::ptr;

use ccl_core::{DataType, Op, Stage};
use ccl_device::cpu::{Kernels, Targets};
use fastrand::Rng;

use crate::memory::{Arena, Placement};
use crate::{naive, values};

pub const MOST_SOURCES: usize = 9;

/// Which kernel to run.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub data_type: DataType,
    pub op: Op,
    pub stage: Stage,
}

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        let stages = |data_type, op| Stage::ALL.iter().map(move |&stage| Self { data_type, op, stage });
        DataType::ALL
            .iter()
            .flat_map(move |&data_type| Op::ALL.iter().flat_map(move |&op| stages(data_type, op)))
    }

    pub fn sizes(self) -> (usize, usize) {
        naive::sizes(self.data_type, self.op, self.stage)
    }
}

/// A fold's inputs, each number as its bits.
pub struct Case {
    pub kind: Kind,
    pub sources: Vec<Vec<u128>>,
    pub ranks: usize,
}

impl Case {
    pub fn draw(rng: &mut Rng, kind: Kind, sources: usize, count: usize) -> Self {
        let (size, rarity) = (kind.sizes().0, [1, 4, 200][rng.usize(..3)]);
        let source = |_| (0..count).map(|_| values::draw(rng, kind.data_type, size, rarity)).collect();
        let sources: Vec<_> = (0..sources).map(source).collect();
        let ranks =
            [sources.len(), 1 << rng.u32(..=10), rng.usize(1..=1024), rng.usize(1..1 << 24)][rng.usize(..4)];
        Self { kind, sources, ranks }
    }

    pub fn expected(&self) -> Vec<u128> {
        let Kind { data_type, op, stage } = self.kind;
        let column = |index| self.sources.iter().map(move |source: &Vec<u128>| source[index]);
        (0..self.sources[0].len())
            .map(|index| naive::fold(data_type, op, stage, column(index), self.ranks))
            .collect()
    }
}

/// Where a fold's buffers lie. Buffers are numbered with the sources first, then the two spare targets.
#[derive(Debug)]
struct Layout {
    placements: Vec<Placement>,
    main: usize,
    mirror: Option<usize>,
    stream: bool,
}

impl Layout {
    fn draw(rng: &mut Rng, case: &Case) -> Self {
        let (sources, (source_size, result_size)) = (case.sources.len(), case.kind.sizes());
        let mut target =
            |spare| if source_size == result_size && rng.u8(..3) == 0 { rng.usize(..sources) } else { spare };
        let (main, mirror) = (target(sources), target(sources + 1));
        Self {
            placements: (0..sources + 2).map(|_| Placement::draw(rng, result_size)).collect(),
            main,
            mirror: (rng.bool() && mirror != main).then_some(mirror),
            stream: rng.u8(..3) == 0,
        }
    }
}

/// Memory to check cases in, and the seeded choice of how to lay them out.
pub struct Checker {
    pub rng: Rng,
    arenas: Vec<Arena>,
}

impl Checker {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), arenas: (0..MOST_SOURCES + 2).map(|_| Arena::new()).collect() }
    }

    /// Returns the kernels that were checked.
    pub fn check(&mut self, case: &Case) -> Vec<Kernels> {
        self.check_within(case, |run| run())
    }

    /// Like `check`, but `around` makes each call of a kernel.
    pub fn check_within(&mut self, case: &Case, around: impl Fn(&dyn Fn())) -> Vec<Kernels> {
        let (kind, count, ranks) = (case.kind, case.sources[0].len(), case.ranks);
        let (source_size, result_size) = kind.sizes();
        let inputs: Vec<_> = case.sources.iter().map(|source| to_bytes(source, source_size)).collect();
        let expected = to_bytes(&case.expected(), result_size);
        let layout = Layout::draw(&mut self.rng, case);

        let available = Kernels::available();
        for &kernels in &available {
            let place = |(buffer, (arena, &placement)): (usize, (&mut Arena, _))| match inputs.get(buffer) {
                Some(input) => arena.place(placement, input),
                None => arena.reserve(placement, expected.len()),
            };
            let buffers: Vec<_> =
                self.arenas.iter_mut().zip(&layout.placements).enumerate().map(place).collect();
            let sources: Vec<_> = buffers[..inputs.len()].iter().map(|buffer| buffer.cast_const()).collect();
            let mirror = layout.mirror.map_or(ptr::null_mut(), |buffer| buffers[buffer]);
            let to = Targets { main: buffers[layout.main], mirror, stream: layout.stream };
            let fold = || kernels.fold(kind.data_type, kind.op, kind.stage);
            // SAFETY: each buffer holds `count` numbers, and they overlap exactly or not at all.
            around(&|| unsafe { fold().run(&sources, to, count, ranks) });

            let context = || format!("{kernels}, {kind:?}, {count} elements, {ranks} ranks, {layout:?}");
            for (buffer, arena) in self.arenas[..buffers.len()].iter_mut().enumerate() {
                let found =
                    arena.contents().unwrap_or_else(|| panic!("overran buffer {buffer}: {}", context()));
                if buffer != layout.main && Some(buffer) != layout.mirror {
                    assert!(
                        inputs.get(buffer).is_none_or(|input| found == input),
                        "source changed: {}",
                        context()
                    );
                } else if found != expected {
                    panic!("{}: {}", first_difference(case, found, &expected), context());
                }
            }
        }
        available
    }
}

fn to_bytes(numbers: &[u128], size: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(numbers.len() * size);
    numbers.iter().for_each(|number| bytes.extend_from_slice(&number.to_le_bytes()[..size]));
    bytes
}

fn first_difference(case: &Case, found: &[u8], expected: &[u8]) -> String {
    let size = case.kind.sizes().1;
    let mut pairs = found.chunks(size).zip(expected.chunks(size)).enumerate();
    let (index, (found, expected)) = pairs.find(|(_, (found, expected))| found != expected).unwrap();
    let inputs: Vec<_> = case.sources.iter().map(|source| source[index]).collect();
    format!("element {index} of {inputs:x?} gave the bytes {found:x?}, not {expected:x?}")
}

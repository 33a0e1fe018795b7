//! One case on one rank, in place or not: its buffers, and the calls on them.
//!
//! A *round* is a run of calls with nothing between them. The buffers have a *slot* for each call of a round, and
//! every slot's input is written anew before it. So, as in training, a call never reads lines that a peer has
//! cached, and never reduces its own last result.

use super::arguments::{Arguments, DeviceKind};
use super::layout::Layout;
use super::memory::{ALIGNMENT, Buffer, Gpu};
use super::pattern::Pattern;
use super::workload::{Case, Workload};
use anyhow::Result;
use ccl::{Call, Collective, Communicator, Group, Shape};
use std::ops::Range;
use std::time::{Duration, Instant};

/// Rounds of small calls are long enough to hide the clock's cost, and short enough to stay in cache.
const ROUND_BYTES: usize = 128 << 10;
/// On a GPU they must also hide the wait for the stream.
const GPU_ROUND_BYTES: usize = 128 << 20;
const MOST_ROUND_CALLS: usize = 256;
/// Calls share slots only where a large group would need more than this.
const MOST_SLOT_BYTES: usize = 256 << 20;

pub struct Trial<'a> {
    world: &'a Communicator,
    gpu: Option<&'a Gpu>,
    case: Case,
    layout: Layout,
    pattern: Pattern,
    input_tile: Vec<u8>,
    /// `None` in place, where the input lies in `output`.
    input: Option<Buffer<'a>>,
    output: Buffer<'a>,
    slot_bytes: usize,
    slots: usize,
    /// The calls in one iteration.
    group_size: usize,
    round_iterations: usize,
}

impl<'a> Trial<'a> {
    pub fn new(
        world: &'a Communicator,
        gpu: Option<&'a Gpu>,
        case: Case,
        in_place: bool,
        arguments: &Arguments,
    ) -> Result<Self> {
        let (group_size, seed) = (arguments.agg_iters, arguments.seed);
        let mut layout = Layout::new(&case, world.rank());
        if !in_place {
            (layout.input_start, layout.output_start) = (0, 0);
        }
        let op = case.workload.reduces().then_some(case.op);
        let pattern = Pattern { data_type: case.data_type, op, ranks: case.ranks, seed };
        let slot_bytes = case.bytes().max(1).next_multiple_of(ALIGNMENT);
        let round_bytes = if gpu.is_some() { GPU_ROUND_BYTES } else { ROUND_BYTES };
        let round_iterations = ((round_bytes / slot_bytes).min(MOST_ROUND_CALLS) / group_size).max(1);
        let slots = (round_iterations * group_size).min(MOST_SLOT_BYTES.div_ceil(slot_bytes));
        let buffer = || Buffer::new(gpu, arguments.device == DeviceKind::Shared, slots * slot_bytes);
        let (input, output) = ((!in_place).then(buffer).transpose()?, buffer()?);
        let input_tile = pattern.tile(layout.input);
        Ok(Self {
            world,
            gpu,
            case,
            layout,
            pattern,
            input_tile,
            input,
            output,
            slot_bytes,
            slots,
            group_size,
            round_iterations,
        })
    }

    /// The most iterations in a round. It is the same on all ranks.
    pub fn round_iterations(&self) -> usize {
        self.round_iterations
    }

    /// Runs a round, and returns how long its calls took on this rank.
    pub fn time_round(&mut self, iterations: usize) -> Result<Duration> {
        self.write_inputs(iterations)?;
        self.world.barrier()?;
        self.call(iterations)
    }

    /// Runs an iteration on new data, and returns how many elements of its output are wrong on this rank.
    pub fn check(&mut self) -> Result<usize> {
        self.pattern.seed = self.pattern.seed.wrapping_add(1);
        self.input_tile = self.pattern.tile(self.layout.input);
        let expected = self.expected();
        for (range, tile) in &expected {
            // An element that the call leaves unwritten must not be right by chance.
            self.output.fill(range.clone(), &Vec::from_iter(tile.iter().map(|byte| !byte)))?;
        }
        self.write_inputs(1)?;
        self.call(1)?;
        self.count_wrong(&expected)
    }

    /// Where each piece of the first slot's output lies, and the tile that it must repeat.
    fn expected(&self) -> Vec<(Range<usize>, Vec<u8>)> {
        let mut end = self.layout.output_start;
        let pieces = self.layout.output.iter().map(|&piece| {
            end += piece.count;
            (self.bytes_of(0, end - piece.count, piece.count), self.pattern.tile(piece))
        });
        pieces.collect()
    }

    fn count_wrong(&self, expected: &[(Range<usize>, Vec<u8>)]) -> Result<usize> {
        let width = self.case.data_type.size();
        expected.iter().map(|(range, tile)| self.output.count_wrong(range.clone(), tile, width)).sum()
    }

    fn bytes_of(&self, slot: usize, start: usize, count: usize) -> Range<usize> {
        let (base, width) = (slot * self.slot_bytes, self.case.data_type.size());
        base + start * width..base + (start + count) * width
    }

    fn write_inputs(&mut self, iterations: usize) -> Result<()> {
        for slot in 0..self.slots.min(iterations * self.group_size) {
            let range = self.bytes_of(slot, self.layout.input_start, self.layout.input.count);
            self.input.as_mut().unwrap_or(&mut self.output).fill(range, &self.input_tile)?;
        }
        Ok(())
    }

    fn call(&mut self, iterations: usize) -> Result<Duration> {
        let (world, Case { data_type, op, root, ranks, .. }) = (self.world, self.case);
        let (width, counts) = (data_type.size(), self.layout.block_counts.as_slice());
        let input = self.input.as_mut().unwrap_or(&mut self.output).pointer();
        let input = input.wrapping_add(self.layout.input_start * width);
        let output = self.output.pointer().wrapping_add(self.layout.output_start * width);
        let count = self.layout.count;
        let shape = |collective, root| Shape {
            collective,
            data_type,
            op,
            root,
            count,
            send_counts: counts,
            recv_counts: counts,
        };
        let shapes = match self.case.workload {
            Workload::Collective(collective) => vec![shape(collective, root)],
            Workload::SendRecv => vec![
                shape(Collective::Send, (world.rank() + 1) % ranks),
                shape(Collective::Recv, (world.rank() + ranks - 1) % ranks),
            ],
        };
        // SAFETY: a slot holds the case's larger buffer, and `self` is borrowed until the calls have ended. Calls of
        // a group that write the same slot are of one kind, so they run one after another.
        let call = |shape, offset| unsafe { Call::from_raw(shape, input.add(offset), output.add(offset)) };
        let mut offsets = (0..self.slots).map(|slot| slot * self.slot_bytes).cycle();
        let stream = self.gpu.map(|gpu| &gpu.stream);

        let start = Instant::now();
        if let ([shape], 1) = (shapes.as_slice(), self.group_size) {
            let mut calls = offsets.take(iterations).map(|offset| call(*shape, offset));
            match stream {
                None => calls.try_for_each(|call| world.run(call)),
                // SAFETY: the stream and the buffers are on the communicator's GPU, and freeing waits for it.
                Some(stream) => calls.try_for_each(|call| unsafe { world.enqueue(call, stream.handle()) }),
            }?;
        } else {
            for _ in 0..iterations {
                let mut group = Group::new();
                for offset in offsets.by_ref().take(self.group_size) {
                    shapes.iter().try_for_each(|&shape| match stream {
                        None => group.add(world, call(shape, offset)),
                        // SAFETY: as above.
                        Some(stream) => unsafe { group.enqueue(world, call(shape, offset), stream.handle()) },
                    })?;
                }
                group.run()?;
            }
        }
        if let Some(stream) = stream {
            stream.wait().and_then(|()| world.status())?;
        }
        Ok(start.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ccl::{DataType, Op};
    use clap::{Args, FromArgMatches};

    #[test]
    fn one_flipped_bit_is_one_wrong_element() {
        let flags = Arguments::augment_args(clap::Command::new("bench")).get_matches_from(["bench"]);
        let arguments = Arguments::from_arg_matches(&flags).unwrap();
        for workload in Workload::all().filter(|workload| !workload.is(Collective::Barrier)) {
            let case =
                Case { workload, data_type: DataType::F32, op: Op::Sum, root: 0, count: 40_000, ranks: 3 };
            let found = Communicator::run_threads(case.ranks, |world| {
                let mut trial = Trial::new(world, None, case, false, &arguments).unwrap();
                let untouched = trial.check().unwrap();
                let expected = trial.expected();
                let Some((range, tile)) = expected.last() else { return Ok([untouched, 0]) };
                let last_element = range.end - 4;
                let flipped = tile[(last_element - range.start) % tile.len()] ^ 1;
                trial.output.fill(last_element..last_element + 1, &[flipped]).unwrap();
                Ok([untouched, trial.count_wrong(&expected).unwrap()])
            });
            assert_eq!(found.unwrap()[case.root], [0, 1], "{workload}");
        }
    }
}

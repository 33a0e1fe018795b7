//! One rank's part in a collective, as data.
//!
//! Buffers are cut into *blocks*, and a *step* copies or folds one block's worth of elements. A schedule names
//! blocks by number and holds no counts or addresses, so one schedule serves every message size.
//!
//! A schedule means what its steps do when run in order. A rank's n-th send to a peer meets that peer's n-th
//! receive from it.

use crate::{Rank, Stage};

/// Where a step reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// A block of the caller's input.
    Input(usize),
    /// A block of the caller's output.
    Output(usize),
    /// A block of accumulators. Exactly one step writes it.
    Scratch(usize),
    /// A message from or to this rank.
    Peer(Rank),
    /// A block of no elements, whatever the call's count.
    Empty,
}

/// Copies one source, or folds several from left to right, into every destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The block of input or output whose length the step has.
    pub extent: Place,
    /// `None` for a copy of elements.
    pub fold: Option<Stage>,
    /// What it reads.
    pub sources: Vec<Place>,
    /// What it writes: at most one local place, which comes first, and any number of peers.
    pub destinations: Vec<Place>,
}

/// One rank's steps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// In order.
    pub steps: Vec<Step>,
    /// The blocks that the input is cut into. Unless the call gives counts, they are as equal as can be.
    pub input_blocks: usize,
    /// The same for the output.
    pub output_blocks: usize,
    /// The blocks of scratch.
    pub scratch_blocks: usize,
}

impl Schedule {
    /// A schedule with no steps yet.
    pub fn new(input_blocks: usize, output_blocks: usize) -> Self {
        Self { input_blocks, output_blocks, ..Self::default() }
    }

    /// Adds a step that copies `source`, unless it has nowhere to go.
    pub fn copy(&mut self, extent: Place, source: Place, destinations: impl IntoIterator<Item = Place>) {
        let destinations: Vec<_> = destinations.into_iter().collect();
        if !destinations.is_empty() {
            self.steps.push(Step { extent, fold: None, sources: vec![source], destinations });
        }
    }

    /// Adds a step that folds `sources`.
    pub fn fold(
        &mut self,
        extent: Place,
        stage: Stage,
        sources: impl IntoIterator<Item = Place>,
        destinations: impl IntoIterator<Item = Place>,
    ) {
        let (sources, destinations) = (sources.into_iter().collect(), destinations.into_iter().collect());
        self.steps.push(Step { extent, fold: Some(stage), sources, destinations });
    }

    /// A block of scratch that no step has used.
    pub fn scratch(&mut self) -> Place {
        self.scratch_blocks += 1;
        Place::Scratch(self.scratch_blocks - 1)
    }

    /// The same schedule for a call whose accumulators are its elements: folds read what steps only widened.
    pub fn without_widening(&self) -> Self {
        let mut lean = Self::new(self.input_blocks, self.output_blocks);
        // What stands for each of the old blocks of scratch.
        let mut stand_ins = vec![Place::Empty; self.scratch_blocks];
        for mut step in self.steps.iter().cloned() {
            for source in &mut step.sources {
                if let Place::Scratch(block) = *source {
                    *source = stand_ins[block];
                }
            }
            match (step.fold, &step.sources[..], &mut step.destinations[..]) {
                (Some(Stage::First), &[source], &mut [Place::Scratch(block)]) => {
                    stand_ins[block] = source;
                    continue;
                }
                (_, _, [target, ..]) => {
                    if let Place::Scratch(block) = *target {
                        *target = lean.scratch();
                        stand_ins[block] = *target;
                    }
                }
                _ => {}
            }
            lean.steps.push(step);
        }
        lean
    }

    /// The same messages with nothing in them, so that no buffer is touched.
    pub fn emptied(self) -> Self {
        let empty = |places: Vec<Place>| {
            let empty = |place| if let Place::Peer(_) = place { place } else { Place::Empty };
            places.into_iter().map(empty).collect()
        };
        let empty_step = |step: Step| Step {
            extent: Place::Empty,
            fold: step.fold.and(Some(Stage::Whole)),
            sources: empty(step.sources),
            destinations: empty(step.destinations),
        };
        Self { steps: self.steps.into_iter().map(empty_step).collect(), ..Self::new(1, 1) }
    }

    /// The block of output that an input block lies on when `rank` calls in place.
    ///
    /// Buffers with equally many blocks coincide. Otherwise one is a single block, and is block `rank` of the other.
    pub fn alias(&self, input: usize, rank: Rank) -> Option<usize> {
        match (self.input_blocks, self.output_blocks) {
            (inputs, outputs) if inputs == outputs => Some(input),
            (1, _) => Some(rank),
            _ => (input == rank).then_some(0),
        }
    }
}

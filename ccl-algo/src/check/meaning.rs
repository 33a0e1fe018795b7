//! What each collective promises, written without reference to any algorithm.

use ccl_core::schedule::Place::{self, Input, Output};
use ccl_core::{Collective, Collective::*, Rank, Stage, Topology};
use std::collections::HashMap;

/// An expression. Equal expressions have equal numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(usize);

#[derive(PartialEq, Eq, Hash)]
enum Expression {
    Input { rank: Rank, block: usize },
    Fold(Stage, Vec<Value>),
}

/// The expressions met so far.
#[derive(Default)]
pub struct Values(HashMap<Expression, Value>);

impl Values {
    pub fn input(&mut self, rank: Rank, block: usize) -> Value {
        self.number(Expression::Input { rank, block })
    }

    pub fn fold(&mut self, stage: Stage, sources: Vec<Value>) -> Value {
        self.number(Expression::Fold(stage, sources))
    }

    fn number(&mut self, expression: Expression) -> Value {
        let next = Value(self.0.len());
        *self.0.entry(expression).or_insert(next)
    }
}

/// A block's length. Two blocks are as long as each other for all counts only if these are equal.
pub type Length = (usize, usize);

/// A call, as all ranks make it.
pub struct Meaning<'a> {
    pub collective: Collective,
    pub topology: &'a Topology,
    pub root: Rank,
    pub in_place: &'a [bool],
}

impl Meaning<'_> {
    pub fn has_input(&self, rank: Rank) -> bool {
        rank == self.root || !matches!(self.collective, Broadcast | Scatter)
    }

    pub fn has_output(&self, rank: Rank) -> bool {
        rank == self.root || !matches!(self.collective, Reduce | Gather)
    }

    /// The memory that `place` stands for.
    pub fn memory(&self, rank: Rank, place: Place) -> Place {
        match (place, self.collective) {
            _ if !self.in_place[rank] => place,
            (Input(_), Allgather | Gather) => Output(rank),
            (Input(block), ReduceScatter | Scatter) if block == rank => Output(0),
            (Input(_), ReduceScatter | Scatter) => place,
            (Input(block), _) => Output(block),
            _ => place,
        }
    }

    /// The length of a block of input or output.
    pub fn length(&self, rank: Rank, place: Place) -> Option<Length> {
        Some(match (place, self.collective) {
            (Input(block), Alltoall) => (rank, block),
            (Output(block), Alltoall) => (block, rank),
            (Input(_), Allgather | Gather) | (Output(_), ReduceScatter | Scatter) => (rank, 0),
            (Input(block) | Output(block), _) => (block, 0),
            _ => return None,
        })
    }

    /// The input block whose reduction a block of output must end up holding.
    pub fn reduced_block(&self, rank: Rank, block: usize) -> Option<usize> {
        match self.collective {
            Allreduce | Reduce | Barrier => Some(block),
            ReduceScatter => Some(rank),
            _ => None,
        }
    }

    /// What a block of output must end up holding, in a collective that only moves data.
    pub fn moved(&self, values: &mut Values, rank: Rank, block: usize) -> Value {
        match self.collective {
            Broadcast => values.input(self.root, block),
            Scatter => values.input(self.root, rank),
            Alltoall => values.input(block, rank),
            _ => values.input(block, 0),
        }
    }

    /// The reduction of one block over all ranks, as [`Topology::groups`] describes it.
    pub fn reduction(&self, values: &mut Values, block: usize) -> Value {
        let groups = self.topology.groups();
        let stage = if groups.len() == 1 { Stage::Whole } else { Stage::First };
        let mut fold_group = |group: &Vec<Rank>| {
            let inputs = group.iter().map(|&rank| values.input(rank, block)).collect();
            values.fold(stage, inputs)
        };
        let mut level: Vec<Value> = groups.iter().map(&mut fold_group).collect();
        while level.len() > 1 {
            let stage = if level.len() == 2 { Stage::Last } else { Stage::Middle };
            let fold_pair =
                |pair: &[Value]| if let [odd] = pair { *odd } else { values.fold(stage, pair.to_vec()) };
            level = level.chunks(2).map(fold_pair).collect();
        }
        level[0]
    }
}

//! What each collective promises, written without reference to any algorithm.

use super::value::{Expression, Expressions, Form, Value};
use ccl_core::schedule::Place::{self, Input, Output};
use ccl_core::{Algorithm, Collective, Collective::*, Rank, Topology};

/// A block's length. Two blocks are as long as each other for all counts only if these are equal.
pub type Length = (usize, usize);

/// A call, as all ranks make it.
pub struct Meaning<'a> {
    pub collective: Collective,
    pub topology: &'a Topology,
    pub root: Rank,
    pub algorithm: Algorithm,
}

impl Meaning<'_> {
    pub fn has_input(&self, rank: Rank) -> bool {
        rank == self.root || !matches!(self.collective, Broadcast | Scatter)
    }

    pub fn has_output(&self, rank: Rank) -> bool {
        rank == self.root || !matches!(self.collective, Reduce | Gather)
    }

    /// The memory that `place` stands for when `rank` calls in place.
    pub fn memory_in_place(&self, rank: Rank, place: Place) -> Place {
        match (place, self.collective) {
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
    pub fn moved(&self, rank: Rank, block: usize) -> Value {
        match self.collective {
            Broadcast => Value::input(self.root, block),
            Scatter => Value::input(self.root, rank),
            Alltoall => Value::input(block, rank),
            _ => Value::input(block, 0),
        }
    }

    /// Whether `value` is the reduction of one block over all ranks.
    pub fn is_reduction(&self, expressions: &mut Expressions, value: Value, block: usize) -> bool {
        value.form == Form::Finished
            && if self.algorithm.keeps_order() {
                value.expression == self.ordered_reduction(expressions, block)
            } else if self.algorithm == Algorithm::Chain {
                let inputs = (0..self.topology.size()).map(|rank| Expression::input(rank, block));
                Some(value.expression)
                    == inputs.reduce(|left, right| expressions.fold([left, right].into_iter()))
            } else {
                let mut inputs: Vec<_> =
                    expressions.inputs(value.expression).take(self.topology.size() + 1).collect();
                inputs.sort_unstable();
                inputs.into_iter().eq((0..self.topology.size()).map(|rank| Expression::input(rank, block)))
            }
    }

    /// The reduction as [`Topology::groups`] describes it.
    fn ordered_reduction(&self, expressions: &mut Expressions, block: usize) -> Expression {
        let mut hosts = Vec::new();
        for host in 0..self.topology.hosts().len() {
            let fold_group = |group: &Vec<Rank>| {
                expressions.fold(group.iter().map(|&rank| Expression::input(rank, block)))
            };
            let groups = self.topology.groups_on(host).iter().map(fold_group).collect();
            hosts.push(in_pairs(expressions, groups));
        }
        in_pairs(expressions, hosts)
    }
}

fn in_pairs(expressions: &mut Expressions, mut level: Vec<Expression>) -> Expression {
    while level.len() > 1 {
        level = level.chunks(2).map(|pair| expressions.fold(pair.iter().copied())).collect();
    }
    level[0]
}

//! What a block holds, in symbols.

use ccl_core::{Rank, Stage};
use std::collections::HashMap;

/// Some inputs, folded in some order. Equal expressions are equal here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Expression {
    Input {
        rank: u16,
        block: u16,
    },
    /// The number of a pair among the [`Expressions`].
    Pair(u32),
}

impl Expression {
    pub fn input(rank: Rank, block: usize) -> Self {
        let narrow = |number| u16::try_from(number).expect("ranks and blocks number thousands");
        Self::Input { rank: narrow(rank), block: narrow(block) }
    }
}

/// How an expression's value is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// As the caller gave it.
    Elements,
    Accumulators,
    /// Divided and rounded, so that it must not be folded again.
    Finished,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Value {
    pub expression: Expression,
    pub form: Form,
}

impl Value {
    pub fn input(rank: Rank, block: usize) -> Self {
        Self { expression: Expression::input(rank, block), form: Form::Elements }
    }
}

/// The pairs that have been folded so far. Widening is exact, so it leaves no trace in an expression.
#[derive(Default)]
pub struct Expressions {
    numbers: HashMap<[Expression; 2], u32>,
    pairs: Vec<[Expression; 2]>,
}

impl Expressions {
    /// Folds from left to right.
    pub fn fold(&mut self, sources: impl Iterator<Item = Expression>) -> Expression {
        let pair = |left, right| {
            Expression::Pair(*self.numbers.entry([left, right]).or_insert_with(|| {
                self.pairs.push([left, right]);
                self.pairs.len() as u32 - 1
            }))
        };
        sources.reduce(pair).expect("a fold has a source")
    }

    /// What a kernel of `stage` makes of `sources`, or `None` if it would misread one.
    pub fn run(&mut self, stage: Stage, sources: &[Value], widens: bool) -> Option<Value> {
        let is_readable = |source: &Value| match source.form {
            Form::Elements => !stage.reads_accumulators() || !widens,
            Form::Accumulators => stage.reads_accumulators(),
            Form::Finished => false,
        };
        sources.iter().all(is_readable).then(|| Value {
            expression: self.fold(sources.iter().map(|source| source.expression)),
            form: if stage.writes_accumulators() { Form::Accumulators } else { Form::Finished },
        })
    }

    /// The inputs in an expression, as often as each occurs.
    pub fn inputs(&self, expression: Expression) -> impl Iterator<Item = Expression> {
        let mut unvisited = vec![expression];
        std::iter::from_fn(move || {
            loop {
                match unvisited.pop()? {
                    Expression::Pair(number) => unvisited.extend(self.pairs[number as usize]),
                    input => return Some(input),
                }
            }
        })
    }
}

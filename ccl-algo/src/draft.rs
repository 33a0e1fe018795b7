//! The two moves that algorithms are made of: reducing a block up a tree, and passing a result down one.

use crate::View;
use crate::folding::Node;
use ccl_core::schedule::Place::{self, Input, Output, Peer};
use ccl_core::schedule::Schedule;
use ccl_core::{Rank, Stage};

/// A schedule that is being written, one block after another.
pub struct Draft<'a> {
    pub view: View<'a>,
    pub schedule: Schedule,
    /// For each step.
    rounds: Vec<Round>,
}

/// How far along its block's way a step lies. Each step's round is later than those of the steps that feed it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    /// A rank sends its input.
    Input,
    /// A fold over this many groups.
    Groups(usize),
    /// A fold over this many hosts.
    Hosts(usize),
    /// A result has come this many hops.
    Down(usize),
}

/// A source of a fold.
#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    /// Whether it is accumulators, and not one rank's elements.
    pub is_partial: bool,
}

/// One rank's part in passing on a result.
pub struct Hop {
    /// `None` where the result starts.
    pub from: Option<Rank>,
    pub to: Vec<Rank>,
    /// One more than at the rank that it comes from.
    pub depth: usize,
}

impl Hop {
    /// `kept`, and then the peers.
    pub fn destinations(&self, kept: impl Into<Option<Place>>) -> Vec<Place> {
        kept.into().into_iter().chain(self.to.iter().copied().map(Peer)).collect()
    }
}

/// Names the rank that computes a node. It must lie under the node, or else compute the node's parent too. Of
/// the parts of a node that it computes, a rank computes the one that it lies under.
pub trait Computer: Fn(&Node) -> Rank {}
impl<F: Fn(&Node) -> Rank> Computer for F {}

impl<'a> Draft<'a> {
    pub fn new(view: View<'a>, input_blocks: usize, output_blocks: usize) -> Self {
        Self { view, schedule: Schedule::new(input_blocks, output_blocks), rounds: Vec::new() }
    }

    /// Adds this rank's part in reducing `block` over `node`. Only the node's computer writes `destinations`.
    pub fn reduce(
        &mut self,
        block: usize,
        node: &Node<'a>,
        computer: &impl Computer,
        destinations: Vec<Place>,
    ) {
        let View { topology, rank, .. } = self.view;
        let is_top = *node == Node::top(topology);
        let round = match node {
            Node::Rank(_) if !is_top => {
                self.schedule.copy(Input(block), Input(block), destinations);
                return self.end_round(Round::Input);
            }
            Node::Rank(_) => Round::Groups(1),
            Node::Groups(groups) => Round::Groups(groups.len()),
            Node::Hosts(hosts) => Round::Hosts(hosts.len()),
        };
        let parts = node.parts(topology);
        if computer(node) != rank {
            let own = parts.iter().find(|part| part.contains(topology, rank)).expect("it is under the node");
            return self.reduce(block, own, computer, vec![Peer(computer(node))]);
        }
        let operands: Vec<_> = parts.iter().map(|part| self.operand(block, part, computer)).collect();
        self.fold(block, &operands, is_top, destinations);
        self.end_round(round);
    }

    /// Where this rank finds the result of `node`, which it computes first if that falls to it.
    pub fn operand(&mut self, block: usize, node: &Node<'a>, computer: &impl Computer) -> Operand {
        let holder = if let Node::Rank(rank) = *node { rank } else { computer(node) };
        let place = match node {
            _ if holder != self.view.rank => Peer(holder),
            Node::Rank(_) => Input(block),
            _ => {
                let partial = self.schedule.scratch();
                self.reduce(block, node, computer, vec![partial]);
                partial
            }
        };
        Operand { place, is_partial: !node.is_rank() }
    }

    /// Adds a fold, and before it a step to widen each operand that is elements among accumulators.
    pub fn fold(&mut self, block: usize, operands: &[Operand], finishes: bool, destinations: Vec<Place>) {
        let reads_partials = operands.iter().any(|operand| operand.is_partial);
        let mut source = |&Operand { place, is_partial }| {
            if is_partial == reads_partials {
                return place;
            }
            let widened = self.schedule.scratch();
            self.schedule.fold(Input(block), Stage::First, [place], [widened]);
            widened
        };
        let sources: Vec<_> = operands.iter().map(&mut source).collect();
        let stage = match (reads_partials, finishes) {
            (false, true) => Stage::Whole,
            (false, false) => Stage::First,
            (true, false) => Stage::Middle,
            (true, true) => Stage::Last,
        };
        self.schedule.fold(Input(block), stage, sources, destinations);
    }

    /// Keeps a block of output and passes it on. Where it starts it is `origin`, or else a fold has seen to it.
    pub fn spread(&mut self, block: usize, hop: &Hop, origin: Option<Place>) {
        if let Some(source) = hop.from.map(Peer).or(origin) {
            self.schedule.copy(Output(block), source, hop.destinations(Output(block)));
            self.end_round(Round::Down(hop.depth));
        }
    }

    /// Puts the steps that have no round yet in this one.
    pub fn end_round(&mut self, round: Round) {
        self.rounds.resize(self.schedule.steps.len(), round);
    }

    /// The steps round by round, so that the blocks travel together even where steps run strictly in order.
    ///
    /// Two ranks meet at only one node on the way up, and a hop's two ends are one round apart on the way down.
    /// So both ends still list their transfers in the same order.
    pub fn in_rounds(self) -> Schedule {
        assert_eq!(self.rounds.len(), self.schedule.steps.len());
        let mut steps: Vec<_> = self.rounds.into_iter().zip(self.schedule.steps).collect();
        steps.sort_by_key(|&(round, _)| round);
        Schedule { steps: steps.into_iter().map(|(_, step)| step).collect(), ..self.schedule }
    }
}

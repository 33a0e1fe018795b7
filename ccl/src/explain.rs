//! What a call would do on a topology, with no communicator.

use ccl_algo::Selection;
use ccl_algo::cost::Model;
use ccl_core::plan::{Plan, Variant};
use ccl_core::schedule::Place;
use ccl_core::{Algorithm, Collective, DataType, Error, Op, Rank, Result, Settings, Stage, Topology};
use std::collections::BTreeSet;
use std::time::Duration;

/// A call, as one rank would make it.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// What is called.
    pub collective: Collective,
    /// The type of its elements.
    pub data_type: DataType,
    /// How it reduces them, if it does.
    pub op: Op,
    /// What its count covers: one rank's block, where a buffer has a block for each rank.
    pub bytes: usize,
    /// The root or peer, where there is one.
    pub root: Rank,
    /// The rank whose steps are wanted.
    pub rank: Rank,
}

/// The algorithm that would run a call, and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The collective's algorithms, each with the time that the cost model predicts.
    pub candidates: Vec<(Algorithm, Duration)>,
    /// The algorithm that runs with no setting.
    pub default: Algorithm,
    /// The one that runs with the given settings, on any transport but MPI.
    pub chosen: Algorithm,
    /// The blocks that it cuts the larger buffer into.
    pub blocks: usize,
    /// The ranks that the rank exchanges messages with.
    pub peers: BTreeSet<Rank>,
    /// The rank's steps, in words.
    pub steps: Vec<String>,
}

impl Question {
    /// Answers from the same table and plans that a communicator with this topology would use.
    pub fn explain(self, topology: &Topology, settings: &Settings) -> Result<Explanation> {
        let Self { collective, data_type, op, bytes, root, rank } = self;
        for (name, value) in [("rank", rank), ("root", root)] {
            if value >= topology.size() {
                let last = topology.size().saturating_sub(1);
                return Err(Error::argument(format_args!(
                    "{name} is {value}, but the ranks are 0 to {last}"
                )));
            }
        }
        // The ranks of an uneven call have no count in common to select by.
        let agreed = if collective.is_uneven() || collective == Collective::Barrier { 0 } else { bytes };
        let [default, chosen] = [&[][..], &settings.overrides]
            .map(|overrides| Selection::new(topology, overrides).choose(collective, agreed));
        let (model, widening) = (Model::new(topology), data_type.accumulator_size(op) / data_type.size());
        let predict = |&algorithm| (algorithm, model.time(collective, algorithm, bytes, widening));
        let variant = Variant { in_place: false, widens: data_type.widens(op) };
        let plan = Plan::new(&ccl_algo::schedule(collective, chosen, topology, rank, root), rank, variant);
        Ok(Explanation {
            candidates: Algorithm::of(collective).iter().map(predict).collect(),
            default,
            chosen,
            blocks: plan.input_blocks.max(plan.output_blocks),
            peers: plan.sends.iter().chain(&plan.receives).map(|port| port.peer).collect(),
            steps: describe(&plan, topology, rank),
        })
    }
}

fn describe(plan: &Plan, topology: &Topology, rank: Rank) -> Vec<String> {
    let name = |place| match place {
        Place::Input(block) => format!("input[{block}]"),
        Place::Output(block) => format!("output[{block}]"),
        Place::Scratch(block) => format!("scratch[{block}]"),
        Place::Peer(peer) if topology.host_of(peer) == topology.host_of(rank) => format!("rank {peer}"),
        Place::Peer(peer) => format!("rank {peer} (host {})", topology.host_of(peer)),
        Place::Empty => "nothing".into(),
    };
    let steps = plan.tasks.iter().map(|task| {
        let verb = match task.fold {
            None => "copy",
            Some(Stage::First | Stage::Middle) => "fold",
            Some(Stage::Whole | Stage::Last) => "finish",
        };
        let peers = plan.sends[task.sends.clone()].iter().map(|port| Place::Peer(port.peer));
        let sources = Vec::from_iter(task.sources.iter().copied().map(name)).join(", ");
        let destinations = Vec::from_iter(task.target.into_iter().chain(peers).map(name)).join(", ");
        format!("{verb:<6} {sources} -> {destinations}")
    });
    steps.collect()
}

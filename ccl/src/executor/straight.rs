//! The path of a short call: each task in turn, whole, with no record of progress.
//!
//! A call of a hundred nanoseconds has no time to interpret a plan. So the plan's leading tasks are compiled for
//! one size into a [`Recipe`], in which only the buffers' addresses and the call's number are left open.
//!
//! A recipe stops between two tasks at the first thing out of the ordinary, and the pipeline carries on from
//! there. So it needs to know nothing of long waits, mismatches or flow control.

use super::operation::{Operation, PerSource};
use super::piece::{self, Piece};
use ccl_core::plan::{Plan, Port, Task};
use ccl_core::schedule::Place;
use ccl_core::{Algorithm, DataType, Op, Signature, Stage, Topology};
use ccl_device::cpu::Kernels;
use ccl_transport::{Arrival, Channel, Label, Links, Want};
use std::ptr::{null, null_mut};

/// Enough for any collective within one group. With more ranks, the messages cost more than the pipeline does.
const MOST_STEPS: usize = 2 * Topology::MAX_GROUP;

/// Polls before the peers are woken, whose fence would hold up a message that is already on its way.
const QUIET_POLLS: u32 = 64;
/// Polls for a peer that called at the same moment. No pause comes between them: it would be a tenth of the call.
const EAGER_POLLS: u32 = 512;
/// Further polls, a few microseconds' worth.
const PATIENT_POLLS: u32 = 256;

/// Enough turns on a crowded core for peers that called at about the same time.
const YIELDS: u32 = 8;

/// How a recipe waits for a message before it stops.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Not at all, because other calls wait for this thread.
    None,
    Spin,
    /// Ranks outnumber cores, so the sender may need this one.
    Yield,
}

/// The addresses of the input and the output.
pub type Bases = [*mut u8; 2];

/// A plan's leading tasks, for one size of call.
pub struct Recipe {
    steps: Vec<Step>,
    /// Whether the steps are all the plan's tasks.
    is_whole: bool,
    pub signature: Signature,
    /// What a trace says of the call.
    pub algorithm: Algorithm,
    pub bytes: usize,
    data_type: DataType,
    op: Op,
    kernels: Kernels,
    ranks: usize,
}

struct Step {
    count: usize,
    bytes: usize,
    signature: Signature,
    folds: bool,
    target: Option<Local>,
    sources: PerSource<Source>,
    ports: PerSource<Port>,
}

#[derive(Clone, Copy)]
enum Source {
    Local(Local),
    Peer(Port),
}

#[derive(Clone, Copy)]
struct Local {
    is_output: bool,
    offset: usize,
}

impl Local {
    #[inline(always)]
    fn address(self, [input, output]: Bases) -> *mut u8 {
        if self.is_output { output } else { input }.wrapping_add(self.offset)
    }
}

impl Step {
    /// `None` if the task is too long or too wide, or involves accumulators.
    fn new(plan: &Plan, task: &Task, operation: Operation, links: &Links) -> Option<Self> {
        let count = operation.job.block(task.extent).1;
        let bytes = count * operation.job.data_type.size();
        let (protocol, ports) = (&operation.terms.protocol, &plan.sends[task.sends.clone()]);
        let is_short = bytes <= protocol.fragment(links, ports) && bytes < protocol.lend_from;
        if !is_short || !matches!(task.fold, None | Some(Stage::Whole)) {
            return None;
        }
        let local = |place| Local {
            is_output: matches!(place, Place::Output(_)),
            offset: operation.job.block(place).0,
        };
        let mut receives = plan.receives[task.receives.clone()].iter();
        let source = |&place| match place {
            Place::Peer(_) => Source::Peer(*receives.next().expect("each peer has a port")),
            place => Source::Local(local(place)),
        };
        Some(Self {
            count,
            bytes,
            signature: operation.label(count).signature,
            folds: task.fold.is_some(),
            target: task.target.map(local),
            sources: task.sources.iter().map(source).collect(),
            ports: ports.try_into().ok()?,
        })
    }
}

impl Recipe {
    pub fn new(kernels: Kernels, ranks: usize) -> Self {
        Self {
            steps: Vec::new(),
            is_whole: false,
            signature: Signature::default(),
            algorithm: Algorithm::Flat,
            bytes: 0,
            data_type: DataType::U8,
            op: Op::Sum,
            kernels,
            ranks,
        }
    }

    pub fn compile(&mut self, plan: &Plan, operation: Operation, links: &Links) {
        self.steps.clear();
        self.steps.reserve_exact(plan.tasks.len().min(MOST_STEPS));
        self.steps.extend(
            plan.tasks.iter().take(MOST_STEPS).map_while(|task| Step::new(plan, task, operation, links)),
        );
        self.is_whole = self.steps.len() == plan.tasks.len();
        (self.signature, self.kernels) = (operation.terms.signature, operation.terms.kernels);
        (self.algorithm, self.bytes) = (operation.terms.algorithm, operation.job.larger_bytes());
        (self.data_type, self.op) = (operation.job.data_type, operation.job.op);
    }

    /// Runs the call on `channel`. If it doesn't finish it, it returns how many tasks it did finish.
    ///
    /// # Safety
    /// The buffers at `bases` must be as long, and overlap in the same way, as those it was compiled for.
    #[inline(always)]
    pub unsafe fn run(
        &self,
        bases: Bases,
        channel: Channel,
        links: &mut Links,
        patience: Patience,
    ) -> Option<usize> {
        let mut run = Run { recipe: self, bases, channel, links, patience };
        let mut finished = 0;
        for step in &self.steps {
            // The same code each time, but the compiler drops the loops from the usual shapes.
            let outcome = match (&step.sources[..], &step.ports[..]) {
                (&[source], &[]) => run.step::<1>(step, &[source], &[]),
                (&[source], &[port]) => run.step::<1>(step, &[source], &[port]),
                (&[first, second], &[]) => run.step::<2>(step, &[first, second], &[]),
                (sources, ports) => run.wide_step(step, sources, ports),
            };
            if outcome.is_none() {
                break;
            }
            finished += 1;
        }
        links.wake_peers();
        let is_over = finished == self.steps.len() && self.is_whole && links.flush(channel);
        (!is_over).then_some(finished)
    }
}

/// Made only by [`Recipe::run`], whose caller vouches for the bases.
struct Run<'a> {
    recipe: &'a Recipe,
    bases: Bases,
    channel: Channel,
    links: &'a mut Links,
    patience: Patience,
}

impl Run<'_> {
    #[inline(never)]
    fn wide_step(&mut self, step: &Step, sources: &[Source], ports: &[Port]) -> Option<()> {
        self.step::<{ Topology::MAX_GROUP }>(step, sources, ports)
    }

    /// A step has at most `N` sources.
    #[inline(always)]
    fn step<const N: usize>(&mut self, step: &Step, sources: &[Source], ports: &[Port]) -> Option<()> {
        let Recipe { data_type, op, kernels, ranks, .. } = *self.recipe;
        // What is worked out before the peers' messages are here is off the critical path.
        let fold = step.folds.then(|| kernels.fold(data_type, op, Stage::Whole));
        let target = step.target.map_or(null_mut(), |local| local.address(self.bases));
        let (mut addresses, mut arrivals) = ([null(); N], [None; N]);
        for (index, &source) in sources.iter().enumerate() {
            addresses[index] = match source {
                Source::Local(local) => local.address(self.bases),
                Source::Peer(port) => arrivals[index].insert(self.receive(step, port, target)?).data(),
            };
        }
        let space = match ports {
            [] => None,
            _ => {
                let reusable = arrivals.iter_mut().flatten().next().filter(|_| step.folds);
                Some(piece::reserve(self.links, ports, self.channel, reusable, step.bytes)?)
            }
        };
        let (count, bytes, sources) = (step.count, step.bytes, &addresses[..sources.len()]);
        let piece =
            Piece { count, bytes, ranks, fold: fold.as_ref(), sources, target, streams: false, space };
        let label = Label { channel: self.channel, signature: step.signature };
        // SAFETY: a task's blocks are equally long, and the arrivals and the space have that length too.
        unsafe { piece.carry(kernels, ports, label, self.links) };
        for arrival in arrivals.iter().flatten() {
            self.links.consume(*arrival);
        }
        Some(())
    }

    /// The message for a step, if it comes soon, is next in line, and holds exactly what the step needs.
    #[inline(always)]
    fn receive(&mut self, step: &Step, port: Port, target: *mut u8) -> Option<Arrival> {
        let label = Label { channel: self.channel.lane(port.lane), signature: step.signature };
        let want = Want { label, bytes: step.bytes, to: if step.folds { null_mut() } else { target } };
        let mut polls = 0;
        loop {
            self.links.prefetch(port.peer, step.bytes);
            // SAFETY: the target is this step's to write, and if the recipe stops the pipeline resumes at this step.
            if let Some(arrival) = unsafe { self.links.fetch(port.peer, want) } {
                let fits = arrival.signature() == step.signature && arrival.bytes() == step.bytes;
                return (fits && self.links.is_first(&arrival)).then_some(arrival);
            }
            self.links.poll();
            polls += 1;
            match self.patience {
                Patience::Spin if polls <= QUIET_POLLS => {}
                Patience::Spin if polls <= EAGER_POLLS => self.links.wake_peers(),
                Patience::Spin if polls <= EAGER_POLLS + PATIENT_POLLS => std::hint::spin_loop(),
                Patience::Yield if polls <= YIELDS => {
                    self.links.wake_peers();
                    std::thread::yield_now();
                }
                _ => return None,
            }
        }
    }
}

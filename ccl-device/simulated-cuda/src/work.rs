//! What streams and graphs do.

use crate::kernel::Launch;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

/// When a piece of work ended, once it has.
pub type Completion = Arc<OnceLock<Instant>>;

/// Its addresses are those of the backing.
pub enum Work {
    Copy { to: usize, from: usize, bytes: usize },
    Fill { to: usize, value: u8, bytes: usize },
    Kernel(Launch),
    Graph(Graph),
    Await(Vec<Completion>),
}

pub type Graph = Arc<[Node]>;

pub struct Node {
    pub work: Work,
    /// Indices of earlier nodes.
    pub follows: Vec<usize>,
}

impl Work {
    /// # Safety
    /// The memory that it names must be valid.
    pub unsafe fn run(&self) {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match self {
                &Self::Copy { to, from, bytes } => std::ptr::copy(from as *const u8, to as *mut u8, bytes),
                &Self::Fill { to, value, bytes } => (to as *mut u8).write_bytes(value, bytes),
                Self::Kernel(launch) => launch.run(),
                Self::Graph(nodes) => run_graph(nodes),
                Self::Await(completions) => wait_for(completions),
            }
        }
    }
}

pub fn wait_for(completions: &[Completion]) {
    completions.iter().for_each(|completion| _ = completion.wait());
}

/// Each node has a thread, so only the edges order them.
///
/// # Safety
/// As for [`Work::run`].
unsafe fn run_graph(nodes: &[Node]) {
    let ends = &vec![OnceLock::new(); nodes.len()];
    thread::scope(|scope| {
        for (node, end) in nodes.iter().zip(ends) {
            scope.spawn(move || {
                node.follows.iter().for_each(|&earlier| *ends[earlier].wait());
                // SAFETY: the caller vouches for the memory.
                end.get_or_init(|| unsafe { node.work.run() });
            });
        }
    });
}

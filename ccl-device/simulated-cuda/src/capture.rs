//! A graph that is being captured from streams.

use crate::Result;
use crate::work::{Graph, Node, Work};
use cudarc::driver::sys::CUresult::{self, *};
use std::thread::ThreadId;

pub struct Capture {
    /// The stream that began it, and must end it.
    pub origin: usize,
    /// The thread that began it, which must not allocate or free meanwhile. `None` in the relaxed mode.
    pub thread: Option<ThreadId>,
    pub is_invalidated: bool,
    nodes: Vec<Node>,
}

/// A stream's or an event's place in a capture.
#[derive(Clone)]
pub struct Position {
    pub capture: usize,
    /// Indices of nodes.
    pub follows: Vec<usize>,
}

impl Capture {
    pub fn new(origin: usize, thread: Option<ThreadId>) -> Self {
        Self { origin, thread, is_invalidated: false, nodes: Vec::new() }
    }

    pub fn add(&mut self, position: &mut Position, work: Work) -> Result {
        if self.is_invalidated {
            return Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        }
        let follows = std::mem::replace(&mut position.follows, vec![self.nodes.len()]);
        self.nodes.push(Node { work, follows });
        Ok(())
    }

    /// A call that is illegal during a capture also spoils it.
    pub fn refuse(&mut self, error: CUresult) -> Result {
        self.is_invalidated = true;
        Err(error)
    }

    /// Every node must lead to `end`, the position of the origin.
    pub fn finish(self, end: &Position) -> Result<Graph> {
        let is_followed = |index| {
            end.follows.contains(&index) || self.nodes.iter().any(|node| node.follows.contains(&index))
        };
        if self.is_invalidated {
            Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        } else if (0..self.nodes.len()).all(is_followed) {
            Ok(self.nodes.into())
        } else {
            Err(CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        }
    }
}

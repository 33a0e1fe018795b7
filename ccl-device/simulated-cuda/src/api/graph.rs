//! Capturing and replaying graphs.

use super::put;
use crate::capture::{Capture, Position};
use crate::driver::in_context;
use crate::work::Work;
use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode, CUresult, CUresult::*, CUstream};
use cudarc::driver::sys::{CUstreamCaptureMode, CUstreamCaptureStatus, CUstreamCaptureStatus::*};
use std::ffi::c_ulonglong;
use std::thread;

export! {
    fn cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode) {
        let (mut driver, device) = in_context()?;
        let origin = driver.find_stream(device, stream)?;
        if origin != stream as usize {
            return Err(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        if driver.streams.get(origin)?.capturing.is_some() {
            return Err(CUDA_ERROR_ILLEGAL_STATE);
        }
        let thread = (mode != CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).then(|| thread::current().id());
        let capture = driver.captures.insert(Capture::new(origin, thread));
        driver.streams.get(origin)?.capturing = Some(Position { capture, follows: Vec::new() });
        Ok(())
    }

    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) {
        let (mut driver, device) = in_context()?;
        let stream = driver.find_stream(device, stream)?;
        let end = driver.streams.get(stream)?.capturing.clone().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        let capture = driver.captures.get(end.capture)?;
        if capture.origin != stream {
            return capture.refuse(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        }
        if capture.thread.is_some_and(|thread| thread != thread::current().id()) {
            return capture.refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
        }
        for stream in driver.streams.all() {
            stream.capturing.take_if(|position| position.capture == end.capture);
        }
        let nodes = driver.captures.remove(end.capture)?.finish(&end)?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(graph, driver.graphs.insert(nodes) as CUgraph) }
    }

    fn cuStreamGetCaptureInfo_v2(
        stream: CUstream,
        status: *mut CUstreamCaptureStatus,
        number: *mut u64,
        graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode,
        node_count: *mut usize,
    ) {
        let (mut driver, device) = in_context()?;
        if !(graph.is_null() && nodes.is_null() && node_count.is_null()) {
            return Err(CUDA_ERROR_NOT_SUPPORTED);
        }
        let stream = driver.find_stream(device, stream)?;
        let found = match driver.streams.get(stream)?.capturing.clone() {
            None => CU_STREAM_CAPTURE_STATUS_NONE,
            Some(Position { capture, .. }) if driver.captures.get(capture)?.is_invalidated => {
                CU_STREAM_CAPTURE_STATUS_INVALIDATED
            }
            Some(Position { capture, .. }) => {
                // SAFETY: the caller gives a place for the number, or null if it wants none.
                _ = unsafe { put(number, capture as u64) };
                CU_STREAM_CAPTURE_STATUS_ACTIVE
            }
        };
        // SAFETY: the caller gives a place for the result.
        unsafe { put(status, found) }
    }

    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, _flags: c_ulonglong) {
        let (mut driver, _) = in_context()?;
        let nodes = driver.graphs.get(graph as usize)?.clone();
        // SAFETY: the caller gives a place for the result.
        unsafe { put(executable, driver.executables.insert(nodes) as CUgraphExec) }
    }

    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream) {
        let (mut driver, device) = in_context()?;
        let (stream, nodes) = (driver.find_stream(device, stream)?, driver.executables.get(executable as usize)?.clone());
        driver.submit(stream, Work::Graph(nodes))
    }

    fn cuGraphDestroy(graph: CUgraph) {
        in_context()?.0.graphs.remove(graph as usize).map(drop)
    }

    fn cuGraphExecDestroy(executable: CUgraphExec) {
        in_context()?.0.executables.remove(executable as usize).map(drop)
    }
}

//! The order of work, and the rules of a capture.

use crate::support::*;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUresult, CUresult::*, CUstream};
use simulated_cuda::*;
use std::ptr::null_mut;

const LONG: usize = 32 << 20;

#[test]
fn a_stream_follows_an_event_and_freeing_waits() {
    // SAFETY: the driver checks ranges and handles, and there is a place for the time.
    let child = on_gpu(|| unsafe {
        let (memory, first, second) = (allocate(LONG), new_stream(), new_stream());
        (1..=20).for_each(|value| fill(memory, value, LONG, first));
        succeed(cuStreamWaitEvent(second, mark(first), 0));
        assert_eq!(read_byte(memory, second), 20);

        let start = mark(first);
        (1..=20).for_each(|value| fill(memory, value, LONG, first));
        let end = mark(first);
        succeed(cuMemFree_v2(memory));
        assert!(result_of(|time| cuEventElapsedTime(time, start, end)) > 0.0);
    });
    assert!(child.wait().success());
}

#[test]
fn work_captured_from_two_streams_runs_only_when_replayed() {
    // SAFETY: the driver checks ranges and handles, and there are places for the results.
    let child = on_gpu(|| unsafe {
        let (memory, origin, branch) = (allocate(LONG), new_stream(), new_stream());
        fill(memory, 1, 1, origin);
        succeed(cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        fill(memory, 2, LONG, origin);
        succeed(cuStreamWaitEvent(branch, mark(origin), 0));
        fill(memory + LONG as u64 - 1, 3, 1, branch);
        succeed(cuStreamWaitEvent(origin, mark(branch), 0));
        let graph = result_of(|graph| cuStreamEndCapture(origin, graph));
        assert_eq!(read_byte(memory, origin), 1);
        succeed(cuGraphLaunch(result_of(|ready| cuGraphInstantiateWithFlags(ready, graph, 0)), branch));
        assert_eq!([memory, memory + LONG as u64 - 1].map(|address| read_byte(address, branch)), [2, 3]);
    });
    assert!(child.wait().success());
}

#[test]
fn a_capture_refuses_what_a_graph_cannot_hold() {
    // SAFETY: the driver checks ranges and handles, and there are places for the results.
    let child = on_gpu(|| unsafe {
        let (memory, origin, other) = (allocate(1), new_stream(), new_stream());
        let capture = |call: &dyn Fn(CUstream) -> CUresult| {
            succeed(cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
            (call(origin), cuStreamEndCapture(origin, &mut null_mut()))
        };
        let spoils = |error| (error, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        assert_eq!(
            capture(&|stream| cuStreamSynchronize(stream)),
            spoils(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        );
        assert_eq!(capture(&|_| cuMemFree_v2(memory)), spoils(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
        assert_eq!(capture(&|stream| cuEventSynchronize(mark(stream))), spoils(CUDA_ERROR_CAPTURED_EVENT));
        let follow_outside = |stream| cuStreamWaitEvent(stream, mark(other), 0);
        assert_eq!(capture(&follow_outside), spoils(CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
        let branch_for_good = |stream| {
            succeed(cuStreamWaitEvent(other, mark(stream), 0));
            cuMemsetD8Async(memory, 0, 1, other)
        };
        assert_eq!(capture(&branch_for_good), (CUDA_SUCCESS, CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
    });
    assert!(child.wait().success());
}

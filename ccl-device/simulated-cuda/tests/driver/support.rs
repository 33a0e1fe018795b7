//! Processes, and safe forms of the commonest calls.

use cudarc::driver::sys::{CUdeviceptr, CUevent, CUresult, CUstream};
use simulated_cuda::*;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

pub struct Child(libc::pid_t);

impl Child {
    /// Runs `work` in a new process that has initialised the driver.
    pub fn fork(work: impl FnOnce()) -> Self {
        let work = || {
            // SAFETY: it takes no pointer.
            succeed(unsafe { cuInit(0) });
            work();
        };
        // SAFETY: the child leaves through `_exit`, so it runs nothing of the parent's but `work`.
        unsafe {
            let pid = libc::fork();
            assert!(pid >= 0);
            if pid == 0 {
                libc::alarm(30);
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::_exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
            }
            Self(pid)
        }
    }

    pub fn wait(self) -> ExitStatus {
        let mut status = 0;
        // SAFETY: the process is our child, and `status` is writable.
        assert_eq!(unsafe { libc::waitpid(self.0, &mut status, 0) }, self.0);
        ExitStatus::from_raw(status)
    }
}

pub fn on_gpu(work: impl FnOnce()) -> Child {
    Child::fork(|| {
        // SAFETY: the context is the driver's.
        succeed(unsafe { cuCtxPushCurrent_v2(result_of(|context| cuDevicePrimaryCtxRetain(context, 0))) });
        work();
    })
}

#[track_caller]
pub fn succeed(result: CUresult) {
    assert_eq!(result, CUresult::CUDA_SUCCESS);
}

/// # Safety
/// `call` must write the result if it succeeds.
#[track_caller]
pub unsafe fn result_of<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut result = MaybeUninit::uninit();
    succeed(call(result.as_mut_ptr()));
    // SAFETY: the caller vouches for it.
    unsafe { result.assume_init() }
}

pub fn allocate(bytes: usize) -> CUdeviceptr {
    // SAFETY: it writes the result.
    unsafe { result_of(|address| cuMemAlloc_v2(address, bytes)) }
}

pub fn new_stream() -> CUstream {
    // SAFETY: it writes the result.
    unsafe { result_of(|stream| cuStreamCreate(stream, 1)) }
}

pub fn mark(stream: CUstream) -> CUevent {
    // SAFETY: it writes the result, and the driver checks handles.
    unsafe {
        let event = result_of(|event| cuEventCreate(event, 0));
        succeed(cuEventRecord(event, stream));
        event
    }
}

pub fn fill(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream) {
    // SAFETY: the driver checks the range and the handle.
    succeed(unsafe { cuMemsetD8Async(address, value, bytes, stream) });
}

pub fn read_byte(address: CUdeviceptr, stream: CUstream) -> u8 {
    let mut byte = 0;
    // SAFETY: the byte outlives the copy.
    unsafe {
        succeed(cuMemcpyAsync(&raw mut byte as CUdeviceptr, address, 1, stream));
        succeed(cuStreamSynchronize(stream));
    }
    byte
}

//! Who can touch device memory.

use crate::support::*;
use cudarc::driver::sys::{CUipcMemHandle, CUresult::*};
use simulated_cuda::*;
use std::io::{Read, Write, pipe};
use std::os::unix::process::ExitStatusExt;
use std::ptr::null_mut;

#[test]
fn the_host_faults_on_device_memory() {
    // SAFETY: the access ends the process.
    let read = |address: *mut u8| _ = unsafe { address.read_volatile() };
    // SAFETY: likewise.
    let write = |address: *mut u8| unsafe { address.write_volatile(1) };
    for touch in [read, write] {
        let child = on_gpu(|| {
            let memory = allocate(100);
            fill(memory, 7, 100, null_mut());
            assert_eq!(read_byte(memory, null_mut()), 7);
            touch(memory as *mut u8);
        });
        assert_eq!(child.wait().signal(), Some(libc::SIGSEGV));
    }
}

#[test]
fn new_memory_holds_garbage_and_has_bounds() {
    let child = on_gpu(|| {
        let memory = allocate(100);
        assert_ne!(read_byte(memory + 99, null_mut()), 0);
        // SAFETY: the driver checks the ranges.
        unsafe {
            assert_eq!(cuMemsetD8Async(memory + 1, 0, 100, null_mut()), CUDA_ERROR_INVALID_VALUE);
            succeed(cuMemFree_v2(memory));
            assert_eq!(cuMemsetD8Async(memory, 0, 1, null_mut()), CUDA_ERROR_INVALID_VALUE);
        }
    });
    assert!(child.wait().success());
}

#[test]
fn a_call_needs_a_current_context() {
    // SAFETY: there is a place for the result.
    let child = Child::fork(|| assert_eq!(unsafe { cuMemAlloc_v2(&mut 0, 1) }, CUDA_ERROR_INVALID_CONTEXT));
    assert!(child.wait().success());
}

#[test]
fn only_another_process_can_import_memory_and_it_outlives_its_exporter() {
    let [(mut handles, mut to_importer), (mut imported, mut to_exporter), (mut deaths, mut to_survivor)] =
        [(); 3].map(|()| pipe().unwrap());
    let exporter = on_gpu(|| {
        let memory = allocate(100);
        fill(memory, 7, 100, null_mut());
        // SAFETY: there are places for the results.
        unsafe {
            succeed(cuStreamSynchronize(null_mut()));
            let handle = result_of(|handle| cuIpcGetMemHandle(handle, memory));
            assert_eq!(cuIpcOpenMemHandle_v2(&mut 0, handle, 1), CUDA_ERROR_INVALID_CONTEXT);
            to_importer.write_all(&handle.reserved.map(|byte| byte as u8)).unwrap();
        }
        imported.read_exact(&mut [0]).unwrap();
    });
    let importer = on_gpu(|| {
        let mut bytes = [0; 64];
        handles.read_exact(&mut bytes).unwrap();
        let handle = CUipcMemHandle { reserved: bytes.map(|byte| byte as _) };
        // SAFETY: it writes the result.
        let memory = unsafe { result_of(|memory| cuIpcOpenMemHandle_v2(memory, handle, 1)) };
        to_exporter.write_all(&[0]).unwrap();
        deaths.read_exact(&mut [0]).unwrap();
        assert_eq!(read_byte(memory + 99, null_mut()), 7);
    });
    assert!(exporter.wait().success());
    to_survivor.write_all(&[0]).unwrap();
    assert!(importer.wait().success());
}

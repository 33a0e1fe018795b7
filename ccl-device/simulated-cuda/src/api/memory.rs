//! Allocating, sharing and copying memory.

use super::{put, require};
use crate::Result;
use crate::address_space::is_on_device;
use crate::driver::{in_context, setting};
use crate::memory::{Export, Kind};
use crate::work::{Work, wait_for};
use cudarc::driver::sys::{
    CUdeviceptr, CUipcMemHandle, CUpointer_attribute, CUresult, CUresult::*, CUstream,
};
use std::ffi::{c_uchar, c_uint, c_void};
use std::mem::transmute;

fn allocate(kind: Kind, bytes: usize) -> Result<usize> {
    let (mut driver, device) = in_context()?;
    driver.refuse_while_capturing()?;
    driver.memory.allocate(kind, device, bytes)
}

/// Waits for the work of the memory's GPU first, but not for that of other GPUs which use it.
fn free(kind: Kind, address: usize) -> Result {
    let (mut driver, _) = in_context()?;
    driver.refuse_while_capturing()?;
    let allocation = driver.memory.remove(address, kind)?;
    let unfinished = driver.devices[allocation.device].unfinished.clone();
    drop(driver);
    wait_for(&unfinished);
    Ok(())
}

export! {
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) {
        // SAFETY: the caller gives a place for the result.
        unsafe { put(address, allocate(Kind::Device, bytes)? as CUdeviceptr) }
    }

    fn cuMemFree_v2(address: CUdeviceptr) {
        free(Kind::Device, address as usize)
    }

    fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, _flags: c_uint) {
        // SAFETY: the caller gives a place for the result.
        unsafe { put(address, allocate(Kind::Host, bytes)? as *mut c_void) }
    }

    fn cuMemFreeHost(address: *mut c_void) {
        free(Kind::Host, address as usize)
    }

    fn cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr) {
        let export = in_context()?.0.memory.export(address as usize)?;
        // SAFETY: an export has no padding, and the caller gives a place for the result.
        unsafe { put(handle, transmute::<Export, CUipcMemHandle>(export)) }
    }

    fn cuIpcOpenMemHandle_v2(address: *mut CUdeviceptr, handle: CUipcMemHandle, _flags: c_uint) {
        let (mut driver, device) = in_context()?;
        if setting("SIMULATED_CUDA_APART", 0)? != 0 {
            return Err(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        }
        // SAFETY: any bytes make an export, and the caller gives a place for the result.
        unsafe {
            put(address, driver.memory.import(device, transmute::<CUipcMemHandle, Export>(handle))? as CUdeviceptr)
        }
    }

    fn cuIpcCloseMemHandle(address: CUdeviceptr) {
        free(Kind::Imported, address as usize)
    }

    fn cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr) {
        let (driver, device) = in_context()?;
        if attribute != CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER {
            return Err(CUDA_ERROR_NOT_SUPPORTED);
        }
        require(driver.memory.can_reach(device, address as usize))?;
        // SAFETY: the caller gives a place for the result, which for this attribute is an address.
        unsafe { put(value.cast(), address) }
    }

    fn cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream) {
        let (mut driver, device) = in_context()?;
        let stream = driver.find_stream(device, stream)?;
        let (to, from) = (driver.memory.resolve(to as usize, bytes)?, driver.memory.resolve(from as usize, bytes)?);
        driver.submit(stream, Work::Copy { to, from, bytes })
    }

    fn cuMemsetD8Async(to: CUdeviceptr, value: c_uchar, bytes: usize, stream: CUstream) {
        let (mut driver, device) = in_context()?;
        let stream = driver.find_stream(device, stream)?;
        require(is_on_device(to as usize))?;
        let to = driver.memory.resolve(to as usize, bytes)?;
        driver.submit(stream, Work::Fill { to, value, bytes })
    }
}

//! GPUs and their contexts.

use super::{put, require};
use crate::Result;
use crate::driver::{CONTEXTS, Driver, driver, in_context, initialise};
use crate::work::wait_for;
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUresult, CUresult::*, CUuuid};
use std::ffi::{c_char, c_int, c_uint};

const FIRST_CONTEXT: usize = 0x100;

impl Driver {
    fn ordinal_of(&self, device: CUdevice) -> Result<usize> {
        Some(device as usize).filter(|&ordinal| ordinal < self.devices.len()).ok_or(CUDA_ERROR_INVALID_DEVICE)
    }

    fn owner_of(&self, context: CUcontext) -> Result<usize> {
        let owner = self.devices.iter().position(|device| device.context == Some(context as usize));
        owner.ok_or(CUDA_ERROR_INVALID_CONTEXT)
    }
}

export! {
    fn cuInit(flags: c_uint) {
        require(flags == 0)?;
        initialise()
    }

    fn cuDeviceGetCount(count: *mut c_int) {
        // SAFETY: the caller gives a place for the result.
        unsafe { put(count, driver()?.devices.len() as c_int) }
    }

    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int) {
        driver()?.ordinal_of(ordinal)?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(device, ordinal) }
    }

    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice) {
        driver()?.ordinal_of(device)?;
        require(!name.is_null() && length > 0)?;
        // SAFETY: the caller's buffer is this long.
        unsafe { libc::snprintf(name, length as usize, c"Simulated GPU".as_ptr()) };
        Ok(())
    }

    fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice) {
        let bytes = [driver()?.ordinal_of(device)? as c_char + 1; 16];
        // SAFETY: the caller gives a place for the result.
        unsafe { put(uuid, CUuuid { bytes }) }
    }

    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice) {
        let driver = driver()?;
        let processors = driver.devices[driver.ordinal_of(device)?].processors;
        let answer = match attribute {
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => processors,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED => 1,
            _ => return Err(CUDA_ERROR_NOT_SUPPORTED),
        };
        // SAFETY: the caller gives a place for the result.
        unsafe { put(value, answer as c_int) }
    }

    fn cuDeviceCanAccessPeer(answer: *mut c_int, device: CUdevice, peer: CUdevice) {
        let driver = driver()?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(answer, (driver.ordinal_of(device)? != driver.ordinal_of(peer)?).into()) }
    }

    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) {
        let mut driver = driver()?;
        let ordinal = driver.ordinal_of(device)?;
        let handle = *driver.devices[ordinal].context.insert(FIRST_CONTEXT + ordinal);
        // SAFETY: the caller gives a place for the result.
        unsafe { put(context, handle as CUcontext) }
    }

    fn cuCtxPushCurrent_v2(context: CUcontext) {
        let device = driver()?.owner_of(context)?;
        CONTEXTS.with_borrow_mut(|stack| stack.push(device));
        Ok(())
    }

    fn cuCtxPopCurrent_v2(context: *mut CUcontext) {
        let device = in_context()?.1;
        CONTEXTS.with_borrow_mut(Vec::pop);
        // SAFETY: the caller gives a place for the result, or null if it wants none.
        _ = unsafe { put(context, (FIRST_CONTEXT + device) as CUcontext) };
        Ok(())
    }

    fn cuCtxGetDevice(device: *mut CUdevice) {
        // SAFETY: the caller gives a place for the result.
        unsafe { put(device, in_context()?.1 as CUdevice) }
    }

    fn cuCtxSynchronize() {
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing()?;
        let unfinished = driver.devices[device].unfinished.clone();
        drop(driver);
        wait_for(&unfinished);
        Ok(())
    }

    fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint) {
        let (mut driver, device) = in_context()?;
        let peer = driver.owner_of(peer)?;
        require(flags == 0)?;
        if peer == device {
            return Err(CUDA_ERROR_INVALID_DEVICE);
        }
        driver.memory.peer_access.insert((device, peer)).then_some(()).ok_or(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    }
}

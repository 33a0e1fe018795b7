//! Memory that is made, shared as a file and given an address in separate steps.

use super::{put, require};
use crate::address_space::GRANULE;
use crate::driver::{driver, in_context};
use crate::memory::{GARBAGE, Kind};
use cudarc::driver::sys::{
    CUdeviceptr, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationHandleType,
    CUmemAllocationProp, CUmemGenericAllocationHandle, CUresult, CUresult::*,
};
use std::ffi::{c_ulonglong, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd};
use std::sync::Arc;

const AS_FILE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

export! {
    fn cuMemGetAllocationGranularity(
        granularity: *mut usize,
        _properties: *const CUmemAllocationProp,
        _option: CUmemAllocationGranularity_flags,
    ) {
        // SAFETY: the caller gives a place for the result.
        unsafe { put(granularity, GRANULE) }
    }

    fn cuMemCreate(
        handle: *mut CUmemGenericAllocationHandle,
        bytes: usize,
        properties: *const CUmemAllocationProp,
        flags: c_ulonglong,
    ) {
        // SAFETY: the caller gives the properties.
        let kinds = unsafe { properties.as_ref() }.map(|it| it.requestedHandleTypes);
        require(kinds == Some(AS_FILE) && flags == 0 && bytes > 0 && bytes.is_multiple_of(GRANULE))?;
        // SAFETY: the name is a string.
        let file = unsafe { libc::memfd_create(c"simulated".as_ptr(), libc::MFD_CLOEXEC) };
        require(file >= 0 && bytes < 1 << 36).or(Err(CUDA_ERROR_OUT_OF_MEMORY))?;
        // SAFETY: it has just been opened.
        let mut file = unsafe { File::from_raw_fd(file) };
        io::copy(&mut io::repeat(GARBAGE).take(bytes as u64), &mut file).or(Err(CUDA_ERROR_OUT_OF_MEMORY))?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(handle, driver()?.memory.files.insert(Arc::new(file)) as u64) }
    }

    fn cuMemRelease(handle: CUmemGenericAllocationHandle) {
        driver()?.memory.files.remove(handle as usize).map(drop)
    }

    fn cuMemRetainAllocationHandle(handle: *mut CUmemGenericAllocationHandle, address: *mut c_void) {
        let memory = &mut driver()?.memory;
        let file = memory.file_at(address as usize)?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(handle, memory.files.insert(file) as u64) }
    }

    fn cuMemExportToShareableHandle(
        shareable: *mut c_void,
        handle: CUmemGenericAllocationHandle,
        kind: CUmemAllocationHandleType,
        flags: c_ulonglong,
    ) {
        require(kind == AS_FILE && flags == 0)?;
        let file = driver()?.memory.files.get(handle as usize)?.try_clone().or(Err(CUDA_ERROR_OPERATING_SYSTEM))?;
        // SAFETY: the caller gives a place for the result, which for this kind is a descriptor.
        unsafe { put(shareable.cast(), file.into_raw_fd()) }
    }

    fn cuMemImportFromShareableHandle(
        handle: *mut CUmemGenericAllocationHandle,
        shareable: *mut c_void,
        kind: CUmemAllocationHandleType,
    ) {
        require(kind == AS_FILE)?;
        // SAFETY: for this kind the pointer is an open descriptor.
        let file = unsafe { BorrowedFd::borrow_raw(shareable as i32) }.try_clone_to_owned();
        let file = Arc::new(file.or(Err(CUDA_ERROR_INVALID_VALUE))?.into());
        // SAFETY: the caller gives a place for the result.
        unsafe { put(handle, driver()?.memory.files.insert(file) as u64) }
    }

    fn cuMemAddressReserve(
        address: *mut CUdeviceptr,
        bytes: usize,
        _alignment: usize,
        _wanted: CUdeviceptr,
        flags: c_ulonglong,
    ) {
        require(flags == 0 && bytes.is_multiple_of(GRANULE))?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(address, driver()?.memory.reserve(bytes)? as CUdeviceptr) }
    }

    fn cuMemAddressFree(address: CUdeviceptr, bytes: usize) {
        require(driver()?.memory.reservations.remove(&(address as usize, bytes)))
    }

    fn cuMemMap(
        address: CUdeviceptr,
        bytes: usize,
        offset: usize,
        handle: CUmemGenericAllocationHandle,
        flags: c_ulonglong,
    ) {
        require(offset == 0 && flags == 0)?;
        let (mut driver, device) = in_context()?;
        driver.memory.map(device, (address as usize, bytes), handle as usize)
    }

    // It doesn't wait for kernels.
    fn cuMemUnmap(address: CUdeviceptr, _bytes: usize) {
        driver()?.memory.remove(address as usize, Kind::Mapped).map(drop)
    }

    fn cuMemSetAccess(address: CUdeviceptr, _bytes: usize, users: *const CUmemAccessDesc, count: usize) {
        require(!users.is_null())?;
        // SAFETY: the caller's list is this long.
        let users = unsafe { std::slice::from_raw_parts(users, count) };
        driver()?.memory.open_to(address as usize, users.iter().map(|user| user.location.id as usize))
    }
}

//! Loading and launching the kernels.

use super::{put, require};
use crate::driver::in_context;
use crate::kernel::{self, Launch};
use crate::work::Work;
use cudarc::driver::sys::{CUfunction, CUmodule, CUresult, CUresult::*, CUstream};
use std::ffi::{CStr, c_char, c_uint, c_void};

export! {
    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void) {
        let (mut driver, device) = in_context()?;
        require(!image.is_null())?;
        // SAFETY: PTX is a string.
        let ptx = unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy();
        if !kernel::NAMES.iter().all(|name| ptx.contains(&format!(".entry {}(", name.to_string_lossy()))) {
            return Err(CUDA_ERROR_INVALID_PTX);
        }
        // SAFETY: the caller gives a place for the result.
        unsafe { put(module, driver.modules.insert(device) as CUmodule) }
    }

    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char) {
        let (mut driver, _) = in_context()?;
        let device = *driver.modules.get(module as usize)?;
        require(!name.is_null())?;
        // SAFETY: the name is a string.
        let name = unsafe { CStr::from_ptr(name) };
        let kernel = kernel::NAMES.iter().position(|&known| known == name).ok_or(CUDA_ERROR_NOT_FOUND)?;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(function, driver.functions.insert((device, kernel)) as CUfunction) }
    }

    fn cuLaunchKernel(
        function: CUfunction,
        blocks: c_uint,
        blocks_y: c_uint,
        blocks_z: c_uint,
        threads: c_uint,
        threads_y: c_uint,
        threads_z: c_uint,
        _shared_bytes: c_uint,
        stream: CUstream,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) {
        let (mut driver, device) = in_context()?;
        let stream = driver.find_stream(device, stream)?;
        let (home, kernel) = *driver.functions.get(function as usize)?;
        if home != device || driver.streams.get(stream)?.device != device {
            return Err(CUDA_ERROR_INVALID_HANDLE);
        }
        require(blocks > 0 && threads == kernel::THREADS && [blocks_y, blocks_z, threads_y, threads_z] == [1; 4])?;
        require(!arguments.is_null() && extra.is_null())?;
        let can_reach = |address| driver.memory.can_reach(device, address);
        // SAFETY: the caller gives a pointer to each of the kernel's arguments, of which it has one.
        let launch = unsafe { Launch::new(kernel, arguments.read().cast(), blocks, can_reach) }?;
        driver.submit(stream, Work::Kernel(launch))
    }
}

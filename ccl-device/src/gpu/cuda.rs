//! NVIDIA's GPUs, through the driver's library, which is loaded when first needed.

use super::driver::{Description, Driver, Kernel, Kind};
use super::kernel::PTX;
use super::layout::{Program, THREADS};
use ccl_core::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

const AS_FILE: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Calls a driver function. With `-> _` among the arguments, it passes a pointer there and returns what is written.
macro_rules! cuda {
    ($function:ident($($before:expr,)* -> _ $(, $after:expr)*)) => {{
        let mut out = MaybeUninit::zeroed();
        cuda!($function($($before,)* out.as_mut_ptr() $(, $after)*)).map(|()| out.assume_init())
    }};
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), sys::$function($($argument),*))
    };
}

fn check(function: &str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        failure => Err(Error::new(ErrorKind::Device, format_args!("{function} failed with {failure:?}"))),
    }
}

pub fn count() -> Result<usize> {
    static COUNT: OnceLock<Result<usize>> = OnceLock::new();
    // SAFETY: the library is called only if it is there, and is initialised first.
    let count = || unsafe {
        if !sys::is_culib_present() {
            return Err(Error::new(ErrorKind::Device, "no CUDA driver: libcuda.so.1 cannot be loaded"));
        }
        cuda!(cuInit(0))?;
        Ok(cuda!(cuDeviceGetCount(-> _))? as usize)
    };
    COUNT.get_or_init(count).clone()
}

pub fn current() -> Result<usize> {
    count()?;
    // SAFETY: the library is initialised. It refuses if the thread has no context.
    Ok(unsafe { cuda!(cuCtxGetDevice(-> _)) }.map_or(0, |device| device as usize))
}

/// A GPU stays open for the life of the process: loading a kernel may wait for those that are running.
pub fn open(ordinal: usize) -> Result<Arc<Cuda>> {
    static OPEN: Mutex<Vec<Arc<Cuda>>> = Mutex::new(Vec::new());
    let count = count()?;
    if ordinal >= count {
        return Err(Error::argument(format_args!("device is {ordinal}, but this process has {count} GPUs")));
    }
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.iter().find(|gpu| gpu.description.ordinal == ordinal) {
        return Ok(gpu.clone());
    }
    let gpu = Arc::new(Cuda::new(ordinal)?);
    open.push(gpu.clone());
    Ok(gpu)
}

pub struct Cuda {
    description: Description,
    context: usize,
    kernels: [usize; 2],
}

impl Cuda {
    fn new(ordinal: usize) -> Result<Self> {
        // SAFETY: the library is initialised, and the buffers are as long as is said.
        unsafe {
            let device = cuda!(cuDeviceGet(-> _, ordinal as i32))?;
            let mut name = [0u8; 256];
            cuda!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            let description = Description {
                ordinal,
                name: CStr::from_ptr(name.as_ptr().cast()).to_string_lossy().into(),
                uuid: bytemuck::cast(cuda!(cuDeviceGetUuid_v2(-> _, device))?.bytes),
                processors: cuda!(cuDeviceGetAttribute(-> _, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device))?
                    as usize,
            };
            let context = cuda!(cuDevicePrimaryCtxRetain(-> _, device))? as usize;
            let gpu = Self { description, context, kernels: [0; _] };
            let kernels = gpu.within(|| {
                let module = cuda!(cuModuleLoadData(-> _, PTX.as_ptr().cast()))?;
                let find = |name: &CStr| cuda!(cuModuleGetFunction(-> _, module, name.as_ptr()));
                Ok([find(c"run_program")? as usize, find(c"run_relay")? as usize])
            })?;
            Ok(Self { kernels, ..gpu })
        }
    }

    /// Runs `work` in this GPU's context, and leaves the thread's own as it was.
    fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for good.
        unsafe { cuda!(cuCtxPushCurrent_v2(self.context as _)) }?;
        let outcome = work();
        // SAFETY: it pops what was pushed above.
        unsafe { cuda!(cuCtxPopCurrent_v2(-> _)) }.and(outcome)
    }
}

/// One driver call in the GPU's context.
macro_rules! within {
    ($gpu:ident, $($call:tt)*) => {
        // SAFETY: the arguments are plain values, or handles and memory that the method's caller vouches for.
        $gpu.within(|| unsafe { cuda!($($call)*) })
    };
}

fn location(ordinal: usize) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal as i32 }
}

impl Cuda {
    fn shareable(&self) -> sys::CUmemAllocationProp {
        sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: AS_FILE,
            location: location(self.description.ordinal),
            // SAFETY: the other fields are plain numbers and a pointer, for which zero means nothing special.
            ..unsafe { std::mem::zeroed() }
        }
    }

    /// Gives an allocation an address, at which these GPUs reach it. The mapping takes the place of the handle.
    fn place(&self, allocation: u64, bytes: usize, users: &[usize]) -> Result<usize> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access =
            Vec::from_iter(users.iter().map(|&it| sys::CUmemAccessDesc { location: location(it), flags }));
        let placed = within!(self, cuMemAddressReserve(-> _, bytes, 0, 0, 0)).and_then(|address| {
            within!(self, cuMemMap(address, bytes, 0, allocation, 0))
                .and_then(|()| within!(self, cuMemSetAccess(address, bytes, access.as_ptr(), access.len())))
                .map(|()| address as usize)
                .inspect_err(|_| _ = self.unplace(address, bytes))
        });
        within!(self, cuMemRelease(allocation)).and(placed)
    }

    fn unplace(&self, address: u64, bytes: usize) -> Result<()> {
        within!(self, cuMemUnmap(address, bytes)).and(within!(self, cuMemAddressFree(address, bytes)))
    }
}

impl Driver for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        Ok(within!(self, cuMemAlloc_v2(-> _, bytes))? as usize)
    }

    fn allocate_on_host(&self, bytes: usize) -> Result<usize> {
        Ok(within!(self, cuMemHostAlloc(-> _, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))? as usize)
    }

    fn can_address(&self, address: usize) -> bool {
        let (mut seen_at, question) = (0u64, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        let answer =
            within!(self, cuPointerGetAttribute((&raw mut seen_at).cast(), question, address as u64));
        answer.is_ok() && seen_at == address as u64
    }

    fn reach(&self, ordinal: usize) -> Result<()> {
        let other = open(ordinal)?.context;
        // SAFETY: the other context is retained for good.
        self.within(|| match unsafe { sys::cuCtxEnablePeerAccess(other as _, 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            result => check("cuCtxEnablePeerAccess", result),
        })
    }

    unsafe fn export(&self, memory: usize) -> Result<[u8; 64]> {
        Ok(bytemuck::cast(within!(self, cuIpcGetMemHandle(-> _, memory as u64))?.reserved))
    }

    fn import(&self, name: [u8; 64]) -> Result<usize> {
        let handle = sys::CUipcMemHandle { reserved: bytemuck::cast(name) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        Ok(within!(self, cuIpcOpenMemHandle_v2(-> _, handle, flags))? as usize)
    }

    fn shareable_granule(&self) -> Result<Option<usize>> {
        let question = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
        if within!(self, cuDeviceGetAttribute(-> _, question, self.description.ordinal as i32))? == 0 {
            return Ok(None);
        }
        let usual = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED;
        within!(self, cuMemGetAllocationGranularity(-> _, &self.shareable(), usual)).map(Some)
    }

    fn allocate_shareable(&self, bytes: usize) -> Result<usize> {
        // Unlike ordinary memory, it is not opened to other GPUs by `reach`.
        let own = self.description.ordinal;
        let is_user = |&other: &usize| {
            other == own
                || within!(self, cuDeviceCanAccessPeer(-> _, other as i32, own as i32))
                    .is_ok_and(|it| it != 0)
        };
        let users = Vec::from_iter((0..count()?).filter(is_user));
        self.place(within!(self, cuMemCreate(-> _, bytes, &self.shareable(), 0))?, bytes, &users)
    }

    unsafe fn share(&self, memory: usize) -> Result<OwnedFd> {
        let (allocation, mut file) = (within!(self, cuMemRetainAllocationHandle(-> _, memory as _))?, -1);
        let exported =
            within!(self, cuMemExportToShareableHandle((&raw mut file).cast(), allocation, AS_FILE, 0));
        // SAFETY: the driver has opened it for the caller.
        within!(self, cuMemRelease(allocation)).and(exported.map(|()| unsafe { OwnedFd::from_raw_fd(file) }))
    }

    fn map(&self, shared: BorrowedFd, bytes: usize) -> Result<usize> {
        let file = shared.as_raw_fd() as usize;
        let allocation = within!(self, cuMemImportFromShareableHandle(-> _, file as _, AS_FILE))?;
        self.place(allocation, bytes, &[self.description.ordinal])
    }

    unsafe fn unmap(&self, memory: usize, bytes: usize) -> Result<()> {
        within!(self, cuMemUnmap(memory as _, bytes))
    }

    fn new_stream(&self) -> Result<usize> {
        Ok(within!(self, cuStreamCreate(-> _, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))? as usize)
    }

    fn new_event(&self, is_timed: bool) -> Result<usize> {
        let flags = if is_timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        Ok(within!(self, cuEventCreate(-> _, flags))? as usize)
    }

    unsafe fn release(&self, kind: Kind, handle: usize) -> Result<()> {
        match kind {
            Kind::Memory => within!(self, cuMemFree_v2(handle as _)),
            Kind::HostMemory => within!(self, cuMemFreeHost(handle as _)),
            Kind::ImportedMemory => within!(self, cuIpcCloseMemHandle(handle as _)),
            // Unmapping doesn't wait for kernels, as freeing does.
            Kind::ShareableMemory(bytes) => {
                self.wait_for_all().and_then(|()| self.unplace(handle as _, bytes))
            }
            Kind::MappedMemory(bytes) => self.unplace(handle as _, bytes),
            Kind::Addresses(bytes) => within!(self, cuMemAddressFree(handle as _, bytes)),
            Kind::Stream => within!(self, cuStreamDestroy_v2(handle as _)),
            Kind::Event => within!(self, cuEventDestroy_v2(handle as _)),
            Kind::Graph => within!(self, cuGraphExecDestroy(handle as _)),
        }
    }

    unsafe fn copy(&self, stream: usize, to: usize, from: usize, bytes: usize) -> Result<()> {
        within!(self, cuMemcpyAsync(to as _, from as _, bytes, stream as _))
    }

    unsafe fn clear(&self, stream: usize, memory: usize, bytes: usize) -> Result<()> {
        within!(self, cuMemsetD8Async(memory as _, 0, bytes, stream as _))
    }

    unsafe fn launch(&self, stream: usize, kernel: Kernel, program: &Program, blocks: usize) -> Result<()> {
        let mut parameters = [program.as_ptr().cast_mut().cast()];
        let (kernel, blocks, parameters) =
            (self.kernels[kernel as usize] as _, blocks as u32, parameters.as_mut_ptr());
        within!(
            self,
            cuLaunchKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream as _, parameters, null_mut())
        )
    }

    unsafe fn record(&self, stream: usize, event: usize) -> Result<()> {
        within!(self, cuEventRecord(event as _, stream as _))
    }

    unsafe fn follow(&self, stream: usize, event: usize) -> Result<()> {
        within!(self, cuStreamWaitEvent(stream as _, event as _, 0))
    }

    fn wait_for_all(&self) -> Result<()> {
        within!(self, cuCtxSynchronize())
    }

    unsafe fn wait_for_stream(&self, stream: usize) -> Result<()> {
        within!(self, cuStreamSynchronize(stream as _))
    }

    unsafe fn wait_for_event(&self, event: usize) -> Result<()> {
        within!(self, cuEventSynchronize(event as _))
    }

    unsafe fn time_between(&self, earlier: usize, later: usize) -> Result<Duration> {
        let milliseconds = within!(self, cuEventElapsedTime(-> _, earlier as _, later as _))?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1000.0))
    }

    unsafe fn capture_of(&self, stream: usize) -> Result<Option<u64>> {
        let mut number = 0;
        let status = within!(self, cuStreamGetCaptureInfo_v2(stream as _, -> _, &mut number, null_mut(), null_mut(), null_mut()))?;
        Ok((status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE).then_some(number))
    }

    unsafe fn begin_capture(&self, stream: usize) -> Result<()> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        within!(self, cuStreamBeginCapture_v2(stream as _, mode))
    }

    unsafe fn end_capture(&self, stream: usize) -> Result<usize> {
        let graph = within!(self, cuStreamEndCapture(stream as _, -> _))?;
        let runnable = within!(self, cuGraphInstantiateWithFlags(-> _, graph, 0));
        within!(self, cuGraphDestroy(graph))?;
        Ok(runnable? as usize)
    }

    unsafe fn replay(&self, stream: usize, graph: usize) -> Result<()> {
        within!(self, cuGraphLaunch(graph as _, stream as _))
    }
}

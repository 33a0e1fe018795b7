//! All that the driver knows in one process, under one lock. Nothing waits while it holds that.

use crate::Result;
use crate::capture::Capture;
use crate::memory::Memory;
use crate::stream::{Event, Stream};
use crate::table::Table;
use crate::work::{Completion, Graph, Work};
use cudarc::driver::sys::{CUresult::*, CUstream};
use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{env, process, thread};

/// With the process that initialised it: as with a real driver, a forked child can't use it.
static DRIVER: OnceLock<Result<(u32, Mutex<Driver>)>> = OnceLock::new();

thread_local! {
    /// Each GPU has one context, so this stack holds their ordinals.
    pub static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

pub struct Driver {
    pub devices: Vec<Device>,
    pub memory: Memory,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub captures: Table<Capture>,
    pub graphs: Table<Graph>,
    pub executables: Table<Graph>,
    /// The GPU that each was loaded on.
    pub modules: Table<usize>,
    /// The GPU, and which kernel.
    pub functions: Table<(usize, usize)>,
}

pub struct Device {
    pub processors: usize,
    /// The handle of its context, once that has been retained.
    pub context: Option<usize>,
    /// Covers all its work that has not ended, that of destroyed streams too.
    pub unfinished: Vec<Completion>,
    default_stream: usize,
}

pub fn initialise() -> Result {
    DRIVER
        .get_or_init(|| Ok((process::id(), Mutex::new(Driver::new()?))))
        .as_ref()
        .map_err(|&error| error)?;
    driver().map(drop)
}

pub fn driver() -> Result<MutexGuard<'static, Driver>> {
    match DRIVER.get() {
        Some(Ok((owner, driver))) if *owner == process::id() => driver.lock().or(Err(CUDA_ERROR_UNKNOWN)),
        _ => Err(CUDA_ERROR_NOT_INITIALIZED),
    }
}

/// The driver, and the GPU whose context is current on this thread.
pub fn in_context() -> Result<(MutexGuard<'static, Driver>, usize)> {
    Ok((driver()?, CONTEXTS.with_borrow(|stack| stack.last().copied()).ok_or(CUDA_ERROR_INVALID_CONTEXT)?))
}

pub fn setting(name: &str, default: usize) -> Result<usize> {
    env::var(name).map_or(Ok(default), |value| value.parse().or(Err(CUDA_ERROR_INVALID_VALUE)))
}

impl Driver {
    fn new() -> Result<Self> {
        let (count, processors) =
            (setting("SIMULATED_CUDA_DEVICES", 1)?, setting("SIMULATED_CUDA_PROCESSORS", 8)?);
        if count == 0 {
            return Err(CUDA_ERROR_NO_DEVICE);
        }
        let mut streams = Table::new();
        let device = |ordinal| {
            let default_stream = streams.insert(Stream::start(ordinal, true));
            Device { processors, context: None, unfinished: Vec::new(), default_stream }
        };
        Ok(Self {
            devices: (0..count).map(device).collect(),
            memory: Memory::new(setting("SIMULATED_CUDA_PAGEABLE", 0)? != 0)?,
            streams,
            events: Table::new(),
            captures: Table::new(),
            graphs: Table::new(),
            executables: Table::new(),
            modules: Table::new(),
            functions: Table::new(),
        })
    }

    /// The handle in the table of a stream that a thread in `device`'s context names.
    pub fn find_stream(&mut self, device: usize, stream: CUstream) -> Result<usize> {
        // Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD` are all one stream here.
        let handle = if stream as usize <= 2 { self.devices[device].default_stream } else { stream as usize };
        self.streams.get(handle).map(|_| handle)
    }

    /// Gives work to a stream, or to the capture that it is part of.
    pub fn submit(&mut self, handle: usize, work: Work) -> Result {
        let stream = self.streams.get(handle)?;
        if let Some(position) = &mut stream.capturing {
            return self.captures.get(position.capture)?.add(position, work);
        }
        let (ordinal, is_blocking) = (stream.device, stream.is_blocking);
        let device = &mut self.devices[ordinal];
        let earlier = if handle == device.default_stream {
            let blocking = self.streams.all().filter(|other| other.device == ordinal && other.is_blocking);
            Some(blocking.map(|other| other.tail.clone()).collect())
        } else {
            is_blocking.then_some(vec![self.streams.get(device.default_stream)?.tail.clone()])
        };
        let stream = self.streams.get(handle)?;
        if let Some(earlier) = earlier {
            stream.push(Work::Await(earlier));
        }
        device.unfinished.retain(|completion| completion.get().is_none());
        device.unfinished.push(stream.push(work));
        Ok(())
    }

    /// For calls that may wait for the whole GPU.
    pub fn refuse_while_capturing(&mut self) -> Result {
        let own = self.captures.all().find(|capture| capture.thread == Some(thread::current().id()));
        own.map_or(Ok(()), |capture| capture.refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED))
    }
}

//! Streams and events.

use super::put;
use crate::Result;
use crate::capture::Position;
use crate::driver::{Driver, in_context};
use crate::stream::{Event, Record, Stream};
use crate::work::{Completion, Work, wait_for};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUresult::*, CUstream, CUstream_flags};
use std::ffi::c_uint;
use std::time::Instant;

impl Driver {
    /// The point after a stream's work so far.
    fn mark(&mut self, stream: usize) -> Result<Record> {
        if let Some(position) = &self.streams.get(stream)?.capturing {
            return Ok(Record::Captured(position.clone()));
        }
        self.submit(stream, Work::Await(Vec::new()))?;
        Ok(Record::Queued(self.streams.get(stream)?.tail.clone()))
    }

    /// What the host has to wait for. It gets `refusal` for a point in a capture, which never comes.
    fn completion_of(&mut self, record: Record, refusal: CUresult) -> Result<Option<Completion>> {
        match record {
            Record::Never => Ok(None),
            Record::Queued(completion) => Ok(Some(completion)),
            Record::Captured(Position { capture, .. }) => {
                self.captures.get(capture).or(Err(refusal))?.refuse(refusal).map(|()| None)
            }
        }
    }

    fn time_of(&mut self, event: CUevent) -> Result<Instant> {
        let Event { is_timed: true, record, .. } = self.events.get(event as usize)? else {
            return Err(CUDA_ERROR_INVALID_HANDLE);
        };
        let record = record.clone();
        let completion =
            self.completion_of(record, CUDA_ERROR_CAPTURED_EVENT)?.ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        completion.get().copied().ok_or(CUDA_ERROR_NOT_READY)
    }

    fn follow(&mut self, stream: usize, record: Record) -> Result {
        match (&mut self.streams.get(stream)?.capturing, record) {
            (_, Record::Never) => Ok(()),
            (None, Record::Queued(completion)) => self.submit(stream, Work::Await(vec![completion])),
            (Some(own), Record::Queued(_)) => {
                self.captures.get(own.capture)?.refuse(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
            }
            (Some(own), Record::Captured(other)) if own.capture != other.capture => {
                self.captures.get(own.capture)?.refuse(CUDA_ERROR_STREAM_CAPTURE_MERGE)
            }
            (own, Record::Captured(Position { capture, follows })) => {
                self.captures.get(capture).or(Err(CUDA_ERROR_CAPTURED_EVENT))?;
                let own = own.get_or_insert(Position { capture, follows: Vec::new() });
                own.follows.retain(|node| !follows.contains(node));
                own.follows.extend(follows);
                Ok(())
            }
        }
    }
}

export! {
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint) {
        let (mut driver, device) = in_context()?;
        let is_blocking = flags & CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint == 0;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(stream, driver.streams.insert(Stream::start(device, is_blocking)) as CUstream) }
    }

    fn cuStreamDestroy_v2(stream: CUstream) {
        in_context()?.0.streams.remove(stream as usize).map(drop)
    }

    fn cuStreamSynchronize(stream: CUstream) {
        let (mut driver, device) = in_context()?;
        let record = driver.find_stream(device, stream).and_then(|stream| driver.mark(stream))?;
        let completion = driver.completion_of(record, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        drop(driver);
        wait_for(completion.as_slice());
        Ok(())
    }

    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint) {
        let (mut driver, device) = in_context()?;
        if flags != 0 {
            return Err(CUDA_ERROR_NOT_SUPPORTED);
        }
        let (stream, record) = (driver.find_stream(device, stream)?, driver.events.get(event as usize)?.record.clone());
        driver.follow(stream, record)
    }

    fn cuEventCreate(event: *mut CUevent, flags: c_uint) {
        let (mut driver, device) = in_context()?;
        let is_timed = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint == 0;
        // SAFETY: the caller gives a place for the result.
        unsafe { put(event, driver.events.insert(Event { device, is_timed, record: Record::Never }) as CUevent) }
    }

    fn cuEventDestroy_v2(event: CUevent) {
        in_context()?.0.events.remove(event as usize).map(drop)
    }

    fn cuEventRecord(event: CUevent, stream: CUstream) {
        let (mut driver, device) = in_context()?;
        let stream = driver.find_stream(device, stream)?;
        if driver.events.get(event as usize)?.device != driver.streams.get(stream)?.device {
            return Err(CUDA_ERROR_INVALID_HANDLE);
        }
        driver.events.get(event as usize)?.record = driver.mark(stream)?;
        Ok(())
    }

    fn cuEventSynchronize(event: CUevent) {
        let (mut driver, _) = in_context()?;
        let record = driver.events.get(event as usize)?.record.clone();
        let completion = driver.completion_of(record, CUDA_ERROR_CAPTURED_EVENT)?;
        drop(driver);
        wait_for(completion.as_slice());
        Ok(())
    }

    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent) {
        let (mut driver, _) = in_context()?;
        let (start, end) = (driver.time_of(start)?, driver.time_of(end)?);
        let seconds = end.duration_since(start).as_secs_f32() - start.duration_since(end).as_secs_f32();
        // SAFETY: the caller gives a place for the result.
        unsafe { put(milliseconds, 1000.0 * seconds) }
    }
}

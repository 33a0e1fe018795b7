//! Keeping one communicator's launches in order, whatever their streams.

use super::driver::Kernel;
use super::layout::Program;
use super::{Device, Event, StreamHandle};
use ccl_core::Result;

pub struct Launcher {
    /// After the latest launch outside any capture, and after the latest within one.
    latest: [Latest; 2],
}

struct Latest {
    event: Event,
    /// Its stream and its capture.
    place: Option<(StreamHandle, Option<u64>)>,
}

impl Launcher {
    pub fn new(device: &Device) -> Result<Self> {
        let latest = || device.event(false).map(|event| Latest { event, place: None });
        Ok(Self { latest: [latest()?, latest()?] })
    }

    /// Runs a kernel on each program and number of blocks in turn, after the earlier work of all `streams`, and before
    /// their later work. Returns whether that was captured.
    ///
    /// # Safety
    /// There must be a stream, and all must be live and on this GPU. The programs must be sound for the kernel.
    pub unsafe fn launch(
        &mut self,
        streams: &[StreamHandle],
        kernel: Kernel,
        programs: impl Iterator<Item = (Program, usize)>,
    ) -> Result<bool> {
        let (&stream, others) = streams.split_first().expect("there is a stream");
        // SAFETY: the events are live, and the caller vouches for the rest.
        unsafe {
            let capture = self.latest[0].event.0.driver().capture_of(stream.0)?;
            let Latest { event: Event(event), place } = &mut self.latest[usize::from(capture.is_some())];
            let driver = event.driver();
            // Launches share their counters, so one on another stream must wait for the last.
            if place.is_some_and(|(last, last_capture)| !last.is_surely(stream) && last_capture == capture) {
                driver.follow(stream.0, event.handle)?;
            }
            for other in others {
                driver.record(other.0, event.handle)?;
                driver.follow(stream.0, event.handle)?;
            }
            for (program, blocks) in programs {
                driver.launch(stream.0, kernel, &program, blocks)?;
            }
            driver.record(stream.0, event.handle)?;
            *place = Some((stream, capture));
            others.iter().try_for_each(|other| driver.follow(other.0, event.handle))?;
            Ok(capture.is_some())
        }
    }

    /// Waits for the launches that were not captured.
    pub fn wait(&self) -> Result<()> {
        self.latest[0].event.wait()
    }
}

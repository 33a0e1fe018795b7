//! A communicator's twin on a GPU. It is joined by the first call that needs it, so that others never load CUDA.

use crate::communicator::Communicator;
use crate::error::{Failure, Result, invalid};
use crate::flight::lock;
use crate::interrupt::{on_thread, spawn};
use ccl::gpu::Device;
use pyo3::prelude::*;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long a rank that is on its way out waits for its calls. To the program they have ended, and peers need them.
const PARTING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Gpu {
    /// It is locked only with the GIL held, and so never across a fork.
    twin: Mutex<Option<Arc<ccl::Communicator>>>,
    /// Whether the program has ended the communicator, or has been told that it failed.
    is_end_known: AtomicBool,
}

impl Gpu {
    pub fn joined(&self) -> Option<Arc<ccl::Communicator>> {
        lock(&self.twin).clone()
    }

    /// The twin for a call on this GPU. The first such call waits for that of all other ranks.
    pub fn on(&self, py: Python, parent: &Communicator, ordinal: usize) -> Result<Arc<ccl::Communicator>> {
        let Some(twin) = self.joined() else {
            // The other ranks would wait for one that cannot open its GPU.
            let twin = parent.derive(py, move |parent| {
                parent.on_device(&Device::open(ordinal).inspect_err(|_| parent.abort())?)
            })?;
            return Ok(lock(&self.twin).insert(Arc::new(twin)).clone());
        };
        let own = twin.device().expect("a twin is on a GPU").description().ordinal;
        if ordinal != own {
            invalid!("the tensor is on GPU {ordinal}, but the group's first was on GPU {own}");
        }
        Ok(twin)
    }

    pub fn note_known_end(&self) {
        self.is_end_known.store(true, Relaxed);
    }

    pub fn status(&self, py: Python) -> ccl::Result<()> {
        self.joined().map_or(Ok(()), |twin| py.detach(|| twin.status()))
    }

    pub fn finish(&self, py: Python) -> Result<()> {
        // This also keeps a forked child away from the driver.
        self.status(py)?;
        self.joined().map_or(Ok(()), |twin| on_thread(py, move || twin.finish()))
    }

    /// Gives the calls some time, and says whether they have ended or been released.
    pub fn settles(&self, py: Python) -> bool {
        let Some(twin) = self.joined() else { return true };
        py.detach(move || {
            twin.status().is_err()
                || spawn(move || twin.finish())
                    .is_ok_and(|ended| ended.recv_timeout(PARTING_PATIENCE).is_ok())
        })
    }

    pub fn abort(&self, py: Python) {
        self.note_known_end();
        if let Some(twin) = self.joined() {
            py.detach(|| twin.abort());
        }
    }

    /// After a failure the twin stays. Freeing its memory would wait for the kernels of other communicators, which the
    /// program may be about to abort.
    pub fn close(&self, py: Python) -> Result<()> {
        match self.finish(py) {
            Ok(()) => {
                let twin = lock(&self.twin).take();
                py.detach(|| drop(twin));
                Ok(())
            }
            Err(Failure::Library(_)) if self.is_end_known.load(Relaxed) => Ok(()),
            failed => failed,
        }
    }
}

//! A communicator, as Python holds it.

use crate::array::Processor;
use crate::call::{Arguments, Prepared};
use crate::error::{Failure, Result, invalid};
use crate::flight::{Calls, Fleet, Flight, deliver, lock};
use crate::gpu::Gpu;
use crate::interrupt::{SLICE, duration, on_thread};
use crate::launch::Launch;
use crate::request::Request;
use ccl::{Error, ErrorKind, Group, Rank};
use pyo3::prelude::*;
use std::process;
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[pyclass(frozen, module = "ccl_rs._core")]
pub struct Communicator {
    /// Absent once closed. It is locked only with the GIL held, and so never across a fork.
    inner: Mutex<Option<Arc<ccl::Communicator>>>,
    #[pyo3(get)]
    rank: Rank,
    #[pyo3(get)]
    size: usize,
    fleet: Fleet,
    pub gpu: Gpu,
    /// From an error's kind and message to the exception to raise.
    make_error: Py<PyAny>,
    process: u32,
}

/// What is left to do about a call.
#[derive(IntoPyObject)]
enum Handle {
    Request(Request),
    Launch(Py<Launch>),
}

impl Communicator {
    pub fn new(inner: ccl::Communicator, make_error: Py<PyAny>) -> Self {
        let (rank, size) = (inner.rank(), inner.size());
        Self {
            inner: Mutex::new(Some(Arc::new(inner))),
            rank,
            size,
            fleet: Fleet::default(),
            gpu: Gpu::default(),
            make_error,
            process: process::id(),
        }
    }

    fn inner(&self) -> ccl::Result<Arc<ccl::Communicator>> {
        lock(&self.inner)
            .clone()
            .ok_or_else(|| Error::new(ErrorKind::InvalidUsage, "the communicator is closed"))
    }

    #[inline]
    pub fn reporting<T>(&self, py: Python, work: impl FnOnce() -> Result<T>) -> PyResult<T> {
        work().map_err(|failure| {
            if matches!(&failure, Failure::Library(error) if error.kind() != ErrorKind::InvalidArgument) {
                self.gpu.note_known_end();
            }
            failure.raise_with(self.make_error.bind(py))
        })
    }

    /// A call can't be taken back, and its caller is about to unwind. So an exception from a signal's handler aborts.
    pub fn wait(&self, py: Python, flight: &Flight, timeout: Option<Duration>) -> Result<bool> {
        let has_ended = self.aborting_if_interrupted(py, flight.wait(py, timeout))?;
        self.fleet.catch_up(py);
        Ok(has_ended)
    }

    fn aborting_if_interrupted<T>(&self, py: Python, outcome: Result<T>) -> Result<T> {
        if let Err(Failure::Python(_)) = outcome {
            self.abort(py);
        }
        outcome
    }

    #[inline]
    fn proceed(this: &Bound<Self>, calls: Calls, wait: Option<bool>) -> Result<Option<Handle>> {
        Ok(match wait {
            Some(wait) => Self::run(this, calls, wait)?.map(Handle::Request),
            None => Some(Handle::Launch(Py::new(this.py(), Launch::new(this, calls)?)?)),
        })
    }

    /// Starts calls together. Returns a request unless they have ended, and there is nothing to ask about them.
    fn run(this: &Bound<Self>, mut calls: Calls, wait: bool) -> Result<Option<Request>> {
        let (py, communicator) = (this.py(), this.get());
        let inner = communicator.inner()?;
        let request = py.detach(|| -> ccl::Result<_> {
            // SAFETY: the calls live here until they have ended, or else move to a flight with their request.
            let request = unsafe { start(&inner, &mut calls) }?;
            let has_ended = match wait {
                true => request.wait_timeout(SLICE)?,
                false => !request.is_pending(),
            };
            if !has_ended || request.source().is_some() {
                return Ok(Some(request));
            }
            // SAFETY: they have succeeded.
            unsafe { deliver(&mut calls) };
            Ok(None)
        })?;
        if request.is_some() {
            calls.iter_mut().for_each(|call| call.hold_memory(py));
        }
        // SAFETY: it is the request of these calls.
        let flight = request.map(|request| communicator.fleet.add(unsafe { Flight::new(request, calls) }));
        if let Some(flight) = flight.as_ref().filter(|_| wait) {
            communicator.wait(py, flight, None)?;
        }
        communicator.fleet.catch_up(py);
        communicator.fleet.tidy(py);
        Ok(flight.map(|flight| Request { flight, communicator: this.clone().unbind() }))
    }

    /// Runs a step that leads to another communicator.
    pub fn derive<T: Send + 'static>(
        &self,
        py: Python,
        step: impl FnOnce(&ccl::Communicator) -> ccl::Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = self.inner()?;
        self.aborting_if_interrupted(py, on_thread(py, move || step(&inner)))
    }
}

fn processor_for(wait: Option<bool>) -> Processor {
    if wait.is_some() { Processor::Host } else { Processor::Gpu }
}

/// # Safety
/// The calls must live until the request has ended.
unsafe fn start(communicator: &ccl::Communicator, calls: &mut [Prepared]) -> ccl::Result<ccl::Request> {
    // SAFETY: this function has the same terms.
    unsafe {
        if let [call] = calls {
            return communicator.start_borrowed(call.load());
        }
        let mut group = Group::new();
        calls.iter_mut().try_for_each(|call| group.add(communicator, call.load()))?;
        group.start()
    }
}

#[pymethods]
impl Communicator {
    /// Makes a call. Returns `None` if it has ended, and otherwise, or for a receive from any rank, its request.
    ///
    /// If `wait` is `None`, it only prepares the call for a GPU, and returns a `Launch`.
    #[pyo3(signature = (collective, wait, send, recv, op, root=None, tag=0, send_counts=None, recv_counts=None))]
    #[expect(clippy::too_many_arguments, reason = "Python passes positions fastest")]
    fn call<'py>(
        this: &Bound<'py, Self>,
        collective: &str,
        wait: Option<bool>,
        send: &Bound<'py, PyAny>,
        recv: &Bound<'py, PyAny>,
        op: &Bound<'py, PyAny>,
        root: Option<i64>,
        tag: i64,
        send_counts: Option<Vec<i64>>,
        recv_counts: Option<Vec<i64>>,
    ) -> PyResult<Option<Handle>> {
        let (&Self { rank, size, .. }, processor) = (this.get(), processor_for(wait));
        this.get().reporting(this.py(), || {
            let arguments =
                Arguments { processor, collective, send, recv, op, root, tag, send_counts, recv_counts };
            Self::proceed(this, [Prepared::new(arguments, rank, size)?].into(), wait)
        })
    }

    /// Makes a collective with no root for each pair of buffers, all in one group.
    fn call_each<'py>(
        this: &Bound<'py, Self>,
        collective: &str,
        wait: Option<bool>,
        sends: Vec<Bound<'py, PyAny>>,
        recvs: Vec<Bound<'py, PyAny>>,
        op: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Handle>> {
        let (&Self { rank, size, .. }, processor) = (this.get(), processor_for(wait));
        this.get().reporting(this.py(), || {
            if sends.len() != recvs.len() {
                invalid!("there are {} send buffers, but {} recv buffers", sends.len(), recvs.len());
            }
            let prepare = |(send, recv)| {
                let (root, tag, send_counts, recv_counts) = (None, 0, None, None);
                let arguments =
                    Arguments { processor, collective, send, recv, op, root, tag, send_counts, recv_counts };
                Prepared::new(arguments, rank, size)
            };
            Self::proceed(this, sends.iter().zip(&recvs).map(prepare).collect::<Result<_>>()?, wait)
        })
    }

    fn split(&self, py: Python, color: Option<u32>, key: i32) -> PyResult<Option<Self>> {
        let child = self.reporting(py, || self.derive(py, move |parent| parent.split(color, key)))?;
        Ok(child.map(|child| Self::new(child, self.make_error.clone_ref(py))))
    }

    fn shrink(&self, py: Python, excluded: Vec<Rank>, make_error: Py<PyAny>) -> PyResult<Self> {
        self.gpu.settles(py);
        self.gpu.note_known_end();
        let rest = self.reporting(py, || self.derive(py, move |old| old.shrink_without(&excluded)))?;
        Ok(Self::new(rest, make_error))
    }

    #[getter]
    fn former_ranks(&self, py: Python) -> PyResult<Vec<Rank>> {
        self.reporting(py, || Ok(self.inner()?.former_ranks().to_vec()))
    }

    fn set_timeout(&self, py: Python, seconds: Option<f64>) -> PyResult<()> {
        self.reporting(py, || {
            let timeout = duration(seconds)?;
            self.gpu.joined().into_iter().chain([self.inner()?]).for_each(|it| it.set_timeout(timeout));
            Ok(())
        })
    }

    /// Raises the error that has ended the communicator, if one has.
    fn check(&self, py: Python) -> PyResult<()> {
        self.reporting(py, || Ok(self.inner().and_then(|inner| py.detach(|| inner.status()))?))
    }

    /// Raises the error that may have spoilt calls on the GPU, if one is known.
    fn check_gpu(&self, py: Python) -> PyResult<()> {
        self.reporting(py, || Ok(self.gpu.status(py)?))
    }

    /// `check_gpu`, once the calls on the GPU have ended, apart from those in graphs.
    fn finish_gpu(&self, py: Python) -> PyResult<()> {
        self.reporting(py, || self.aborting_if_interrupted(py, self.gpu.finish(py)))
    }

    fn abort(&self, py: Python) {
        self.gpu.abort(py);
        if let Ok(inner) = self.inner() {
            py.detach(|| inner.abandon());
        }
        self.fleet.under_way(py);
    }

    /// Aborts if a call is under way, so that none outlives the interpreter.
    fn abort_if_busy(&self, py: Python) {
        // In a forked child, a thread that is gone may hold a flight's lock.
        if process::id() == self.process && !(self.fleet.under_way(py).is_empty() && self.gpu.settles(py)) {
            self.abort(py);
        }
    }

    /// Waits for all calls but receives, and leaves. Of errors that nobody had seen, it raises a
    /// mismatch, and any that may have spoilt a call on the GPU.
    fn close(&self, py: Python) -> PyResult<()> {
        self.reporting(py, || {
            for flight in self.fleet.under_way(py).iter().filter(|flight| !flight.is_receive) {
                if let Err(Failure::Python(interruption)) = self.wait(py, flight, None) {
                    return Err(interruption.into());
                }
            }
            let on_gpu = self.aborting_if_interrupted(py, self.gpu.close(py));
            let Some(inner) = lock(&self.inner).take() else { return on_gpu };
            if !self.fleet.under_way(py).is_empty() {
                py.detach(|| inner.leave());
                self.fleet.under_way(py);
            }
            match py.detach(move || inner.status().is_ok().then(|| inner.finish())) {
                Some(Err(error)) if error.kind() == ErrorKind::Mismatch => Err(error.into()),
                _ => on_gpu,
            }
        })
    }
}

impl Drop for Communicator {
    /// Nobody can wait for what is left, and dropping its requests would.
    fn drop(&mut self) {
        // SAFETY: only Python frees one that has flights, and it does so attached, also while it shuts down.
        self.abort_if_busy(unsafe { Python::assume_attached() });
    }
}

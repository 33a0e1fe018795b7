//! Making ids, and joining with them.

use crate::communicator::Communicator;
use crate::error::{Failure, Result, invalid};
use crate::interrupt::{duration, on_thread};
use ccl::{Error, ErrorKind, Rank, Settings, UniqueId};
use pyo3::prelude::*;
use std::sync::OnceLock;

/// A new id. Its ranks meet in this process if it is `hosted`, and otherwise where the settings say.
#[pyfunction]
pub fn new_id(py: Python, hosted: bool) -> Result<String> {
    let make = || if hosted { UniqueId::hosted(&ccl::settings_from_env()?) } else { UniqueId::new() };
    Ok(py.detach(make)?.to_string())
}

/// The shorter of these seconds and `CCL_TIMEOUT`.
#[pyfunction]
pub fn shorter_timeout(timeout: Option<f64>) -> Result<Option<f64>> {
    Ok(settings_within(timeout)?.timeout.map(|timeout| timeout.as_secs_f64()))
}

fn settings_within(timeout: Option<f64>) -> Result<Settings> {
    let mut settings = ccl::settings_from_env()?;
    settings.timeout = settings.timeout.into_iter().chain(duration(timeout)?).min();
    Ok(settings)
}

/// Joins with the shorter of `timeout` and `CCL_TIMEOUT`. While it waits it calls `poll`, which may raise.
#[pyfunction]
#[pyo3(signature = (id, rank, size, timeout, make_error, poll=None))]
pub fn join(
    id: &str,
    rank: i64,
    size: i64,
    timeout: Option<f64>,
    make_error: Bound<PyAny>,
    poll: Option<Py<PyAny>>,
) -> PyResult<Communicator> {
    let joined = || {
        let (Ok(rank), Ok(size)) = (rank.try_into(), size.try_into()) else {
            invalid!("rank is {rank} and size is {size}, but neither may be negative")
        };
        join_as(make_error.py(), (id.parse()?, rank, size), timeout, poll)
    };
    let inner = joined().map_err(|failure| failure.raise_with(&make_error))?;
    Ok(Communicator::new(inner, make_error.unbind()))
}

/// Joins the other processes that a launcher started.
#[pyfunction]
pub fn join_launched(py: Python, timeout: Option<f64>, make_error: Py<PyAny>) -> Result<Communicator> {
    let place = on_thread(py, ccl::launched_as)?;
    Ok(Communicator::new(join_as(py, place, timeout, None)?, make_error))
}

fn join_as(
    py: Python,
    (id, rank, size): (UniqueId, Rank, usize),
    timeout: Option<f64>,
    poll: Option<Py<PyAny>>,
) -> Result<ccl::Communicator> {
    let settings = settings_within(timeout)?;
    let raised = OnceLock::new();
    let ask_python = |py: Python| {
        py.check_signals()?;
        poll.iter().try_for_each(|poll| poll.call0(py).map(drop))
    };
    let interrupt = || {
        Python::attach(ask_python).map_err(|error| {
            raised.get_or_init(|| error);
            Error::new(ErrorKind::Aborted, format_args!("rank {rank} was interrupted while joining"))
        })
    };
    let joined =
        py.detach(|| ccl::Communicator::join_unless(None, &id, rank, size, &settings, Some(&interrupt)));
    match raised.into_inner() {
        Some(error) => Err(Failure::Python(error)),
        None => Ok(joined?),
    }
}

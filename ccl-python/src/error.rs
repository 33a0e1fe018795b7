//! The library's errors as Python exceptions.

use pyo3::prelude::*;

/// A failure of the library, or of Python code that it called.
pub enum Failure {
    Library(ccl::Error),
    Python(PyErr),
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Returns an invalid-argument error.
macro_rules! invalid {
    ($($message:tt)*) => {
        return Err(ccl::Error::argument(format_args!($($message)*)).into())
    };
}
pub(crate) use invalid;

impl From<ccl::Error> for Failure {
    fn from(error: ccl::Error) -> Self {
        Self::Library(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Failure {
    /// `make` is a Python function from an error's kind and message to an exception.
    #[cold]
    pub fn raise_with(self, make: &Bound<PyAny>) -> PyErr {
        match self {
            Self::Python(error) => error,
            Self::Library(error) => make
                .call1((format!("{:?}", error.kind()), error.to_string()))
                .map_or_else(|failure| failure, PyErr::from_value),
        }
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        Python::attach(|py| {
            let make = py.import("ccl_rs._errors").and_then(|errors| errors.getattr("make_error"));
            make.map_or_else(|error| error, |make| failure.raise_with(&make))
        })
    }
}

//! How a call fails, and the one place where panics stop.

use super::last_error;
use ccl::{Error, ErrorKind};
use std::any::Any;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

/// The outcome of a C function's body.
pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a call failed. Each face turns it into a result code of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// An error of the Rust API, or one like it.
    Error(ErrorKind),
    /// The interface has the call or option, but this library does not.
    NotImplemented,
    /// A fault in the library.
    Panic,
    /// No failure so far: the call goes on in the background.
    InProgress,
}

/// A cause and its message, in one word so that a `Result` is returned in a register.
#[derive(Clone, Debug)]
pub struct Failure(Box<(Cause, String)>);

impl Failure {
    #[cold]
    fn new(cause: Cause, message: impl Display) -> Self {
        Self(Box::new((cause, message.to_string())))
    }

    /// The message must name the argument.
    pub fn argument(message: impl Display) -> Self {
        Self::new(Cause::Error(ErrorKind::InvalidArgument), message)
    }

    /// A call that is not allowed at this point.
    pub fn usage(message: impl Display) -> Self {
        Self::new(Cause::Error(ErrorKind::InvalidUsage), message)
    }

    /// The message is "`feature` is not implemented".
    pub fn not_implemented(feature: impl Display) -> Self {
        Self::new(Cause::NotImplemented, format_args!("{feature} is not implemented"))
    }

    pub(crate) fn in_progress() -> Self {
        Self::new(Cause::InProgress, "")
    }

    pub(crate) fn is_in_progress(&self) -> bool {
        self.0.0 == Cause::InProgress
    }

    #[cold]
    pub(crate) fn panic(payload: Box<dyn Any + Send>) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(Cause::Panic, format_args!("internal error: {message}"))
    }

    /// Makes this the thread's last error, under the name of the C function that met it.
    #[cold]
    pub fn record(self, function: &str) -> Cause {
        if !self.is_in_progress() {
            last_error::set(&format!("{function}: {}", self.0.1));
        }
        self.0.0
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self::new(Cause::Error(error.kind()), error)
    }
}

/// Runs the body of a C function, and records its failure or panic.
#[inline(always)]
pub fn guard(function: &str, body: impl FnOnce() -> Result) -> std::result::Result<(), Cause> {
    catch(body).map_err(|failure| failure.record(function))
}

/// Turns a panic into a failure.
#[inline(always)]
pub(crate) fn catch<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // A communicator that a panic leaves half-changed refuses all later calls, so unwinding is safe.
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(Failure::panic(payload)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_with_its_message() {
        assert_eq!(guard("f", || panic!("fixed text")), Err(Cause::Panic));
        assert_eq!(last_error::text(), "f: internal error: fixed text");

        let index = std::hint::black_box(7);
        assert_eq!(guard("g", || panic!("index {index}")), Err(Cause::Panic));
        assert_eq!(last_error::text(), "g: internal error: index 7");
    }
}

//! The one error type.

use std::fmt::{self, Display};

/// The result of a call into this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is wrong. Nothing was sent, and the communicator still works.
    InvalidArgument,
    /// The call is not allowed at this point.
    InvalidUsage,
    /// Ranks made different calls.
    Mismatch,
    /// A rank that the call needs has died or left.
    PeerLost,
    /// A wait passed its deadline.
    Timeout,
    /// The operating system refused something.
    System,
    /// A GPU or its driver failed, or there is none.
    Device,
    /// A rank called `abort`.
    Aborted,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>); // One word, so that a `Result<()>` is returned in a register.

impl Error {
    /// An error of this kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    /// An [`ErrorKind::InvalidArgument`]. The message must name the argument.
    #[cold]
    pub fn argument(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::System`], reading "cannot `action`: `cause`".
    #[cold]
    pub fn system(action: &str, cause: impl Display) -> Self {
        Self::new(ErrorKind::System, format_args!("cannot {action}: {cause}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl std::error::Error for Error {}

/// Ranks, displayed for a message: `rank 1, rank 4`, and after the first few only how many more.
#[derive(Clone, Debug, Default)]
pub struct RankList(pub Vec<crate::Rank>);

impl Display for RankList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 16;
        let names: Vec<_> = self.0.iter().take(MOST_NAMED).map(|rank| format!("rank {rank}")).collect();
        match self.0.len().saturating_sub(MOST_NAMED) {
            _ if names.is_empty() => f.write_str("a rank"),
            0 => f.write_str(&names.join(", ")),
            more => write!(f, "{} and {more} more", names.join(", ")),
        }
    }
}

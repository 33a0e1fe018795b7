"""The exceptions, one for each kind of error that a program may act on."""


class Error(RuntimeError):
    """Any failure of the library. Except for an invalid argument, it ends the communicator."""


class InvalidArgumentError(Error, ValueError):
    """An argument or setting is wrong. Nothing was sent, and the communicator still works."""


class InvalidUsageError(Error):
    """The call is not allowed at this point."""


class MismatchError(Error):
    """Ranks made different calls."""


class PeerLostError(Error):
    """A rank that the call needs has died or left."""


class DeadlineError(Error):
    """A call, or joining, waited for longer than the timeout."""


class AbortedError(Error):
    """A rank aborted the communicator."""


_CLASSES = {
    "InvalidArgument": InvalidArgumentError,
    "InvalidUsage": InvalidUsageError,
    "Mismatch": MismatchError,
    "PeerLost": PeerLostError,
    "Timeout": DeadlineError,
    "Aborted": AbortedError,
}


def make_error(kind: str, message: str) -> Exception:
    return _CLASSES.get(kind, Error)(message)

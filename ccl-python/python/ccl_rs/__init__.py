"""Collective communication on NumPy arrays, and on anything else with the buffer protocol or DLPack.

    with ccl_rs.Communicator.from_env() as world:
        world.allreduce(gradients, "avg")

PyTorch needs no import of this: `init_process_group("ccl")` finds the backend by itself.
"""

from ._communicator import Communicator, Op, PremulSum, new_id
from ._core import VERSION
from ._errors import (
    AbortedError,
    DeadlineError,
    Error,
    InvalidArgumentError,
    InvalidUsageError,
    MismatchError,
    PeerLostError,
)
from ._memory import shared_bytes, zeros
from ._request import Request
from ._trace import trace_range

__version__ = VERSION
__all__ = [
    "AbortedError",
    "Communicator",
    "DeadlineError",
    "Error",
    "InvalidArgumentError",
    "InvalidUsageError",
    "MismatchError",
    "Op",
    "PeerLostError",
    "PremulSum",
    "Request",
    "new_id",
    "shared_bytes",
    "trace_range",
    "zeros",
]

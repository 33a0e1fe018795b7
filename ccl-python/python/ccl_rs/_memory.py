"""Memory that the other ranks of a host read without a copy."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


def shared_bytes(size: int) -> memoryview:
    """Zeroed, page-aligned bytes. They are freed with the last view of them, and need no communicator."""
    if size < 0:
        raise InvalidArgumentError(f"size is {size}, but must not be negative")
    memory = _core.SharedMemory(size)
    exporter: Any = (ctypes.c_ubyte * size).from_address(memory.address)
    exporter.owner = memory
    return memoryview(exporter).cast("B")


def zeros(shape: int | Sequence[int], dtype: "DTypeLike" = float) -> "NDArray[Any]":
    """As `numpy.zeros`, in `shared_bytes`."""
    import numpy

    like = numpy.broadcast_to(numpy.zeros((), dtype), shape)
    return numpy.frombuffer(shared_bytes(like.nbytes), like.dtype).reshape(like.shape)

"""PyTorch's ways of giving a call's arguments."""

from datetime import timedelta
from typing import Any

import torch
from torch.distributed import ReduceOp

from .._communicator import PremulSum
from .._errors import InvalidArgumentError

UNSET_TIMEOUT = timedelta(milliseconds=-1)

# Each operation has a hash of its own, and asking for that takes a fifth of the time of comparing.
_NAMES = {
    hash(ReduceOp(op)): name
    for op, name in [
        (ReduceOp.SUM, "sum"),
        (ReduceOp.AVG, "avg"),
        (ReduceOp.PRODUCT, "prod"),
        (ReduceOp.MIN, "min"),
        (ReduceOp.MAX, "max"),
        (ReduceOp.BAND, "band"),
        (ReduceOp.BOR, "bor"),
        (ReduceOp.BXOR, "bxor"),
    ]
}


def options(kind: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """A call's options: given whole, or as a root, an operation and a timeout, which their types tell apart."""
    if given and type(given[0]) is kind:
        return given[0]
    opts = kind()
    for value in (*given, *named.values()):
        if isinstance(value, kind):
            return value
        if isinstance(value, int):
            opts.rootRank = value
        elif isinstance(value, timedelta):
            opts.timeout = value
        elif value is not None:
            opts.reduceOp = value
    return opts


def operation(opts: Any) -> str | PremulSum:
    op = opts.reduceOp
    # Before PyTorch 2.14, only the pickled state has the factor.
    return _NAMES.get(hash(op)) or PremulSum(op.__getstate__()[1])


def seconds(timeout: timedelta | None) -> float | None:
    """To PyTorch, a timeout of zero or less is none."""
    return timeout.total_seconds() if timeout and timeout.days >= 0 else None


def only(tensors: Any) -> Any:
    """PyTorch wraps an argument in a list, which once had an entry for each of a process's devices."""
    if type(tensors) is not list and isinstance(tensors, torch.Tensor):
        return tensors
    if len(tensors) != 1:
        raise InvalidArgumentError(f"expected a list of one entry, but it has {len(tensors)}")
    return tensors[0]


def blocks(tensors: Any) -> Any:
    """`only`, for a list with a tensor for each rank. Where the root alone gives one, the others' is empty."""
    return only(tensors) if tensors and not isinstance(tensors[0], torch.Tensor) else tensors


def counts(tensor: torch.Tensor, rows: list[int], size: int) -> list[int] | None:
    """The elements in blocks that have these numbers of rows. With none, `size` ranks share the rows evenly."""
    if not rows:
        if (length := tensor.size(0)) % size:
            raise InvalidArgumentError(
                f"the tensor has {length} rows, which {size} ranks cannot share evenly"
            )
        return None
    width = tensor.shape[1:].numel()
    return [width * count for count in rows]

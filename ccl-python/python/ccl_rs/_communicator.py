"""The communicator, whose methods only name the core's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

from . import _core
from ._errors import make_error
from ._request import ENDED, Request


class _DLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _Buffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class PremulSum(float):
    """A sum for which this rank's input is first multiplied by this number, rounded to the array's type."""


Array: TypeAlias = _DLPack | _Buffer
Blocks: TypeAlias = Array | Sequence[Array]
"""A block for each rank: end to end in one array, or as a list of arrays."""
Counts: TypeAlias = Sequence[int] | None
"""The elements in each block. By default a list's arrays are the blocks, and one array is divided evenly."""
Op: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"] | PremulSum


def new_id() -> str:
    """A new id for `Communicator.join`. It is a secret, and this process must live until all have joined."""
    return _core.new_id(False)


class Communicator:
    """One rank's membership in a set of ranks. All must make the same collective calls in the same order.

    A call returns when this rank's part is done. With `wait=False` it returns at once, and its arrays are
    the library's until its request says that it has ended.
    """

    def __init__(self, core: _core.Communicator) -> None:
        self._core = core

    @classmethod
    def from_env(cls, *, timeout: float | None = None) -> Communicator:
        """Joins the other processes that `ccl run`, mpirun, torchrun or srun started."""
        return cls(_core.join_launched(timeout, make_error))

    @classmethod
    def join(cls, id: str, rank: int, size: int, *, timeout: float | None = None) -> Communicator:
        """Joins as `rank` of the `size` ranks that have `id`, and returns once all have."""
        return cls(_core.join(id, rank, size, timeout, make_error))

    @property
    def rank(self) -> int:
        return self._core.rank

    @property
    def size(self) -> int:
        return self._core.size

    def _call(self, *arguments: Any) -> Request:
        request = self._core.call(*arguments)
        return ENDED if request is None else Request(request)

    def allreduce(
        self, data: Array, op: Op = "sum", *, out: Array | None = None, wait: bool = True
    ) -> Request:
        """Every rank gets the reduction of all ranks' `data`: in place, or in `out`."""
        return self._call("allreduce", wait, data, data if out is None else out, op)

    def reduce(
        self, data: Array, root: int, op: Op = "sum", *, out: Array | None = None, wait: bool = True
    ) -> Request:
        """The root gets the reduction of all ranks' `data`: in place, or in `out`."""
        return self._call("reduce", wait, data, data if out is None else out, op, root)

    def broadcast(self, data: Array, root: int, *, wait: bool = True) -> Request:
        """Every rank gets the root's `data`."""
        return self._call("broadcast", wait, data, data, None, root)

    def allgather(self, send: Array, recv: Blocks, *, wait: bool = True) -> Request:
        """Every rank gets all inputs, in rank order."""
        return self._call("allgather", wait, send, recv, None)

    def allgatherv(self, send: Array, recv: Blocks, counts: Counts = None, *, wait: bool = True) -> Request:
        """`allgather` of uneven inputs."""
        return self._call("allgatherv", wait, send, recv, None, None, 0, None, counts)

    def reduce_scatter(self, send: Blocks, recv: Array, op: Op = "sum", *, wait: bool = True) -> Request:
        """Rank r gets block r of the reduction of all inputs."""
        return self._call("reduce_scatter", wait, send, recv, op)

    def reduce_scatterv(
        self, send: Blocks, recv: Array, counts: Counts = None, op: Op = "sum", *, wait: bool = True
    ) -> Request:
        """`reduce_scatter` of uneven blocks."""
        return self._call("reduce_scatterv", wait, send, recv, op, None, 0, counts)

    def alltoall(self, send: Blocks, recv: Blocks, *, wait: bool = True) -> Request:
        """Rank r gets block r of every input, in rank order."""
        return self._call("alltoall", wait, send, recv, None)

    def alltoallv(
        self,
        send: Blocks,
        recv: Blocks,
        send_counts: Counts = None,
        recv_counts: Counts = None,
        *,
        wait: bool = True,
    ) -> Request:
        """`alltoall` of uneven blocks."""
        return self._call("alltoallv", wait, send, recv, None, None, 0, send_counts, recv_counts)

    def gather(self, send: Array, recv: Blocks | None, root: int, *, wait: bool = True) -> Request:
        """The root gets all inputs, in rank order. The others need no `recv`."""
        return self._call("gather", wait, send, recv, None, root)

    def gatherv(
        self, send: Array, recv: Blocks | None, root: int, counts: Counts = None, *, wait: bool = True
    ) -> Request:
        """`gather` of uneven inputs."""
        return self._call("gatherv", wait, send, recv, None, root, 0, None, counts)

    def scatter(self, send: Blocks | None, recv: Array, root: int, *, wait: bool = True) -> Request:
        """Rank r gets block r of the root's input. The others need no `send`."""
        return self._call("scatter", wait, send, recv, None, root)

    def scatterv(
        self, send: Blocks | None, recv: Array, root: int, counts: Counts = None, *, wait: bool = True
    ) -> Request:
        """`scatter` of uneven blocks."""
        return self._call("scatterv", wait, send, recv, None, root, 0, counts)

    def barrier(self, *, wait: bool = True) -> Request:
        """Ends on no rank before all have called."""
        return self._call("barrier", wait, None, None, None)

    def send(self, data: Array, peer: int, tag: int = 0, *, wait: bool = True) -> Request:
        """Messages keep their order for each peer and tag. A send may wait for its receive."""
        return self._call("send", wait, data, None, None, peer, tag)

    def recv(self, data: Array, peer: int | None = None, tag: int = 0, *, wait: bool = True) -> Request:
        """With no `peer` it takes a message from any rank, and the request's `source` says which."""
        return self._call("recv", wait, None, data, None, peer, tag)

    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """Joins a new communicator of the ranks that pass this `color`, ordered by `key`. All must call it."""
        child = self._core.split(color, key)
        return None if child is None else Communicator(child)

    def shrink(self, without: Sequence[int] = ()) -> Communicator:
        """Ends this communicator, and joins a new one of the ranks that live, other than those named."""
        return Communicator(self._core.shrink(without, make_error))

    @property
    def former_ranks(self) -> list[int]:
        """After `shrink`, the number that each rank had before."""
        return self._core.former_ranks

    def set_timeout(self, seconds: float | None) -> None:
        """Sets how long a call may wait without progress before it fails."""
        self._core.set_timeout(seconds)

    def check(self) -> None:
        """Raises the error that has ended the communicator on any rank, if one has. It doesn't wait."""
        self._core.check()

    def abort(self) -> None:
        """Ends the communicator, from any thread. Calls that wait for this rank fail, here and elsewhere."""
        self._core.abort()

    def close(self) -> None:
        """Waits for all calls but receives, and leaves."""
        self._core.close()

    def __enter__(self) -> Communicator:  # noqa: PYI034 (`Self` needs Python 3.11.)
        return self

    def __exit__(self, exception: type[BaseException] | None, *_: object) -> None:
        if exception:
            self._core.abort_if_busy()
        self.close()

    def __repr__(self) -> str:
        return f"<ccl_rs.Communicator: rank {self.rank} of {self.size}>"

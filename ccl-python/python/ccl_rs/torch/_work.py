"""What a call returns to PyTorch."""

from __future__ import annotations

import sys
from datetime import timedelta
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import torch
import torch.distributed as dist

from ._options import seconds
from ._untraced import untraced

if TYPE_CHECKING:
    from ._member import Member


class Request(Protocol):
    """The core's, or what stands in for it."""

    @property
    def source(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> bool: ...


@untraced
class BaseWork(dist.Work):
    """A call that was not waited for, on the host or on a GPU. `end` tells when it has ended."""

    timeout_of_call: float | None = None
    _future: Any = None

    def __init__(self, member: Member, collective: str, end: Any, results: list[torch.Tensor]) -> None:
        super().__init__()
        self._member, self._collective, self._end, self._results = member, collective, end, results

    def _check(self) -> None:
        """Raises the call's error, if that is known."""
        raise NotImplementedError

    def _new_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        raise NotImplementedError

    def _time_out(self, timeout: timedelta | None, patience: float | None) -> NoReturn:
        """After `wait`'s timeout the call goes on. After the call's own, the group ends too."""
        if not seconds(timeout):
            self._member.abort()
        raise self._member.make_error("Timeout", f"waited {patience:g}s for {self._collective}")

    def synchronize(self) -> None:
        self.wait()

    def exception(self) -> RuntimeError | None:
        try:
            self._check()
        except RuntimeError as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        if _is_reducer(sys._getframe().f_back) and any(it.dtype == torch.float16 for it in self._results):
            # DDP's built-in compression wants a future typed as a list of tensors. Python can only make one that is done.
            return torch._C.fork(self.result)
        if self._future is None:
            self._future = self._new_future()
        return self._future


def _is_reducer(caller: FrameType | None) -> bool:
    """Whether DDP's C++ has called: in a backward pass, or to match that of others after `join`.

    A GPU's backward pass has a thread of its own, on which no Python has called.
    """
    modules = ("torch.autograd.graph", "torch.nn.parallel.distributed")
    return caller is None or caller.f_globals.get("__name__") in modules


@untraced
class Work(BaseWork):
    """A call on the host. Without a request, it has ended already."""

    _end: Request | None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._end is None:
            return True
        patience = seconds(timeout) or self.timeout_of_call
        if not self._end.wait(patience):
            self._time_out(timeout, patience)
        if self._future is not None:
            self._future.complete()
        return True

    def is_completed(self) -> bool:
        try:
            return self._end is None or self._end.wait(0)
        except RuntimeError:
            return True

    def _check(self) -> None:
        if self._end is not None:
            self._end.wait(0)

    def source_rank(self) -> int:
        self.wait()
        if self._end is None or self._end.source is None:
            raise self._member.make_error("InvalidUsage", "only a receive from any rank has a source")
        return self._end.source

    _source_rank = source_rank

    def _new_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        # The future has a twin of this, since a cycle would keep the tensors until the next collection.
        twin = Work(self._member, self._collective, self._end, self._results)
        twin.timeout_of_call = self.timeout_of_call
        return self._member.futures.of(twin.result, self.is_completed(), self._collective)


@untraced
class Joint(dist.Work):
    """Several calls as one, or with none, any call that was waited for."""

    def __init__(self, parts: list[BaseWork]) -> None:
        super().__init__()
        self._parts = parts

    def wait(self, timeout: timedelta | None = None) -> bool:
        for part in self._parts:
            part.wait(timeout)
        return True

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def result(self) -> list[torch.Tensor]:
        return [tensor for part in self._parts for tensor in part.result()]

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        return torch.futures.collect_all([part.get_future() for part in self._parts]).then(
            lambda _: self.result()
        )


ENDED = Joint([])

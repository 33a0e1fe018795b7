"""What a call returns to PyTorch."""

from __future__ import annotations

import sys
from datetime import timedelta
from types import FrameType
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from .. import _core
from ._futures import Future
from ._options import seconds
from ._turns import Deferred
from ._untraced import untraced

if TYPE_CHECKING:
    from ._member import Member


@untraced
class Work(dist.Work):
    """A call that was not waited for. Without a request, it has ended already."""

    timeout_of_call: float | None = None
    _future: Future | None = None

    def __init__(
        self,
        member: Member,
        collective: str,
        request: _core.Request | Deferred | None,
        results: list[torch.Tensor],
    ) -> None:
        super().__init__()
        self._member, self._collective, self._request, self._results = member, collective, request, results

    def wait(self, timeout: timedelta | None = None) -> bool:
        """After `timeout` it raises, and the call goes on. After the call's own, the group ends too."""
        if self._request is None:
            return True
        patience = seconds(timeout) or self.timeout_of_call
        if self._request.wait(patience):
            if self._future is not None:
                self._future.complete()
            return True
        if not seconds(timeout):
            self._member.abort()
        raise self._member.make_error("Timeout", f"waited {patience:g}s for {self._collective}")

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        try:
            return self._request is None or self._request.wait(0)
        except RuntimeError:
            return True

    def exception(self) -> RuntimeError | None:
        try:
            if self._request is not None:
                self._request.wait(0)
        except RuntimeError as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results

    def source_rank(self) -> int:
        self.wait()
        if self._request is None or self._request.source is None:
            raise self._member.make_error("InvalidUsage", "only a receive from any rank has a source")
        return self._request.source

    _source_rank = source_rank

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        if _is_reducer(sys._getframe().f_back) and any(it.dtype == torch.float16 for it in self._results):
            # DDP's built-in compression wants a future typed as a list of tensors. Python can only make one that is done.
            return torch._C.fork(self.result)
        if self._future is None:
            # The future has a twin of this, since a cycle would keep the tensors until the next collection.
            twin = Work(self._member, self._collective, self._request, self._results)
            twin.timeout_of_call = self.timeout_of_call
            self._future = self._member.futures.of(twin.result, self.is_completed(), self._collective)
        return self._future


def _is_reducer(caller: FrameType | None) -> bool:
    """Whether DDP's C++ has called: in a backward pass, or to match that of others after `join`."""
    modules = ("torch.autograd.graph", "torch.nn.parallel.distributed")
    return caller is not None and caller.f_globals.get("__name__") in modules


@untraced
class Joint(dist.Work):
    """Several calls as one, or with none, any call that was waited for."""

    def __init__(self, parts: list[Work]) -> None:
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

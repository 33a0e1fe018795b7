"""A rank's membership in one process group."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _get_dispatch_mode, _len_torch_dispatch_stack, _TorchDispatchModeKey
from torch.autograd import profiler

from .. import _core
from .._errors import InvalidArgumentError, InvalidUsageError
from . import _joining
from ._futures import Futures
from ._gpu import Gpu, GpuWork
from ._messages import Arrival, copy_to_send
from ._options import UNSET_TIMEOUT, seconds
from ._turns import Turns
from ._work import ENDED, BaseWork, Joint, Work

_PROFILED_AS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoallv": "all_to_all",
}
"""Where PyTorch's profiler knows a collective by another name."""


class Member:
    """Each group has a communicator of its own, so it needs no rank outside it, and fails alone."""

    def __init__(self, core: _core.Communicator, global_ranks: Sequence[int], timeout: timedelta) -> None:
        self.core, self._global_ranks, self.timeout = core, global_ranks, timeout
        self.make_error = partial(_make_error, global_ranks)
        self._turns = Turns()
        self.futures = Futures(core, self._turns)
        self.gpu = Gpu(core)
        self.calls = 0
        self._coalesced: list[BaseWork] | None = None

    @classmethod
    def join(cls, options: Any) -> Member:
        ranks, timeout = options.global_ranks_in_group, options.timeout
        place = options.group_rank, options.group_size
        return cls(
            _joining.join(options.store, *place, seconds(timeout), partial(_make_error, ranks)),
            ranks,
            timeout,
        )

    def collective(
        self, make: Callable[..., _core.Request | None], opts: Any, results: Any, name: str, *arguments: Any
    ) -> dist.Work:
        """`make` is the core's `call` or `call_each`."""
        self.calls += 1
        is_on_gpu = getattr(results[0] if results else arguments[0], "is_cuda", False)
        if is_on_gpu:
            make = partial(self.gpu.enqueue, make)
        if profiler._is_profiler_enabled or _len_torch_dispatch_stack():
            make = _observed(make)
        has_timeout = opts.timeout != UNSET_TIMEOUT
        if not (opts.asyncOp or has_timeout) and self._coalesced is None:
            if self._turns.waiting:
                self._turns.take_all()
            make(name, True, *arguments)
            return ENDED
        end: object
        if is_on_gpu:
            # It can't be deferred, since its place in the current stream is now.
            self._turns.take_all()
            end = make(name, False, *arguments)
        elif self._turns.waiting and not self._turns.is_free():
            end = self.futures.defer(partial(make, name, False, *arguments))
        else:
            end = make(name, False, *arguments)
        work = (GpuWork if is_on_gpu else Work)(self, name, end, results)
        if has_timeout:
            work.timeout_of_call = seconds(opts.timeout)
        return self._started(work)

    def send(self, tensor: torch.Tensor, peer: int, tag: int) -> dist.Work:
        sent = copy_to_send(self.core, tensor) if tensor.is_cuda else tensor
        request = _observed(self.core.call)("send", False, sent, None, None, peer, tag)
        return self._started(Work(self, "send", request, [tensor]))

    def recv(self, tensor: torch.Tensor, peer: int | None, tag: int) -> dist.Work:
        arrival = Arrival(tensor) if tensor.is_cuda else None
        room = arrival.copy if arrival else tensor
        request = _observed(self.core.call)("recv", False, None, room, None, peer, tag)
        if arrival:
            arrival.request = request
        return self._started(Work(self, "recv", arrival or request, [tensor]))

    def _started(self, work: BaseWork) -> dist.Work:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def start_coalescing(self) -> None:
        """Calls that are not waited for advance together anyway, so this only collects them."""
        self._coalesced = []

    def end_coalescing(self) -> dist.Work:
        parts, self._coalesced = self._coalesced, None
        return Joint(parts or [])

    def set_timeout(self, timeout: timedelta) -> None:
        self.core.set_timeout(_core.shorter_timeout(seconds(timeout)))
        self.timeout = timeout

    def finish_gpu(self, timeout: timedelta) -> None:
        with self._within(timeout):
            self.core.finish_gpu()

    def barrier_within(self, timeout: timedelta) -> None:
        with self._within(timeout):
            self.core.finish_gpu()
            self.core.call("barrier", True, None, None, None)

    @contextmanager
    def _within(self, timeout: timedelta) -> Iterator[None]:
        """The library's own timeout is used, since its error names the ranks that are missing."""
        self._turns.take_all()
        if timeout != UNSET_TIMEOUT:
            self.core.set_timeout(timeout.total_seconds())
        try:
            yield
        finally:
            self.set_timeout(self.timeout)

    def shrink(self, excluded: list[int]) -> Member:
        wanted = sorted(set(range(self.core.size)).difference(excluded))
        ranks = [self._global_ranks[rank] for rank in wanted] if self._global_ranks else []
        rest = self.core.shrink(excluded, partial(_make_error, ranks))
        # PyTorch numbers the ranks by the list that it was given.
        if lost := set(wanted).difference(rest.former_ranks):
            raise self.make_error("PeerLost", f"rank {min(lost)} has gone too, but was not excluded")
        return Member(rest, ranks, self.timeout)

    def abort(self) -> None:
        self.core.abort()

    def shutdown(self) -> None:
        # In a `finally` block, the other ranks may never get to the calls that are under way.
        if sys.exc_info()[0]:
            self.core.abort_if_busy()
        self._turns.take_all()
        self.core.close()


def _observed(make: Callable[..., _core.Request | None]) -> Callable[..., _core.Request | None]:
    """PyTorch's profiler and tracer watch its dispatcher, which these calls don't pass."""
    if _len_torch_dispatch_stack() and _get_dispatch_mode(_TorchDispatchModeKey.PROXY):
        raise InvalidUsageError("make_fx would leave this call out of its graph: use a functional collective")
    return partial(_profiled, make) if profiler._is_profiler_enabled else make


def _profiled(make: Callable[..., _core.Request | None], name: str, *arguments: Any) -> _core.Request | None:
    with profiler.record_function(f"ccl:{_PROFILED_AS.get(name, name)}"):
        return make(name, *arguments)


def _make_error(global_ranks: Sequence[int], kind: str, message: str) -> Exception:
    """The library knows ranks by their numbers in the group. The default group has no `global_ranks`."""
    if kind == "InvalidArgument":
        return InvalidArgumentError(message)
    named = sorted({int(rank) for rank in re.findall(r"\brank (\d+)", message)})
    pairs = [(rank, global_ranks[rank]) for rank in named if rank < len(global_ranks)]
    if any(rank != outside for rank, outside in pairs):
        message += (
            f" (in this group, {', '.join(f'{rank} is global rank {outside}' for rank, outside in pairs)})"
        )
    if kind == "Timeout":
        message = f"the timeout has passed: {message}"
    error: Exception = dist.DistBackendError(f"ccl: {message}")
    return error

"""A rank's membership in one process group."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd import profiler

from .. import _core
from .._errors import InvalidArgumentError
from . import _joining
from ._futures import Futures
from ._options import UNSET_TIMEOUT, seconds
from ._work import ENDED, Joint, Work

_PROFILED_AS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoallv": "all_to_all",
}
"""Where PyTorch's profiler knows a collective by another name."""


class Member:
    """Each group has a communicator of its own, so it needs no rank outside it, and fails alone."""

    def __init__(self, core: _core.Communicator, global_ranks: Sequence[int], timeout: timedelta) -> None:
        self.core, self._global_ranks, self._timeout = core, global_ranks, timeout
        self.make_error = partial(_make_error, global_ranks)
        self.futures = Futures(core)
        self.calls = 0
        self._coalesced: list[Work] | None = None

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
        if self.futures.with_callbacks:
            self.futures.run_callbacks()
        self.calls += 1
        if profiler._is_profiler_enabled:
            make = partial(_profiled, make)
        has_timeout = opts.timeout != UNSET_TIMEOUT
        if not (opts.asyncOp or has_timeout) and self._coalesced is None:
            make(name, True, *arguments)
            return ENDED
        work = self.started(name, make(name, False, *arguments), results)
        if has_timeout:
            work.timeout_of_call = seconds(opts.timeout)
        return work

    def message(self, name: str, send: Any, recv: Any, peer: int | None, tag: int) -> dist.Work:
        make = partial(_profiled, self.core.call) if profiler._is_profiler_enabled else self.core.call
        request = make(name, False, send, recv, None, peer, tag)
        return self.started(name, request, [recv if send is None else send])

    def started(self, name: str, request: _core.Request | None, results: list[torch.Tensor]) -> Work:
        work = Work(self, name, request, results)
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
        self.core.set_timeout(seconds(timeout))
        self._timeout = timeout

    def barrier_within(self, timeout: timedelta) -> None:
        """The library's own timeout is used, since its error names the ranks that are missing."""
        self.futures.run_callbacks()
        self.core.set_timeout(seconds(self._timeout) if timeout == UNSET_TIMEOUT else timeout.total_seconds())
        try:
            self.core.call("barrier", True, None, None, None)
        finally:
            self.core.set_timeout(seconds(self._timeout))

    def shrink(self, excluded: list[int]) -> Member:
        wanted = sorted(set(range(self.core.size)).difference(excluded))
        ranks = [self._global_ranks[rank] for rank in wanted] if self._global_ranks else []
        rest = self.core.shrink(excluded, partial(_make_error, ranks))
        # PyTorch numbers the ranks by the list that it was given.
        if lost := set(wanted).difference(rest.former_ranks):
            raise self.make_error("PeerLost", f"rank {min(lost)} has gone too, but was not excluded")
        return Member(rest, ranks, self._timeout)

    def abort(self) -> None:
        self.core.abort()

    def shutdown(self) -> None:
        self.futures.run_callbacks()
        self.core.close()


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
